//! The outcome of a benchmark, as a table and as JSON.

use std::num::NonZeroUsize;
use std::path::Path;
use std::{fmt, fs, iter};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::cluster::ClusterSize;
use crate::machine::Machine;
use crate::runner::EngineTimes;
use crate::sql::Setting;

#[derive(Debug, Serialize)]
pub struct Report {
    pub suite: String,
    pub scale: f64,
    pub machine: Machine,
    /// Absent when the cluster was given by `--url`.
    pub local_cluster: Option<ClusterSize>,
    pub settings: Vec<Setting>,
    pub runs: NonZeroUsize,
    pub volley: EngineTimes,
    pub baseline: Option<EngineTimes>,
}

impl Report {
    pub fn write_json(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
        Ok(())
    }

    pub fn ensure_correct(&self) -> Result<()> {
        let mut failures = String::new();
        for times in self.engines() {
            for query in &times.queries {
                if let Some(error) = &query.error {
                    failures += &format!("\n  {} {}: {error}", times.engine, query.name);
                }
            }
        }
        ensure!(failures.is_empty(), "not every answer is right:{failures}");
        Ok(())
    }

    fn engines(&self) -> impl Iterator<Item = &EngineTimes> {
        iter::once(&self.volley).chain(&self.baseline)
    }

    fn label_width(&self) -> usize {
        let names = self.volley.queries.iter().map(|query| query.name.len());
        names.fold("query".len(), usize::max)
    }

    fn write_line(
        &self,
        f: &mut fmt::Formatter<'_>,
        label: &str,
        rows: Option<usize>,
        seconds_of: impl Fn(&EngineTimes) -> Option<f64>,
    ) -> fmt::Result {
        let rows = rows.map(|rows| rows.to_string()).unwrap_or_default();
        write!(f, "{label:<0$} {rows:>8}", self.label_width())?;
        for times in self.engines() {
            let width = column_width(times);
            match seconds_of(times) {
                Some(seconds) => write!(f, "{seconds:>width$.3}")?,
                None => write!(f, "{:>width$}", "FAILED")?,
            }
        }
        let baseline = self.baseline.as_ref().and_then(&seconds_of);
        if let Some((volley, baseline)) = seconds_of(&self.volley).zip(baseline) {
            write!(f, "{:>8.2}", volley / baseline)?;
        }
        writeln!(f)
    }
}

fn column_width(times: &EngineTimes) -> usize {
    times.engine.len() + 4
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (suite, scale, runs) = (&self.suite, self.scale, self.runs);
        writeln!(f, "{suite} at scale {scale}: seconds, fastest of {runs}\n")?;
        write!(f, "{:<2$} {:>8}", "query", "rows", self.label_width())?;
        for times in self.engines() {
            write!(f, "{:>1$}", times.engine, column_width(times))?;
        }
        if self.baseline.is_some() {
            write!(f, "{:>8}", "ratio")?;
        }
        writeln!(f)?;
        for (index, query) in self.volley.queries.iter().enumerate() {
            self.write_line(f, &query.name, query.rows, |times| {
                times.queries.get(index)?.fastest()
            })?;
        }
        self.write_line(f, "total", None, |times| times.total_seconds)?;
        writeln!(f)?;
        for EngineTimes {
            engine, queries, ..
        } in self.engines()
        {
            let right = queries.iter().filter(|query| query.correct).count();
            writeln!(f, "{engine}: {right} of {} answers right", queries.len())?;
        }
        Ok(())
    }
}
