//! Flight SQL's questions about the server and its catalog.

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, CommandGetTables, SqlInfo, SqlSupportedTransaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::CatalogProvider;
use datafusion::datasource::TableType;
use tonic::Status;
use volley_planner::client_schema;

use crate::catalog::CATALOG;

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub async fn answer(command: Command, catalog: &impl CatalogProvider) -> Result<RecordBatch> {
    match command {
        Command::CommandGetSqlInfo(command) => {
            let mut info = SqlInfoDataBuilder::new();
            info.append(SqlInfo::FlightSqlServerName, "Volley");
            info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
            info.append(
                SqlInfo::FlightSqlServerArrowVersion,
                datafusion::arrow::ARROW_VERSION,
            );
            info.append(SqlInfo::FlightSqlServerReadOnly, false);
            info.append(SqlInfo::FlightSqlServerSql, true);
            info.append(SqlInfo::FlightSqlServerSubstrait, false);
            info.append(
                SqlInfo::FlightSqlServerTransaction,
                SqlSupportedTransaction::None as i32,
            );
            info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
            command.into_builder(&info.build()?).build()
        }
        Command::CommandGetCatalogs(command) => {
            let mut catalogs = command.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut schemas = command.into_builder();
            for name in catalog.schema_names() {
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
        Command::CommandGetTables(command) => tables(command, catalog).await,
        other => {
            let name = other.type_url().rsplit('.').next().unwrap_or_default();
            Err(Status::unimplemented(format!("Volley does not answer {name}")).into())
        }
    }
}

async fn tables(command: CommandGetTables, catalog: &impl CatalogProvider) -> Result<RecordBatch> {
    let mut tables = command.into_builder();
    for schema_name in catalog.schema_names() {
        let Some(schema) = catalog.schema(&schema_name) else {
            continue;
        };
        for name in schema.table_names() {
            let kind = match schema.table_type(&name).await.map_err(ArrowError::from)? {
                Some(TableType::Base) => TABLE,
                _ => VIEW,
            };
            let table = match tables.include_schema() {
                true => schema.table(&name).await.map_err(ArrowError::from)?,
                false => None,
            };
            let columns = table.map_or_else(Schema::empty, |it| client_schema(&it.schema()));
            tables.append(CATALOG, &schema_name, name, kind, &columns)?;
        }
    }
    tables.build()
}
