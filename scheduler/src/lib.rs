//! The scheduler: it takes SQL over Flight SQL, has it planned, and sees its tasks through.
//!
//! ```text
//! client ──flight──▶ statement ──planner──▶ cluster ⇄ machine ──control──▶ executors
//!    ▲                   │                                                     │
//!    │            catalog, sessions                                            │
//!    └───────────────────────────────── results ◀──────────────────────────────┘
//! ```

mod admission;
mod catalog;
mod cluster;
mod control;
mod execution;
mod flight;
mod history;
mod machine;
mod results;
mod sessions;
mod statement;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use tokio::net::TcpListener;

use volley_net::Listener;
use volley_net::health::{self, Health};
pub use volley_operators::STACK_BYTES;
use volley_operators::{UserFunctions, build_fingerprint};

use crate::admission::Admission;
pub use crate::admission::Limits;
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::flight::Tickets;
use crate::machine::{Event, TICK};
use crate::sessions::Sessions;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Net(#[from] volley_net::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Engine(#[from] DataFusionError),
}

pub struct Scheduler {
    base: SessionState,
    catalog: Catalog,
    cluster: Arc<Cluster>,
    sessions: Sessions,
    tickets: Tickets,
    admission: Admission,
}

impl Scheduler {
    /// Opens the catalog in the folder `state`, or one in memory. Call it on the runtime that will
    /// serve, whose threads need [`STACK_BYTES`].
    pub fn open(
        state: Option<&Path>,
        limits: Limits,
        functions: &UserFunctions,
    ) -> Result<Self, Error> {
        Ok(Self {
            base: functions.added_to(volley_planner::base_state()?)?,
            catalog: Catalog::open(state)?,
            cluster: Arc::new(Cluster::new()),
            sessions: Sessions::default(),
            tickets: Tickets::new(limits.idle_reader),
            admission: Admission::new(limits),
        })
    }

    /// Serves clients and executors until the future is dropped.
    pub async fn serve(self, listener: Listener, http: Option<TcpListener>) -> Result<(), Error> {
        let scheduler = Arc::new(self);
        let cluster = &scheduler.cluster;
        let services = volley_net::server()
            .add_service(control::service(Arc::clone(cluster), build_fingerprint()?))
            .add_service(flight::service(Arc::clone(&scheduler)));
        let expire = || {
            scheduler.sessions.expire();
            scheduler.tickets.expire();
        };
        tokio::select! {
            outcome = listener.serve(services) => Ok(outcome?),
            outcome = health::serve(http, Arc::clone(cluster) as Arc<dyn Health>) => Ok(outcome?),
            never = every(TICK, || cluster.step(Event::Tick)) => match never {},
            never = every(EXPIRY_INTERVAL, expire) => match never {},
        }
    }
}

/// Missed turns are not made up, so a scheduler that was paused does not find everyone silent.
async fn every(period: Duration, action: impl Fn()) -> Infallible {
    loop {
        tokio::time::sleep(period).await;
        action();
    }
}
