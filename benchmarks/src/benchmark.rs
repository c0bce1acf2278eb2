//! One benchmark from start to end, and the flags that every suite takes.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use volley_client::{ConnectFlags, ConnectOptions};

use crate::baseline;
use crate::cluster::{ClusterSize, LocalCluster};
use crate::engine::Engine;
use crate::report::Report;
use crate::runner::{self, EngineTimes};
use crate::sql::Setting;
use crate::workload::Workload;

#[derive(Debug, clap::Args)]
pub struct BenchmarkOptions {
    /// Use this cluster instead of starting one; it must see the data at the same path
    #[arg(long)]
    url: Option<String>,
    /// Where generated data and right answers are kept
    #[arg(long, value_name = "DIR", default_value = "volley-data")]
    pub data: PathBuf,
    /// Executor processes of the local cluster; they share this machine's cores
    #[arg(long, default_value = "2")]
    executors: NonZeroUsize,
    /// Runs of each query; the fastest counts
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// A setting for Volley's session; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Setting>,
    /// Where to write the report [default: report.json beside the tables]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also time stock DataFusion, in one process with default settings
    #[arg(long)]
    baseline: bool,
    /// Time nothing: make the data and the right answers, and print the workload as JSON
    #[arg(long)]
    prepare: bool,
    #[command(flatten)]
    login: ConnectFlags,
}

pub async fn run(workload: Workload, options: BenchmarkOptions) -> Result<()> {
    if options.prepare {
        let json = serde_json::to_string_pretty(&workload)?;
        return Ok(writeln!(io::stdout(), "{json}")?);
    }
    let (volley, local_cluster) = match &options.url {
        Some(url) => (
            time_volley(options.login.options(url)?, &workload, &options).await?,
            None,
        ),
        None => {
            let size = ClusterSize::for_executors(options.executors)?;
            let cluster = LocalCluster::start(size).await?;
            let times = time_volley(ConnectOptions::new(&cluster.url), &workload, &options).await;
            cluster.stop().await?;
            (times?, Some(size))
        }
    };
    let baseline = if options.baseline {
        Some(baseline::time_in_child(&workload, options.runs).await?)
    } else {
        None
    };
    let report = Report {
        suite: workload.suite,
        scale: workload.scale,
        machine: workload.machine,
        local_cluster,
        settings: options.set,
        runs: options.runs,
        volley,
        baseline,
    };
    write!(io::stdout(), "{report}")?;
    let default_json = workload.folder.join("report.json");
    report.write_json(&options.json.unwrap_or(default_json))?;
    report.ensure_correct()
}

async fn time_volley(
    cluster: ConnectOptions,
    workload: &Workload,
    options: &BenchmarkOptions,
) -> Result<EngineTimes> {
    let client = cluster.connect().await?;
    let engine = Engine::Volley(&client);
    let settings: Vec<_> = options.set.iter().map(Setting::statement).collect();
    engine.execute_all(&workload.setup).await?;
    engine.execute_all(&settings).await?;
    runner::time_queries(&engine, &workload.queries, options.runs).await
}
