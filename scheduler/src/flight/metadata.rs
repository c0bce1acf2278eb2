//! Flight SQL's questions about the server and its catalog.

use std::sync::Arc;

use arrow_flight::error::Result;
use arrow_flight::sql::{Command, CommandGetTables};
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::compute::like;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::CatalogProvider;
use datafusion::datasource::TableType;
use tonic::Status;
use volley_planner::Settings;

use super::{sql_info, types};
use crate::catalog::{CATALOG, Resolver};

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub async fn answer(command: Command, resolver: &Resolver) -> Result<RecordBatch> {
    match command {
        Command::CommandGetSqlInfo(command) => command
            .into_builder(&sql_info::of(&resolver.state, &resolver.viewer)?)
            .build(),
        Command::CommandGetXdbcTypeInfo(command) => command.into_builder(&types::listed()?).build(),
        Command::CommandGetCatalogs(command) => {
            let mut catalogs = command.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut schemas = command.into_builder();
            for name in resolver.catalog().schema_names() {
                schemas.append(CATALOG, name);
            }
            schemas.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut types = command.into_builder();
            types.append(TABLE);
            types.append(VIEW);
            types.build()
        }
        Command::CommandGetTables(command) => tables(command, resolver).await,
        // No table has keys.
        Command::CommandGetPrimaryKeys(_) => Ok(no_rows(key_column("").chain([
            Field::new("key_name", DataType::Utf8, true),
            Field::new("key_sequence", DataType::Int32, false),
        ]))),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => {
            Ok(no_rows(key_column("pk_").chain(key_column("fk_")).chain([
                Field::new("key_sequence", DataType::Int32, false),
                Field::new("fk_key_name", DataType::Utf8, true),
                Field::new("pk_key_name", DataType::Utf8, true),
                Field::new("update_rule", DataType::UInt8, false),
                Field::new("delete_rule", DataType::UInt8, false),
            ])))
        }
        other => {
            let name = other.type_url().rsplit('.').next().unwrap_or_default();
            Err(Status::unimplemented(volley_net::shortened(&format!(
                "Volley does not answer {name}"
            )))
            .into())
        }
    }
}

/// The fields that name a column of a key.
fn key_column(prefix: &str) -> impl Iterator<Item = Field> {
    let parts = [
        ("catalog", true),
        ("db_schema", true),
        ("table", false),
        ("column", false),
    ];
    parts.into_iter().map(move |(part, nullable)| {
        Field::new(format!("{prefix}{part}_name"), DataType::Utf8, nullable)
    })
}

fn no_rows(fields: impl Iterator<Item = Field>) -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::new(Vec::from_iter(fields))))
}

/// The builder would filter too, but only after every table had been opened.
fn matching(mut names: Vec<String>, pattern: Option<&str>) -> Result<Vec<String>> {
    if let Some(pattern) = pattern {
        let matches = like(
            &StringArray::from_iter_values(&names),
            &StringArray::new_scalar(pattern),
        )?;
        let mut matches = matches.values().iter();
        names.retain(|_| matches.next() == Some(true));
    }
    Ok(names)
}

async fn tables(command: CommandGetTables, resolver: &Resolver) -> Result<RecordBatch> {
    let catalog = resolver.catalog();
    let result_types = Settings::of(resolver.state.config_options()).result_types;
    let mut tables = command.clone().into_builder();
    for schema_name in matching(
        catalog.schema_names(),
        command.db_schema_filter_pattern.as_deref(),
    )? {
        let Some(schema) = catalog.schema(&schema_name) else {
            continue;
        };
        for name in matching(
            schema.table_names(),
            command.table_name_filter_pattern.as_deref(),
        )? {
            let kind = match schema.table_type(&name).await.map_err(ArrowError::from)? {
                Some(TableType::Base) => TABLE,
                _ => VIEW,
            };
            let table = match tables.include_schema() {
                true => schema.table(&name).await.map_err(ArrowError::from)?,
                false => None,
            };
            let columns = table.map_or_else(Schema::empty, |it| result_types.schema(&it.schema()));
            tables.append(
                CATALOG,
                &schema_name,
                name,
                kind,
                &types::described(&columns),
            )?;
        }
    }
    tables.build()
}
