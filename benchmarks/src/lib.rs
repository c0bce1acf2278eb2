//! `volley bench`: timed queries whose every answer is checked.
//!
//! A suite (`tpch`, `tpcds`, `ops`) describes its tables and queries as a `Suite`, which becomes a
//! `Workload` on disk. The rest knows nothing of suites: `dataset` writes the tables, `reference`
//! computes the right answers, `runner` times an engine, `check` judges each result and `report`
//! prints the outcome.

mod answer_file;
mod baseline;
mod benchmark;
mod check;
mod cluster;
mod dataset;
mod engine;
mod machine;
mod ops;
mod progress;
mod question;
mod reference;
mod report;
mod runner;
mod shuffle;
mod sql;
mod suite;
mod tpcds;
mod tpch;
mod workload;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use crate::workload::Workload;

/// The subcommands of `volley bench`.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Time the 22 TPC-H queries and check every answer
    Tpch(tpch::Options),
    /// Time TPC-DS queries from a folder and check every answer
    Tpcds(tpcds::Options),
    /// Time sorts, windows, top-n, distinct, a skewed join and wide strings
    Ops(ops::Options),
    /// Check another engine's results for one query of a workload
    Check {
        /// A file with the JSON that `--prepare` printed
        workload: PathBuf,
        /// The query's name, such as q01
        query: String,
        /// Arrow IPC files, each with one whole result
        #[arg(required = true)]
        results: Vec<PathBuf>,
    },
    /// The child process of `--baseline`
    #[command(hide = true)]
    TimeDatafusion {
        workload: PathBuf,
        runs: NonZeroUsize,
    },
}

impl Command {
    /// Fails if a query failed or gave a wrong answer.
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Tpch(options) => tpch::run(options).await,
            Self::Tpcds(options) => tpcds::run(options).await,
            Self::Ops(options) => ops::run(options).await,
            Self::Check {
                workload,
                query,
                results,
            } => check_result_files(&workload, &query, &results),
            Self::TimeDatafusion { workload, runs } => {
                baseline::time_here(Workload::read(&workload)?, runs).await
            }
        }
    }
}

fn check_result_files(workload: &Path, query: &str, results: &[PathBuf]) -> Result<()> {
    let workload = Workload::read(workload)?;
    let expected = workload.query(query)?.expected()?;
    for path in results {
        expected
            .check(&[answer_file::read(path)?])
            .with_context(|| format!("{query} gave a wrong answer"))?;
    }
    Ok(())
}
