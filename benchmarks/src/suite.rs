//! Turns a suite into a workload on disk. One scale's files:
//!
//! ```text
//! <id>-sf<scale>/<table>/part-NNN.parquet
//!                queries/<query>.sql
//!                answers/<query>-<hash>.arrow
//! ```

use std::fs::{self, File};
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use crate::dataset::{self, Source};
use crate::machine::{Machine, on_all_cores};
use crate::question::Question;
use crate::workload::Workload;
use crate::{reference, sql};

/// Generators divide by the sizes of small tables, so those may not be empty.
const SMALLEST_SCALE: f64 = 0.001;

pub struct Suite {
    pub title: &'static str,
    /// Names the folder and the schema.
    pub id: &'static str,
    pub scale: f64,
    /// Largest first, so that the small ones fill the cores at the end.
    pub sources: Vec<Source>,
    pub questions: Vec<Question>,
}

impl Suite {
    /// Makes whichever tables and right answers `data` lacks.
    pub async fn prepare(self, data: &Path) -> Result<Workload> {
        let name = format!("{}-sf{}", self.id, self.scale);
        let folder = path::absolute(data.join(&name))?;
        on_all_cores(async move || {
            self.prepare_in(&folder, &name.replace(['-', '.'], "_"))
                .await
                .with_context(|| format!("cannot prepare {}", folder.display()))
        })
        .await
    }

    async fn prepare_in(&self, folder: &Path, schema: &str) -> Result<Workload> {
        fs::create_dir_all(folder)?;
        // Two benchmarks that start together would otherwise write the same files.
        let lock = File::create(folder.join(".lock"))?;
        lock.lock()?;

        let tables = dataset::generate_missing(folder, &self.sources).await?;
        let setup = sql::register_tables(schema, &tables)?;
        write_sql_files(&folder.join("queries"), &self.questions)?;
        let answers = folder.join("answers");
        let queries = reference::answer_all(&self.questions, &setup, &answers).await?;
        Ok(Workload {
            suite: self.title.to_owned(),
            scale: self.scale,
            machine: Machine::detect()?,
            folder: folder.to_owned(),
            tables,
            setup,
            queries,
        })
    }
}

pub fn parse_scale(text: &str) -> Result<f64> {
    let scale: f64 = text.parse()?;
    ensure!(
        scale.is_finite() && scale >= SMALLEST_SCALE,
        "the scale must be a finite number, {SMALLEST_SCALE} or more"
    );
    Ok(scale)
}

fn write_sql_files(folder: &Path, questions: &[Question]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for question in questions {
        let path = folder.join(format!("{}.sql", question.name));
        fs::write(path, format!("{}\n", question.sql))?;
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
