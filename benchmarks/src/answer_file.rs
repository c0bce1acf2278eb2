//! A query's result as an Arrow IPC file.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;

pub fn read(path: &Path) -> Result<RecordBatch> {
    let read = || -> Result<RecordBatch> {
        let reader = FileReader::try_new_buffered(File::open(path)?, None)?;
        let schema = reader.schema();
        let batches = reader.collect::<Result<Vec<_>, _>>()?;
        Ok(concat_batches(&schema, &batches)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The file appears whole or not at all.
pub fn write(path: &Path, answer: &RecordBatch) -> Result<()> {
    let write = || -> Result<()> {
        let partial = path.with_extension("partial");
        let mut writer = FileWriter::try_new(File::create(&partial)?, answer.schema_ref())?;
        writer.write(answer)?;
        writer.into_inner()?.sync_all()?;
        Ok(fs::rename(partial, path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
