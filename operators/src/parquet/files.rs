//! The files of a scan, and what their footers say of each row group.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::apply_file_schema_type_coercions;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::parquet_column;
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, RowGroupMetaData};
use datafusion::parquet::file::statistics::Statistics;

use futures::{StreamExt, TryStreamExt, stream};

use super::pages::dictionary_bytes;

const FOOTERS_AT_ONCE: usize = 32;

/// The columns that a scan uses. None is nested.
#[derive(Debug)]
pub struct Table {
    pub store: ObjectStoreUrl,
    pub schema: SchemaRef,
    /// The table's partition columns, in the order of a file's values for them.
    pub partition_columns: Vec<String>,
}

#[derive(Debug)]
pub struct File {
    pub entry: PartitionedFile,
    pub footer: ArrowReaderMetadata,
    /// One for each column of the scan.
    pub origins: Vec<Origin>,
}

#[derive(Debug)]
pub enum Origin {
    Stored {
        leaf: usize,
        data_type: DataType,
    },
    /// A partition value, or NULL for a column that the file lacks.
    Constant(ScalarValue),
}

impl Table {
    pub async fn open(
        &self,
        entries: Vec<PartitionedFile>,
        runtime: &RuntimeEnv,
    ) -> Result<Vec<Arc<File>>> {
        let files = entries.into_iter().map(|entry| async move {
            let file = self.open_file(&entry, runtime).await;
            file.map(Arc::new).map_err(|error| in_file(&entry, error))
        });
        let files = stream::iter(Vec::from_iter(files)).buffered(FOOTERS_AT_ONCE);
        files.try_collect().await
    }

    async fn open_file(&self, entry: &PartitionedFile, runtime: &RuntimeEnv) -> Result<File> {
        let store = runtime.object_store(&self.store)?;
        let metadata = DFParquetMetadata::new(store.as_ref(), &entry.object_meta)
            .with_file_metadata_cache(Some(runtime.cache_manager.get_file_metadata_cache()))
            .with_page_index_policy(Some(PageIndexPolicy::Skip))
            .fetch_metadata()
            .await?;
        let mut counts = metadata.row_groups().iter().map(RowGroupMetaData::num_rows);
        if let Some(rows) = counts.find(|&rows| i32::try_from(rows).is_err() || rows < 0) {
            return exec_err!("a row group claims {rows} rows");
        }
        let mut footer = ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new())?;
        let schema = self.as_read(&footer);
        if schema != **footer.schema() {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
            footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)?;
        }
        let origins = self.schema.fields().iter().map(|field| {
            let name = field.name();
            if let Some(index) = self.partition_columns.iter().position(|it| it == name) {
                return Ok(Origin::Constant(entry.partition_values[index].clone()));
            }
            match parquet_column(footer.parquet_schema(), footer.schema(), name) {
                Some((leaf, stored)) => Ok(Origin::Stored {
                    leaf,
                    data_type: stored.data_type().clone(),
                }),
                None if footer.schema().index_of(name).is_ok() => {
                    exec_err!(
                        "column {name} is nested, and is {} in the table",
                        field.data_type()
                    )
                }
                None if field.is_nullable() => field.data_type().try_into().map(Origin::Constant),
                None => exec_err!("column {name} is missing, and may not be NULL"),
            }
        });
        let mut entry = entry.clone();
        (entry.statistics, entry.arrow_schema) = (None, None);
        Ok(File {
            origins: origins.collect::<Result<_>>()?,
            entry,
            footer,
        })
    }

    /// The file's columns, in the table's types where the reader can give those directly.
    fn as_read(&self, footer: &ArrowReaderMetadata) -> Schema {
        let stored = footer.schema();
        let mut schema = apply_file_schema_type_coercions(&self.schema, stored)
            .unwrap_or_else(|| Schema::clone(stored));
        let fields = schema.fields().iter().map(|field| {
            let leaf = parquet_column(footer.parquet_schema(), stored, field.name());
            let physical =
                leaf.map(|(leaf, _)| footer.parquet_schema().column(leaf).physical_type());
            match self
                .schema
                .field_with_name(field.name())
                .map(Field::data_type)
            {
                // Read as nanoseconds, a date such as 9999-12-31 would wrap around before any cast.
                Ok(wanted @ DataType::Timestamp(..)) if physical == Some(Physical::INT96) => {
                    Field::clone(field).with_data_type(wanted.clone())
                }
                _ => Field::clone(field),
            }
        });
        schema.fields = fields.collect();
        schema
    }

    /// The chunk of `column`, if its statistics are of the table's type.
    pub(super) fn chunk<'a>(
        &self,
        group: &'a RowGroup,
        column: usize,
    ) -> Option<&'a ColumnChunkMetaData> {
        let in_table = self.schema.field(column).data_type();
        match &group.file.origins[column] {
            Origin::Stored { data_type, .. } if data_type == in_table => group.chunk(column),
            _ => None,
        }
    }

    /// The least and greatest value of a column that is stored as signed integers. Decimals are
    /// unscaled.
    pub fn extent(&self, group: &RowGroup, column: usize) -> Option<RangeInclusive<i64>> {
        let data_type = self.schema.field(column).data_type();
        if data_type.is_unsigned_integer() || *data_type == DataType::Date64 {
            return None;
        }
        match self.chunk(group, column)?.statistics()? {
            Statistics::Int32(it) => Some(i64::from(*it.min_opt()?)..=i64::from(*it.max_opt()?)),
            Statistics::Int64(it) => Some(*it.min_opt()?..=*it.max_opt()?),
            _ => None,
        }
    }

    /// `None` if it is not known.
    pub fn null_count(&self, group: &RowGroup, column: usize) -> Option<u64> {
        let chunk = self.chunk(group, column)?;
        match chunk.column_descr().max_def_level() {
            0 => Some(0),
            _ => chunk.statistics()?.null_count_opt(),
        }
    }
}

pub fn in_file(entry: &PartitionedFile, error: DataFusionError) -> DataFusionError {
    error.context(format!("reading /{}", entry.object_meta.location))
}

#[derive(Debug, Clone)]
pub struct RowGroup {
    pub file: Arc<File>,
    pub index: usize,
}

impl RowGroup {
    pub fn all_of(file: &Arc<File>) -> impl Iterator<Item = Self> {
        let groups = (0..file.footer.metadata().num_row_groups()).map(|index| Self {
            file: Arc::clone(file),
            index,
        });
        groups.filter(|group| group.rows() > 0)
    }

    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.footer.metadata().row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    pub fn chunk(&self, column: usize) -> Option<&ColumnChunkMetaData> {
        match self.file.origins[column] {
            Origin::Stored { leaf, .. } => Some(self.metadata().column(leaf)),
            Origin::Constant(_) => None,
        }
    }

    pub fn column_bytes(&self, column: usize) -> u64 {
        self.chunk(column)
            .map_or(0, |it| it.compressed_size() as u64)
    }

    /// The work of scanning it: its columns' stored bytes, and one for each value, since a column of
    /// long runs takes next to none.
    pub fn weight(&self) -> u64 {
        let columns = 0..self.file.origins.len();
        let values = self.rows() * columns.len().max(1);
        values as u64 + columns.map(|it| self.column_bytes(it)).sum::<u64>()
    }

    pub fn dictionary_bytes(&self, column: usize) -> Option<i64> {
        dictionary_bytes(self.chunk(column)?)
    }
}
