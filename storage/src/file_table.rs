//! A table of files: its definition is fixed once, and its files are listed anew by each query.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{TableProvider, TableProviderFactory};
use datafusion::common::{DFSchema, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::listing_table_factory::ListingTableFactory;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Locations, Table};

/// Leaves out markers such as `_SUCCESS` and `.crc` files.
const VISIBLE_FILES: &str = "[!._]*";

const DELIMITER: &str = "format.delimiter";

/// Stored in the catalog, so a change of shape needs a new format version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileTable {
    locations: Vec<Location>,
    format: String,
    options: BTreeMap<String, String>,
    /// The columns in the files, then the partition columns.
    #[serde(with = "ipc_schema")]
    schema: SchemaRef,
    partition_columns: usize,
    /// For `SHOW CREATE TABLE`, and so without credentials.
    pub definition: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Location {
    url: String,
    glob: Option<String>,
}

impl FileTable {
    /// Resolves the statement's locations and, unless it declares them, its columns.
    pub async fn define(state: &SessionState, statement: &CreateExternalTable) -> Result<Self> {
        let mut statement = statement.clone();
        for location in &statement.locations {
            must_exist(state, &ListingTableUrl::parse(location)?)?;
        }
        if statement.file_type.eq_ignore_ascii_case("csv") {
            let inferred = statement.schema.fields().is_empty();
            let mut assume = |option: &str, value: bool| {
                let entry = statement.options.entry(format!("format.{option}"));
                entry.or_insert(value.to_string());
            };
            // Otherwise a file could be cut inside a quoted field.
            assume("newlines_in_values", true);
            // Declared columns may rename the header's; inferred ones came from it.
            assume("match_columns_by_header", inferred);
        }
        let table = ListingTableFactory::new().create(state, &statement).await;
        let table = table.map_err(|error| {
            error.context(format!("reading {}", statement.locations.join(", ")))
        })?;
        let Some(table) = table.downcast_ref::<ListingTable>() else {
            return not_impl_err!("tables stored as {}", statement.file_type);
        };
        if statement.file_type.eq_ignore_ascii_case("csv")
            && !statement.options.contains_key(DELIMITER)
            && let Some(delimiter) = other_delimiter(table)
        {
            statement
                .options
                .insert(DELIMITER.to_owned(), delimiter.into());
            return Box::pin(Self::define(state, &statement)).await;
        }
        let locations = table.table_paths().iter().map(|path| Location {
            url: path.get_url().to_string(),
            glob: match path.get_glob() {
                Some(glob) => Some(glob.to_string()),
                None => path.is_collection().then(|| VISIBLE_FILES.to_owned()),
            },
        });
        Ok(Self {
            locations: locations.collect(),
            format: statement.file_type.to_lowercase(),
            options: statement.options.into_iter().collect(),
            schema: table.schema(),
            partition_columns: table.options().table_partition_cols.len(),
            definition: None,
        })
    }

    /// The table that a quoted path stands for: a file, a folder or a glob. File names tell the format.
    pub async fn at_path(state: &SessionState, path: &str) -> Result<Self> {
        let url = ListingTableUrl::parse(path)?;
        must_exist(state, &url)?;
        let store = state.runtime_env().object_store(&url)?;
        let listed = url.list_all_files(state, store.as_ref(), "").await?;
        let files: Vec<_> = listed.try_collect().await?;
        let mut kinds: Vec<_> = files
            .iter()
            .filter_map(|file| file.location.filename())
            .filter(|name| !url.is_collection() || !name.starts_with(['.', '_']))
            .filter_map(FileKind::of)
            .collect();
        kinds.sort();
        kinds.dedup();
        let kind = match kinds.as_slice() {
            [kind] => kind,
            [] if files.is_empty() => return plan_err!("no files match '{path}'"),
            [] => {
                return plan_err!(
                    "the file names at '{path}' do not tell their format; \
                     name it with CREATE EXTERNAL TABLE ... STORED AS"
                );
            }
            [one, other, ..] => {
                return plan_err!(
                    "'{path}' has both {} and {} files; choose some with a glob",
                    one.suffix,
                    other.suffix
                );
            }
        };
        let location = if url.is_collection() && url.get_glob().is_none() {
            let folder = local_path(&url)?;
            format!("{}{VISIBLE_FILES}{}", folder.display(), kind.suffix)
        } else {
            path.to_owned()
        };
        let no_columns = Arc::new(DFSchema::empty());
        let statement = CreateExternalTable::builder(path, location, kind.format, no_columns)
            .with_options(kind.options())
            .build();
        Self::define(state, &statement).await
    }

    pub fn open(&self, state: &SessionState) -> Result<Table> {
        let paths = self.locations.iter().map(|Location { url, glob }| {
            let url = Url::parse(url).map_err(|error| DataFusionError::External(error.into()))?;
            let path = ListingTableUrl::try_new(url, None)?;
            match glob {
                Some(glob) => path.with_glob(glob),
                None => Ok(path),
            }
        });
        let format = state
            .get_file_format_factory(&self.format)
            .ok_or_else(|| plan_datafusion_err!("unknown file format {}", self.format))?
            .create(state, &self.options.clone().into_iter().collect())?;
        let fields = self.schema.fields();
        let (in_files, in_paths) = fields.split_at(fields.len() - self.partition_columns);
        let in_paths = in_paths
            .iter()
            .map(|field| (field.name().clone(), field.data_type().clone()));
        let options = ListingOptions::new(format)
            .with_file_extension("")
            .with_table_partition_cols(in_paths.collect());
        let config = ListingTableConfig::new_with_multi_paths(paths.collect::<Result<_>>()?)
            .with_listing_options(options)
            .with_schema(Arc::new(Schema::new(in_files)));
        let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
        let table = ListingTable::try_new(config)?.with_cache(statistics);
        Ok(Arc::new(table.with_definition(self.definition.clone())))
    }

    /// Fails if `table` is a table of files whose location is not allowed, or is gone and would read
    /// as empty.
    pub fn check_present(state: &SessionState, table: &Table) -> Result<()> {
        let paths = table.downcast_ref::<ListingTable>().into_iter();
        paths
            .flat_map(ListingTable::table_paths)
            .try_for_each(|url| must_exist(state, url))
    }
}

/// The separator of a CSV file whose header, read with commas, came out as one column.
fn other_delimiter(table: &ListingTable) -> Option<char> {
    let schema = table.schema();
    let in_files = schema.fields().len() - table.options().table_partition_cols.len();
    let header = schema.fields().first().filter(|_| in_files == 1)?.name();
    ['\t', ';', '|']
        .into_iter()
        .find(|&delimiter| header.contains(delimiter))
}

fn local_path(url: &ListingTableUrl) -> Result<std::path::PathBuf> {
    match (url.scheme(), url.get_url().to_file_path()) {
        ("file", Ok(path)) => Ok(path),
        // The rest of the URL may hold credentials.
        (scheme, _) => not_impl_err!("{scheme}:// locations; this version reads local paths"),
    }
}

fn must_exist(state: &SessionState, url: &ListingTableUrl) -> Result<()> {
    // First, so that the error does not tell what exists out of bounds.
    if let Some(locations) = state.config().get_extension::<Locations>() {
        locations.check(url.get_url())?;
    }
    let path = local_path(url)?;
    match std::fs::metadata(&path) {
        Ok(_) => Ok(()),
        Err(error) => plan_err!("cannot read {}: {error}", path.display()),
    }
}

/// What a file's name says about its content.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileKind<'a> {
    /// Such as `.csv.gz`.
    suffix: &'a str,
    format: &'static str,
    compression: Option<&'static str>,
    delimiter: Option<&'static str>,
}

impl<'a> FileKind<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let (stem, last) = name.rsplit_once('.')?;
        let compression = match last.to_lowercase().as_str() {
            "gz" => Some("gzip"),
            "zst" => Some("zstd"),
            "bz2" => Some("bzip2"),
            "xz" => Some("xz"),
            _ => None,
        };
        let (stem, extension) = match compression {
            Some(_) => stem.rsplit_once('.')?,
            None => (stem, last),
        };
        let (format, delimiter) = match extension.to_lowercase().as_str() {
            "parquet" => ("parquet", None),
            "csv" => ("csv", None),
            "tsv" => ("csv", Some("\t")),
            "json" | "jsonl" | "ndjson" => ("json", None),
            "arrow" | "feather" => ("arrow", None),
            _ => return None,
        };
        Some(Self {
            suffix: &name[stem.len()..],
            format,
            compression,
            delimiter,
        })
    }

    fn options(&self) -> HashMap<String, String> {
        [
            ("format.compression", self.compression),
            (DELIMITER, self.delimiter),
        ]
        .into_iter()
        .filter_map(|(option, value)| Some((option.to_owned(), value?.to_owned())))
        .collect()
    }
}

/// A schema as a base64 Arrow IPC stream: the one form of it that Arrow promises to keep reading.
mod ipc_schema {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use datafusion::arrow::datatypes::SchemaRef;
    use datafusion::arrow::ipc::reader::StreamReader;
    use datafusion::arrow::ipc::writer::StreamWriter;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let stream = StreamWriter::try_new(Vec::new(), schema)
            .and_then(StreamWriter::into_inner)
            .map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(stream))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let stream = BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(de::Error::custom)?;
        let reader = StreamReader::try_new(stream.as_slice(), None).map_err(de::Error::custom)?;
        Ok(reader.schema())
    }
}
