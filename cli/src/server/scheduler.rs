//! `volley scheduler`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use humantime::Duration;
use volley_operators::UserFunctions;
use volley_scheduler::{Limits, Scheduler};

use super::Sockets;
use super::stop::Stop;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Address for Flight SQL clients and for executors; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7450")]
    bind: String,
    /// Address for /, /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7451")]
    http: String,
    /// Folder that keeps the catalog
    #[arg(long, value_name = "DIR", default_value = "./volley-state", value_parser = state_folder)]
    state: PathBuf,
    /// Where managed tables go; this version has none, so nothing is written there
    #[arg(long, value_name = "URL")]
    warehouse: Option<String>,
    /// Queries that run at once; more wait in a queue
    #[arg(long, value_name = "N", default_value_t = Limits::default().running_queries, value_parser = clap::value_parser!(u32).range(1..))]
    max_running_queries: u32,
    /// Queries that may wait; more are refused
    #[arg(long, value_name = "N", default_value_t = Limits::default().queued_queries)]
    max_queued_queries: u32,
    /// How long a client may leave a result unread before its query is cancelled
    #[arg(long, value_name = "TIME", default_value_t = Limits::default().idle_reader.into())]
    reader_timeout: Duration,
    #[command(flatten)]
    pub(super) stop: Stop,
}

/// Parses `--state`, where a URL would otherwise become a folder with an odd name.
pub fn state_folder(text: &str) -> Result<PathBuf, &'static str> {
    if text.is_empty() || text.contains("://") {
        return Err("this version keeps state in a folder; give its path");
    }
    Ok(text.into())
}

pub async fn run(args: Args, functions: UserFunctions) -> Result<()> {
    let mut stop = args.stop.listen()?;
    let (addresses, serving) = start(&args, &functions).await?;
    addresses.announce()?;
    tokio::select! {
        _ = stop.next() => Ok(()),
        outcome = serving => outcome,
    }
}

/// Where a scheduler listens.
pub(super) struct Addresses {
    pub url: String,
    both: String,
}

impl Addresses {
    /// Prints the one line of standard output, which scripts wait for and read the ports from.
    pub fn announce(&self) -> Result<()> {
        writeln!(io::stdout(), "Flight SQL: {}", self.both).context("cannot print the addresses")
    }
}

/// Binds the ports and opens the state. The returned future serves until it is dropped.
pub(super) async fn start(
    args: &Args,
    functions: &UserFunctions,
) -> Result<(Addresses, impl Future<Output = Result<()>> + use<>)> {
    // Ports first, so that a port in use leaves no new state folder behind.
    let sockets = Sockets::bind(&args.bind, Some(&args.http)).await?;
    let limits = Limits {
        running_queries: args.max_running_queries,
        queued_queries: args.max_queued_queries,
        idle_reader: args.reader_timeout.into(),
    };
    let scheduler = Scheduler::open(Some(args.state.as_path()), limits, functions)?;
    if args.warehouse.is_some() {
        tracing::warn!("--warehouse has no effect: this version has no managed tables");
    }
    let addresses = Addresses {
        url: sockets.grpc.url().to_owned(),
        both: sockets.addresses,
    };
    let serving = async move { anyhow::Ok(scheduler.serve(sockets.grpc, sockets.http).await?) };
    Ok((addresses, serving))
}
