//! Times queries on one engine and checks the answer of every run.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::check::Expected;
use crate::engine::Engine;
use crate::progress::Progress;
use crate::workload::Query;

#[derive(Debug, Serialize, Deserialize)]
pub struct EngineTimes {
    pub engine: String,
    pub queries: Vec<QueryTimes>,
    /// The sum of each query's fastest run, if every answer was right.
    pub total_seconds: Option<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueryTimes {
    pub name: String,
    /// Each run, from submitting the query to receiving its last batch.
    pub seconds: Vec<f64>,
    pub rows: Option<usize>,
    pub correct: bool,
    pub error: Option<String>,
}

impl QueryTimes {
    /// A query that failed in any run has no time.
    pub fn fastest(&self) -> Option<f64> {
        let fastest = self.seconds.iter().copied().reduce(f64::min);
        fastest.filter(|_| self.correct)
    }
}

/// A failed query is recorded, and the rest still run.
pub async fn time_queries(
    engine: &Engine<'_>,
    queries: &[Query],
    runs: NonZeroUsize,
) -> Result<EngineTimes> {
    let progress = Progress::new(&engine.name(), queries.len())?;
    let mut all_times = Vec::new();
    for query in queries {
        let expected = query.expected()?;
        let mut times = QueryTimes {
            name: query.name.clone(),
            ..QueryTimes::default()
        };
        let outcome = time_runs(engine, &query.sql, &expected, runs, &mut times).await;
        times.correct = outcome.is_ok();
        times.error = outcome.err().map(|error| format!("{error:#}"));
        progress.step_done(&match times.fastest() {
            Some(seconds) => format!("{} {seconds:.3} s", query.name),
            None => format!("{} failed", query.name),
        });
        all_times.push(times);
    }
    Ok(EngineTimes {
        engine: engine.name(),
        total_seconds: all_times.iter().map(QueryTimes::fastest).sum(),
        queries: all_times,
    })
}

async fn time_runs(
    engine: &Engine<'_>,
    sql: &str,
    expected: &Expected,
    runs: NonZeroUsize,
    times: &mut QueryTimes,
) -> Result<()> {
    for run in 1..=runs.get() {
        let start = Instant::now();
        let result = engine.query(sql).await;
        let elapsed = start.elapsed();
        let batches = result.with_context(|| format!("run {run} failed"))?;
        times.seconds.push(elapsed.as_secs_f64());
        times.rows = Some(batches.iter().map(RecordBatch::num_rows).sum());
        expected
            .check(&batches)
            .with_context(|| format!("run {run} gave a wrong answer"))?;
    }
    Ok(())
}
