//! The TPC-H suite. One scale's files:
//!
//! ```text
//! tpch-sf<scale>/<table>/part-NNN.parquet
//!                queries/qNN.sql
//!                answers/qNN-<hash>.arrow
//! ```

mod data;
mod published;
mod queries;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use crate::benchmark::{self, BenchmarkOptions};
use crate::machine::{Machine, on_all_cores};
use crate::reference::{self, Question};
use crate::sql;
use crate::workload::Workload;

const QUERY_COUNT: i32 = 22;

/// The generator divides by the number of suppliers, so there have to be some.
const SMALLEST_SCALE: f64 = 0.001;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The scale factor; 1 is six million line items
    #[arg(long, default_value = "1", value_parser = parse_scale, allow_negative_numbers = true)]
    scale: f64,
    /// Run only these queries, such as 1,6,9
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..=i64::from(QUERY_COUNT)))]
    queries: Vec<i32>,
    #[command(flatten)]
    benchmark: BenchmarkOptions,
}

fn parse_scale(text: &str) -> Result<f64> {
    let scale: f64 = text.parse()?;
    ensure!(
        scale.is_finite() && scale >= SMALLEST_SCALE,
        "the scale must be a finite number, {SMALLEST_SCALE} or more"
    );
    Ok(scale)
}

pub async fn run(options: Options) -> Result<()> {
    let scale = options.scale;
    let folder = path::absolute(options.benchmark.data.join(format!("tpch-sf{scale}")))?;
    let mut numbers = BTreeSet::from_iter(options.queries);
    if numbers.is_empty() {
        numbers.extend(1..=QUERY_COUNT);
    }
    let workload = on_all_cores(async move || {
        prepare(&folder, scale, &numbers)
            .await
            .with_context(|| format!("cannot prepare {}", folder.display()))
    })
    .await?;
    benchmark::run(workload, options.benchmark).await
}

async fn prepare(folder: &Path, scale: f64, numbers: &BTreeSet<i32>) -> Result<Workload> {
    fs::create_dir_all(folder)?;
    // Two benchmarks that start together would otherwise write the same files.
    let lock = File::create(folder.join(".lock"))?;
    lock.lock()?;

    let tables = data::generate_missing(folder, scale).await?;
    let schema = format!("tpch_sf{scale}").replace('.', "_");
    let setup = sql::register_tables(&schema, &tables)?;
    let questions = numbers
        .iter()
        .map(|&number| queries::question(number, scale))
        .collect::<Result<Vec<_>>>()?;
    write_sql_files(&folder.join("queries"), &questions)?;
    let queries = reference::answer_all(&questions, &setup, &folder.join("answers")).await?;
    if scale == published::SCALE {
        for (&number, query) in numbers.iter().zip(&queries) {
            published::confirm(number, query)?;
        }
    }
    Ok(Workload {
        suite: "TPC-H".to_owned(),
        scale,
        machine: Machine::detect()?,
        folder: folder.to_owned(),
        tables,
        setup,
        queries,
    })
}

fn write_sql_files(folder: &Path, questions: &[Question]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for question in questions {
        let path = folder.join(format!("{}.sql", question.name));
        fs::write(path, question.sql() + "\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scale_that_can_be_generated_is_taken() {
        assert_eq!(parse_scale("0.01").unwrap(), 0.01);
        for text in ["0", "-1", "0.00001", "inf", "NaN", "ten"] {
            assert!(parse_scale(text).is_err(), "{text}");
        }
    }
}
