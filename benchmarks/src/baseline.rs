//! Times stock DataFusion in a child process of this binary: it is built like Volley and has the
//! same allocator, and its heap is gone when it ends.

use std::num::NonZeroUsize;
use std::process::Stdio;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use datafusion::prelude::SessionContext;
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::engine::Engine;
use crate::machine::on_all_cores;
use crate::runner::{self, EngineTimes};
use crate::workload::Workload;

pub async fn time_in_child(workload: &Workload, runs: NonZeroUsize) -> Result<EngineTimes> {
    let workload_file = NamedTempFile::with_prefix("volley-workload-")?;
    fs::write(&workload_file, serde_json::to_vec(workload)?)?;
    let child = Command::new(env::current_exe()?)
        .args(["bench", "time-datafusion"])
        .arg(workload_file.path())
        .arg(runs.to_string())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start the baseline process")?;
    let output = child.wait_with_output().await?;
    let status = output.status;
    ensure!(status.success(), "the baseline process failed ({status})");
    serde_json::from_slice(&output.stdout).context("cannot read the baseline's times")
}

/// The child's side: prints the times as JSON.
pub async fn time_here(workload: Workload, runs: NonZeroUsize) -> Result<()> {
    let times = on_all_cores(async move || {
        let session = SessionContext::new();
        let engine = Engine::DataFusion(&session);
        engine.execute_all(&workload.setup).await?;
        runner::time_queries(&engine, &workload.queries, runs).await
    })
    .await?;
    Ok(serde_json::to_writer(io::stdout(), &times)?)
}
