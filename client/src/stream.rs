//! The rows of a running query.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightInfo;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::{Error, FlightSql, Result};

/// A query's record batches, in order. The query goes no faster than they are read, and dropping
/// the stream cancels it.
#[must_use = "dropping the stream cancels the query"]
pub struct QueryStream {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl QueryStream {
    /// Redeems the tickets in `info` on the connection that it came from.
    pub(crate) async fn open(mut flight: FlightSql, mut info: FlightInfo) -> Result<Self> {
        let endpoints = std::mem::take(&mut info.endpoint);
        let schema = Arc::new(info.try_decode_schema()?);
        let mut parts = Vec::with_capacity(endpoints.len());
        for endpoint in endpoints {
            let ticket = endpoint
                .ticket
                .ok_or_else(|| Error::Protocol("the server sent no ticket".to_owned()))?;
            parts.push(flight.do_get(ticket).await?);
        }
        let batches = stream::iter(parts).flatten().map_err(Error::from).boxed();
        Ok(Self { schema, batches })
    }

    /// The columns of every batch, known before the first arrives.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Reads the rest of the result into memory.
    pub async fn collect_batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }
}

impl Stream for QueryStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for QueryStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("QueryStream")
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}
