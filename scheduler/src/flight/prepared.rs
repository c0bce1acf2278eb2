//! A prepared statement's handle. It holds the SQL and the bound values themselves, sealed for their
//! owner, so a scheduler keeps nothing that a client could leak, and any scheduler takes it.

use std::sync::Arc;

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use futures::{Stream, TryStreamExt};
use prost::Message;
use tonic::Status;
use volley_net::{Purpose, Secret};
use volley_operators::ipc;

use super::MAX_REQUEST_BYTES;
use crate::access::User;
use crate::status::invalid;

#[derive(Clone, PartialEq, Message)]
pub struct Handle {
    #[prost(string, tag = 1)]
    pub sql: String,
    /// An Arrow IPC stream, or nothing.
    #[prost(bytes = "vec", tag = 2)]
    parameters: Vec<u8>,
    #[prost(string, tag = 3)]
    owner: String,
}

impl Handle {
    pub fn seal(
        secret: &Secret,
        owner: &User,
        sql: String,
        values: &[RecordBatch],
    ) -> Result<Bytes, Status> {
        let parameters = match values.first() {
            Some(first) => ipc::encode(&first.schema(), values).map_err(invalid)?,
            None => Vec::new(),
        };
        let owner = owner.name.clone();
        Ok(secret
            .seal(
                Purpose::Prepared,
                &Self {
                    sql,
                    parameters,
                    owner,
                },
            )
            .into())
    }

    pub fn open(secret: &Secret, user: &User, sealed: &[u8]) -> Result<Self, Status> {
        let handle = secret.open::<Self>(Purpose::Prepared, sealed);
        let own = handle.filter(|handle| handle.owner == user.name);
        own.ok_or_else(|| Status::permission_denied("you have prepared no such statement"))
    }

    pub fn parameters(&self) -> Result<Vec<RecordBatch>, Status> {
        match self.parameters.is_empty() {
            true => Ok(Vec::new()),
            false => ipc::decode(&self.parameters).map_err(invalid),
        }
    }
}

/// The values that a client uploads.
pub async fn receive(
    upload: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
) -> Result<Vec<RecordBatch>, Status> {
    let mut received = 0;
    // A first frame may carry the command alone.
    let frames = upload.try_filter(|frame| std::future::ready(!frame.data_header.is_empty()));
    let frames = frames.and_then(move |frame| {
        received += frame.encoded_len();
        std::future::ready(match received <= MAX_REQUEST_BYTES / 2 {
            true => Ok(frame),
            false => Err(invalid("the parameters are larger than 32 MiB")),
        })
    });
    let mut batches =
        FlightRecordBatchStream::new_from_flight_data(frames.map_err(FlightError::from));
    let values: Vec<_> = (&mut batches).try_collect().await?;
    Ok(match batches.schema() {
        // No rows of parameters are not the same as no parameters.
        Some(schema) if values.is_empty() => vec![RecordBatch::new_empty(Arc::clone(schema))],
        _ => values,
    })
}

/// Whether `values` bind nothing. JDBC says so with a batch that has no columns.
pub fn are_absent(values: &[RecordBatch]) -> bool {
    values.iter().all(|batch| batch.num_columns() == 0)
}
