//! `volley scheduler`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use volley_scheduler::Scheduler;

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

pub async fn run(args: Args) -> Result<()> {
    let stop = args.stop.listen()?;
    let (addresses, serving) = start(&args).await?;
    addresses.announce()?;
    tokio::select! {
        () = stop => Ok(()),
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
) -> Result<(Addresses, impl Future<Output = Result<()>> + use<>)> {
    // Ports first, so that a port in use leaves no new state folder behind.
    let sockets = Sockets::bind(&args.bind, Some(&args.http)).await?;
    let scheduler = Scheduler::open(Some(args.state.as_path()))?;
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
