//! Statements that are prepared once and run many times.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::sql::client::PreparedStatement;
use tonic::transport::Channel;

use crate::{FlightSql, QueryStream, Result};

/// A statement from [`Client::prepare`](crate::Client::prepare).
pub struct Prepared {
    flight: FlightSql,
    statement: PreparedStatement<Channel>,
    schema: SchemaRef,
    parameter_schema: SchemaRef,
}

impl Prepared {
    pub(crate) fn new(flight: FlightSql, statement: PreparedStatement<Channel>) -> Result<Self> {
        Ok(Self {
            flight,
            schema: Arc::new(statement.dataset_schema()?.clone()),
            parameter_schema: Arc::new(statement.parameter_schema()?.clone()),
            statement,
        })
    }

    /// The columns of the result; none for a statement without rows.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// One field for each parameter, `$1` first.
    pub fn parameter_schema(&self) -> SchemaRef {
        Arc::clone(&self.parameter_schema)
    }

    /// Runs the statement. `parameters` is one row whose columns bind by position.
    pub async fn query(&self, parameters: Option<RecordBatch>) -> Result<QueryStream> {
        // Binding changes the statement's handle, so each run starts from the unbound one.
        let mut statement = self.statement.clone();
        if let Some(parameters) = parameters {
            statement.set_parameters(parameters)?;
        }
        let info = statement.execute().await?;
        QueryStream::open(self.flight.clone(), info).await
    }

    /// Tells the server that the statement will not run again.
    pub async fn close(self) -> Result<()> {
        Ok(self.statement.close().await?)
    }
}

// Not derived: that would print the session's token.
impl fmt::Debug for Prepared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Prepared")
            .field("schema", &self.schema)
            .field("parameter_schema", &self.parameter_schema)
            .finish_non_exhaustive()
    }
}
