//! The `volley` binary: arguments, configuration and the shell. The engine is in the other crates.

mod config;
mod report;
mod server;
mod sql;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long blocking work, such as deleting spill files, may delay the exit.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(1);

/// A distributed SQL engine
#[derive(Parser)]
#[command(name = "volley", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL, on a cluster or in this process; without SQL, open a shell
    Sql(sql::Args),
    /// Run a scheduler, which takes queries and hands out their tasks
    Scheduler(server::scheduler::Args),
    /// Run an executor, which joins a scheduler and runs tasks
    Executor(server::executor::Args),
    /// Run a scheduler and several executor processes on this machine
    Cluster(server::cluster::Args),
    /// Run a benchmark and check its answers
    #[command(subcommand)]
    Bench(volley_benchmarks::Command),
}

impl Command {
    fn log_level(&self) -> LevelFilter {
        match self {
            Self::Sql(_) | Self::Bench(_) => LevelFilter::WARN,
            Self::Scheduler(_) | Self::Executor(_) | Self::Cluster(_) => LevelFilter::INFO,
        }
    }

    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Sql(args) => return sql::run(args).await,
            Self::Scheduler(args) => server::scheduler::run(args).await?,
            Self::Executor(args) => server::executor::run(args).await?,
            Self::Cluster(args) => server::cluster::run(args).await?,
            Self::Bench(benchmark) => benchmark.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        // Help and usage mistakes have their own layout and exit codes.
        Ok(usage) => usage.exit(),
        Err(error) => {
            report::error(&error);
            ExitCode::FAILURE
        }
    })
}

fn run() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let matches = config::parse(Cli::command(), &arguments, &|name| std::env::var_os(name))?;
    let Cli { command } = Cli::from_arg_matches(&matches)?;
    report::start_logging(command.log_level());

    // This runtime carries control, Flight traffic and planning. Executors compute on their own.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(volley_scheduler::STACK_BYTES)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(command.run());
    runtime.shutdown_timeout(SHUTDOWN_WAIT);
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
