//! Generates the eight tables as Parquet.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use arrow::array::RecordBatchReader;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};

use crate::progress::Progress;
use crate::workload::Table;

struct Source {
    name: &'static str,
    /// About 7 MiB before compression, which is what `tpcgen-cli` writes by default.
    row_group_rows: usize,
    grows_with_scale: bool,
    /// Takes the scale, the part's number (from 1) and the number of parts.
    rows: fn(f64, i32, i32) -> Box<dyn RecordBatchReader>,
}

/// Largest first, so that the small ones fill the cores at the end.
static SOURCES: [Source; 8] = [
    Source {
        name: "lineitem",
        row_group_rows: 114_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(LineItemArrow::new(LineItemGenerator::new(scale, part, of)))
        },
    },
    Source {
        name: "orders",
        row_group_rows: 94_000,
        grows_with_scale: true,
        rows: |scale, part, of| Box::new(OrderArrow::new(OrderGenerator::new(scale, part, of))),
    },
    Source {
        name: "partsupp",
        row_group_rows: 50_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, part, of)))
        },
    },
    Source {
        name: "customer",
        row_group_rows: 42_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(CustomerArrow::new(CustomerGenerator::new(scale, part, of)))
        },
    },
    Source {
        name: "part",
        row_group_rows: 105_000,
        grows_with_scale: true,
        rows: |scale, part, of| Box::new(PartArrow::new(PartGenerator::new(scale, part, of))),
    },
    Source {
        name: "supplier",
        row_group_rows: 45_000,
        grows_with_scale: true,
        rows: |scale, part, of| {
            Box::new(SupplierArrow::new(SupplierGenerator::new(scale, part, of)))
        },
    },
    Source {
        name: "nation",
        row_group_rows: 25,
        grows_with_scale: false,
        rows: |scale, part, of| Box::new(NationArrow::new(NationGenerator::new(scale, part, of))),
    },
    Source {
        name: "region",
        row_group_rows: 5,
        grows_with_scale: false,
        rows: |scale, part, of| Box::new(RegionArrow::new(RegionGenerator::new(scale, part, of))),
    },
];

impl Source {
    /// Two files per unit of scale up to eight; past scale 10 the files stop growing instead.
    fn file_count(&self, scale: f64) -> i32 {
        if !self.grows_with_scale {
            return 1;
        }
        (2.0 * scale).min(8.0).max(0.8 * scale).ceil() as i32
    }

    fn write_file(&self, scale: f64, part: i32, path: &Path) -> Result<()> {
        let rows = (self.rows)(scale, part, self.file_count(scale));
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
pub async fn generate_missing(folder: &Path, scale: f64) -> Result<Vec<Table>> {
    let is_missing = |source: &&Source| !folder.join(source.name).exists();
    let missing: Vec<_> = SOURCES.iter().filter(is_missing).collect();
    if !missing.is_empty() {
        let staging = folder.join(".partial");
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        generate(&missing, scale, &staging).await?;
        for source in missing {
            fs::rename(staging.join(source.name), folder.join(source.name))?;
        }
        fs::remove_dir(staging)?;
    }
    let table = |source: &Source| Table {
        name: source.name.to_owned(),
        folder: folder.join(source.name),
    };
    Ok(SOURCES.iter().map(table).collect())
}

async fn generate(sources: &[&'static Source], scale: f64, folder: &Path) -> Result<()> {
    let mut files = Vec::new();
    for &source in sources {
        fs::create_dir_all(folder.join(source.name))?;
        files.extend((1..=source.file_count(scale)).map(|part| (source, part)));
    }
    let progress = Progress::new("Generating data", files.len())?;
    let mut written = stream::iter(files)
        .map(|(source, part)| {
            let name = Path::new(source.name).join(format!("part-{part:03}.parquet"));
            let path = folder.join(&name);
            tokio::task::spawn_blocking(move || -> Result<PathBuf> {
                source
                    .write_file(scale, part, &path)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_tables_have_more_files_at_larger_scales() {
        let [lineitem, .., region] = &SOURCES;
        let counts = [0.01, 1.0, 10.0, 100.0].map(|scale| lineitem.file_count(scale));
        assert_eq!(counts, [1, 2, 8, 80]);
        assert_eq!(region.file_count(100.0), 1);
    }
}
