//! The TPC-H suite.

mod data;
mod published;
mod queries;

use std::collections::BTreeSet;

use anyhow::Result;

use crate::benchmark::{self, BenchmarkOptions};
use crate::shuffle::shuffled;
use crate::suite::{Suite, parse_scale};

const QUERY_COUNT: i32 = 22;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The scale factor; 1 is six million line items
    #[arg(long, default_value = "1", value_parser = parse_scale, allow_negative_numbers = true)]
    scale: f64,
    /// Run only these queries, such as 1,6,9
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..=i64::from(QUERY_COUNT)))]
    queries: Vec<i32>,
    /// Use tables whose rows are in a random order across all their files
    #[arg(long)]
    shuffled: bool,
    #[command(flatten)]
    benchmark: BenchmarkOptions,
}

pub async fn run(options: Options) -> Result<()> {
    let scale = options.scale;
    let mut numbers = BTreeSet::from_iter(options.queries);
    if numbers.is_empty() {
        numbers.extend(1..=QUERY_COUNT);
    }
    let questions = numbers.iter().map(|&n| queries::question(n, scale));
    let mut suite = Suite {
        title: "TPC-H",
        id: "tpch",
        scale,
        sources: data::sources(scale),
        questions: questions.collect::<Result<_>>()?,
    };
    if options.shuffled {
        suite.title = "Shuffled TPC-H";
        suite.id = "tpch-shuffled";
        suite.sources = suite.sources.into_iter().map(shuffled).collect();
    }
    let workload = suite.prepare(&options.benchmark.data).await?;
    if scale == published::SCALE {
        for (&number, query) in numbers.iter().zip(&workload.queries) {
            published::confirm(number, query)?;
        }
    }
    benchmark::run(workload, options.benchmark).await
}
