//! A prepared statement's handle. It holds the SQL and the bound values themselves, so the
//! scheduler keeps nothing that a client could leak, and a handle outlives a restart.

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use futures::{Stream, TryStreamExt};
use prost::Message;
use tonic::Status;
use volley_operators::ipc;

use super::{MAX_REQUEST_BYTES, invalid};

#[derive(Clone, PartialEq, Message)]
pub struct Handle {
    #[prost(string, tag = 1)]
    pub sql: String,
    /// An Arrow IPC stream, or nothing.
    #[prost(bytes = "vec", tag = 2)]
    parameters: Vec<u8>,
}

impl Handle {
    pub fn unbound(sql: String) -> Self {
        Self {
            sql,
            parameters: Vec::new(),
        }
    }

    pub fn open(bytes: Bytes) -> Result<Self, Status> {
        Self::decode(bytes).map_err(|_| invalid("not the handle of a prepared statement"))
    }

    /// Replaces the values with those that the client uploads.
    pub async fn bind(
        mut self,
        upload: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
    ) -> Result<Self, Status> {
        let mut received = 0;
        // A first frame may carry the command alone.
        let frames = upload.try_filter(|frame| std::future::ready(!frame.data_header.is_empty()));
        let frames = frames.and_then(move |frame| {
            received += frame.data_body.len();
            std::future::ready(match received <= MAX_REQUEST_BYTES / 2 {
                true => Ok(frame),
                false => Err(invalid("the parameters are larger than 32 MiB")),
            })
        });
        let batches =
            FlightRecordBatchStream::new_from_flight_data(frames.map_err(FlightError::from));
        let batches: Vec<RecordBatch> = batches.try_collect().await?;
        self.parameters = match batches.first() {
            Some(first) => ipc::encode(&first.schema(), &batches).map_err(invalid)?,
            None => Vec::new(),
        };
        Ok(self)
    }

    pub fn parameters(&self) -> Result<Vec<RecordBatch>, Status> {
        match self.parameters.is_empty() {
            true => Ok(Vec::new()),
            false => ipc::decode(&self.parameters).map_err(invalid),
        }
    }
}
