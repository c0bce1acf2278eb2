//! A `volley cluster` child process that lasts for one benchmark.

use std::num::NonZeroUsize;
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use serde::Serialize;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const START_OR_STOP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Serialize)]
pub struct ClusterSize {
    executors: NonZeroUsize,
    cores_per_executor: usize,
}

impl ClusterSize {
    /// Shares this machine's cores out among the executors.
    pub fn for_executors(executors: NonZeroUsize) -> Result<Self> {
        Ok(Self {
            executors,
            cores_per_executor: (thread::available_parallelism()?.get() / executors).max(1),
        })
    }
}

/// The cluster exits when its standard input closes, so it cannot outlive this process.
pub struct LocalCluster {
    pub url: String,
    process: Child,
    _state: TempDir,
}

impl LocalCluster {
    pub async fn start(size: ClusterSize) -> Result<Self> {
        let state = TempDir::with_prefix("volley-bench-")?;
        let mut process = Command::new(env::current_exe()?)
            .args(["cluster", "--exit-with-stdin"])
            .args(["--executors", &size.executors.to_string()])
            .args(["--cores", &size.cores_per_executor.to_string()])
            .args(["--bind", "127.0.0.1:0", "--http", "127.0.0.1:0"])
            .arg("--state")
            .arg(state.path())
            // A server's routine logs would bury the progress bar.
            .env(
                "RUST_LOG",
                env::var_os("RUST_LOG").unwrap_or_else(|| "warn".into()),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the local cluster")?;
        let output = process
            .stdout
            .as_mut()
            .context("no pipe from the cluster")?;
        let mut lines = BufReader::new(output).lines();
        let ready = timeout(START_OR_STOP_TIMEOUT, lines.next_line())
            .await
            .context("the local cluster did not become ready")??
            .context("the local cluster exited before it was ready")?;
        let url = ready
            .split_whitespace()
            .find(|word| word.starts_with("grpc://"))
            .with_context(|| format!("the local cluster gave no address in {ready:?}"))?;
        Ok(Self {
            url: url.to_owned(),
            process,
            _state: state,
        })
    }

    /// Waits for the exit, so that whatever is timed next has the machine to itself.
    pub async fn stop(mut self) -> Result<()> {
        drop(self.process.stdin.take());
        timeout(START_OR_STOP_TIMEOUT, self.process.wait())
            .await
            .context("the local cluster did not stop")??;
        Ok(())
    }
}
