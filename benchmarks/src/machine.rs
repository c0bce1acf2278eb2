//! The machine that the benchmark runs on.

use std::num::NonZeroUsize;
use std::thread;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

#[derive(Debug, Serialize, Deserialize)]
pub struct Machine {
    cores: NonZeroUsize,
    cpu: Option<String>,
}

impl Machine {
    pub fn detect() -> Result<Self> {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        Ok(Self {
            cores: thread::available_parallelism()?,
            cpu: system.cpus().first().map(|cpu| cpu.brand().to_owned()),
        })
    }
}

/// Runs `work` on a new runtime with a worker for each core, whatever the caller's runtime has.
/// `work` itself gets a thread of its own, so it may block.
pub async fn on_all_cores<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(|| tokio::runtime::Runtime::new()?.block_on(work())).await?
}
