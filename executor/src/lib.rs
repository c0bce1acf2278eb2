//! The executor: it runs the tasks that a scheduler sends, keeps their outputs, and serves those
//! over Arrow Flight. It knows no SQL, and of a query only the stages that it is given.

mod bind;
mod broadcast;
mod control;
mod fault;
mod flight;
mod machine;
mod metrics;
mod source;
mod store;
mod task;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tokio::net::TcpListener;
use tokio::runtime::{Handle, Runtime};
use volley_net::health::{self, Gauge, Health};
use volley_net::{Listener, Peers};
use volley_operators::{STACK_BYTES, build_fingerprint, codec};
use volley_proto::{Hello, Usage};

pub use machine::{default_cores, default_memory};
use store::Store;

/// Shares of `--memory`. The rest is for batches in flight, which nothing counts.
const OPERATOR_SHARE: f64 = 0.6;
const SHUFFLE_SHARE: f64 = 0.3;

#[derive(Debug, Clone)]
pub struct Options {
    /// URLs, tried in turn until one answers.
    pub schedulers: Vec<String>,
    /// `HOST:PORT` at which others reach this executor, if not the bound address.
    pub advertise: Option<String>,
    pub cores: usize,
    pub memory: u64,
    pub work_dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write in the work folder {}: {cause}", path.display())]
    WorkFolder {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("the scheduler at {url} refused this executor: {reason}")]
    Refused { url: String, reason: String },
    #[error(transparent)]
    Net(#[from] volley_net::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Engine(#[from] DataFusionError),
}

/// What all tasks of this process share.
struct Executor {
    cores: NonZeroUsize,
    base: SessionState,
    store: Arc<Store>,
    peers: Arc<Peers>,
    /// Tasks run here, so that they cannot hold up heartbeats or fetches.
    compute: Handle,
    joined: AtomicBool,
}

/// Works for one of the schedulers, and serves its outputs, until the future is dropped.
pub async fn serve(
    options: Options,
    listener: Listener,
    http: Option<TcpListener>,
) -> Result<(), Error> {
    let cores = NonZeroUsize::new(options.cores).unwrap_or(NonZeroUsize::MIN);
    let store = Store::open(
        &options.work_dir,
        (options.memory as f64 * SHUFFLE_SHARE) as u64,
    );
    let store = store.map_err(|cause| Error::WorkFolder {
        path: options.work_dir.clone(),
        cause,
    })?;
    let compute = Compute::start(cores)?;
    let executor = Arc::new(Executor {
        cores,
        base: base_state(&options)?,
        store: Arc::new(store),
        peers: Arc::new(Peers::new(Handle::current())),
        compute: compute.handle.clone(),
        joined: AtomicBool::new(false),
    });
    let hello = Hello {
        url: match &options.advertise {
            Some(address) => format!("grpc://{address}"),
            None => listener.url().to_owned(),
        },
        cores: cores.get() as u32,
        memory_bytes: options.memory,
        build: build_fingerprint()?,
    };
    let outputs = volley_net::server().add_service(flight::service(Arc::clone(&executor.store)));
    tokio::select! {
        outcome = listener.serve(outputs) => Ok(outcome?),
        outcome = health::serve(http, Arc::clone(&executor) as Arc<dyn Health>) => Ok(outcome?),
        refusal = control::work_for(&options.schedulers, hello, &executor) => Err(refusal),
    }
}

fn base_state(options: &Options) -> Result<SessionState, DataFusionError> {
    let mut config = SessionConfig::new();
    codec::register_operators(&mut config)?;

    let runtime = volley_storage::runtime()
        .with_memory_limit(options.memory as usize, OPERATOR_SHARE)
        .with_temp_file_path(&options.work_dir);
    Ok(SessionStateBuilder::new()
        .with_default_features()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .build())
}

/// A runtime that may be dropped from inside another.
struct Compute {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Compute {
    fn start(cores: NonZeroUsize) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.get())
            .thread_name("compute")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Compute {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Executor {
    fn usage(&self) -> Usage {
        Usage {
            operator_bytes: self.base.runtime_env().memory_pool.reserved() as u64,
            shuffle_bytes: self.store.memory_bytes(),
            spilled_bytes: self.store.disk_bytes(),
        }
    }
}

impl Health for Executor {
    fn not_ready(&self) -> Option<&'static str> {
        (!self.joined.load(Ordering::Relaxed)).then_some("no scheduler has been joined")
    }

    fn gauges(&self) -> Vec<Gauge> {
        let usage = self.usage();
        vec![
            Gauge {
                name: "volley_operator_bytes",
                help: "Bytes of memory reserved by running operators",
                value: usage.operator_bytes,
            },
            Gauge {
                name: "volley_shuffle_bytes",
                help: "Bytes of task outputs in memory",
                value: usage.shuffle_bytes,
            },
            Gauge {
                name: "volley_spilled_bytes",
                help: "Bytes of task outputs on disk",
                value: usage.spilled_bytes,
            },
        ]
    }
}
