//! The TPC-DS suite. The TPC's licence keeps its queries out of this crate.

mod columns;
mod data;
mod queries;

use std::path::PathBuf;

use anyhow::Result;

use crate::benchmark::{self, BenchmarkOptions};
use crate::question::Question;
use crate::suite::{Suite, parse_scale};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The scale factor; 1 is 2.9 million store sales
    #[arg(long, default_value = "1", value_parser = parse_scale, allow_negative_numbers = true)]
    scale: f64,
    /// A folder of .sql files; two statements in q14.sql become the queries q14a and q14b
    #[arg(long, value_name = "DIR")]
    query_dir: PathBuf,
    /// Run only these queries, by number or name, such as 3,7,q14a
    #[arg(long, value_delimiter = ',')]
    queries: Vec<String>,
    #[command(flatten)]
    benchmark: BenchmarkOptions,
}

pub async fn run(options: Options) -> Result<()> {
    let questions = queries::read(&options.query_dir, &options.queries)?;
    let mut sources = data::sources(options.scale)?;
    // Some tables have millions of rows at every scale, which a short run should not wait for.
    sources.retain(|source| questions.iter().any(|q| mentions(q, source.name)));
    let suite = Suite {
        title: "TPC-DS",
        id: "tpcds",
        scale: options.scale,
        sources,
        questions,
    };
    let workload = suite.prepare(&options.benchmark.data).await?;
    benchmark::run(workload, options.benchmark).await
}

fn mentions(question: &Question, table: &str) -> bool {
    let mut words = question
        .sql
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| word.eq_ignore_ascii_case(table))
}
