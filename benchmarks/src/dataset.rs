//! Writes a suite's tables as folders of Snappy Parquet files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use arrow::array::RecordBatchReader;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::progress::Progress;
use crate::workload::Table;

pub const BATCH_ROWS: usize = 8192;

/// DuckDB's default, for tables whose generator has no custom of its own.
pub const ROW_GROUP_ROWS: usize = 122_880;

pub type Rows = Box<dyn RecordBatchReader>;

/// How to generate one table.
#[derive(Clone)]
pub struct Source {
    pub name: &'static str,
    pub file_count: i32,
    pub row_group_rows: usize,
    /// Takes the file's number, from 1, and always gives the same rows for it.
    pub rows: Arc<dyn Fn(i32) -> Result<Rows> + Send + Sync>,
}

impl Source {
    fn write_file(&self, part: i32, path: &Path) -> Result<()> {
        let rows = (self.rows)(part)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(self.row_group_rows))
            .build();
        // With the Arrow schema embedded, readers would be told to use string views.
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(true);
        let file = File::create(path)?;
        let mut writer = ArrowWriter::try_new_with_options(&file, rows.schema(), options)?;
        for batch in rows {
            writer.write(&batch?)?;
        }
        writer.close()?;
        Ok(file.sync_all()?)
    }
}

/// A table is written aside and then renamed, so a folder with a table's name is complete.
pub async fn generate_missing(folder: &Path, sources: &[Source]) -> Result<Vec<Table>> {
    let is_missing = |source: &&Source| !folder.join(source.name).exists();
    let missing: Vec<_> = sources.iter().filter(is_missing).collect();
    if !missing.is_empty() {
        let staging = folder.join(".partial");
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        generate(&missing, &staging).await?;
        for source in missing {
            fs::rename(staging.join(source.name), folder.join(source.name))?;
        }
        fs::remove_dir(staging)?;
    }
    let table = |source: &Source| Table {
        name: source.name.to_owned(),
        folder: folder.join(source.name),
    };
    Ok(sources.iter().map(table).collect())
}

async fn generate(sources: &[&Source], folder: &Path) -> Result<()> {
    let mut files = Vec::new();
    for &source in sources {
        fs::create_dir_all(folder.join(source.name))?;
        files.extend((1..=source.file_count).map(|part| (source.clone(), part)));
    }
    let progress = Progress::new("Generating data", files.len())?;
    let mut written = stream::iter(files)
        .map(|(source, part)| {
            let name = Path::new(source.name).join(format!("part-{part:03}.parquet"));
            let path = folder.join(&name);
            tokio::task::spawn_blocking(move || -> Result<PathBuf> {
                source
                    .write_file(part, &path)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                Ok(name)
            })
        })
        .buffer_unordered(thread::available_parallelism()?.get());
    while let Some(name) = written.try_next().await? {
        progress.step_done(&name?.to_string_lossy());
    }
    Ok(())
}
