//! The rows of a running query.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::connection::Connection;
use crate::query::number;
use crate::{QueryId, Result};

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A query's record batches, in order. Unless it was submitted, the query goes no faster than they
/// are read, and dropping the stream cancels it.
#[must_use = "dropping the stream cancels the query"]
pub struct QueryStream {
    id: QueryId,
    schema: SchemaRef,
    batches: Batches,
}

async fn read(connection: Arc<Connection>, endpoint: FlightEndpoint) -> Result<Batches> {
    let ticket = endpoint.ticket.unwrap_or_default();
    let direct = match endpoint.location.first() {
        Some(executor) => connection.get_at(&executor.uri, &ticket).await,
        None => None,
    };
    let frames = match direct {
        Some(frames) => frames,
        None => connection.get(&ticket).await?,
    };
    Ok(
        FlightRecordBatchStream::new_from_flight_data(frames.err_into())
            .err_into()
            .boxed(),
    )
}

impl QueryStream {
    pub(crate) async fn start(
        connection: &Arc<Connection>,
        command: &FlightDescriptor,
    ) -> Result<Self> {
        Self::open(connection, connection.flight_info(command).await?).await
    }

    pub(crate) async fn open(connection: &Arc<Connection>, mut info: FlightInfo) -> Result<Self> {
        let connection = Arc::clone(connection);
        let endpoints = stream::iter(std::mem::take(&mut info.endpoint));
        let mut parts = endpoints
            .then(move |endpoint| read(Arc::clone(&connection), endpoint))
            .boxed();
        // Asking for the first is what starts the query.
        let first = parts.try_next().await?;
        Ok(Self {
            id: number(&info.app_metadata)?,
            schema: Arc::new(info.try_decode_schema()?),
            batches: stream::iter(first.map(Ok))
                .chain(parts)
                .try_flatten()
                .boxed(),
        })
    }

    /// For [`Client::progress`](crate::Client::progress) and [`Client::cancel`](crate::Client::cancel).
    pub fn id(&self) -> QueryId {
        self.id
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
