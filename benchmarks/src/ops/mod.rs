//! A suite of single operators: sorts, windows, top-n, distinct, a skewed join and wide strings.

mod data;
mod queries;

use anyhow::{Result, ensure};

use self::data::Sizes;
use crate::benchmark::{self, BenchmarkOptions};
use crate::suite::{Suite, parse_scale};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The scale factor; 1 is 30 million rows
    #[arg(long, default_value = "1", value_parser = parse_scale, allow_negative_numbers = true)]
    scale: f64,
    /// Run only these queries, such as top_n,last_qualify
    #[arg(long, value_delimiter = ',')]
    queries: Vec<String>,
    #[command(flatten)]
    benchmark: BenchmarkOptions,
}

pub async fn run(options: Options) -> Result<()> {
    let sizes = Sizes::at(options.scale);
    let mut questions = queries::questions(sizes)?;
    let names: Vec<_> = questions.iter().map(|q| q.name.as_str()).collect();
    for name in &options.queries {
        let known = names.contains(&name.as_str());
        ensure!(known, "{name} is none of {}", names.join(", "));
    }
    questions.retain(|q| options.queries.is_empty() || options.queries.contains(&q.name));
    let suite = Suite {
        title: "Operators",
        id: "ops",
        scale: options.scale,
        sources: data::sources(sizes),
        questions,
    };
    let workload = suite.prepare(&options.benchmark.data).await?;
    benchmark::run(workload, options.benchmark).await
}
