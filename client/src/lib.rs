//! The Rust client for Volley. It speaks Arrow Flight SQL and returns Arrow record batches.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use volley_client::Client;
//!
//! # async fn example() -> volley_client::Result<()> {
//! let client = Client::connect("grpc://127.0.0.1:7450").await?;
//! client.execute("SET volley.shuffle_partitions = 8").await?;
//!
//! let mut batches = client.query("SELECT * FROM 'data/*.parquet'").await?;
//! while let Some(batch) = batches.try_next().await? {
//!     println!("{} rows", batch.num_rows());
//! }
//! client.close().await
//! # }
//! ```

mod client;
mod error;
mod prepared;
mod stream;

/// The Arrow version of this crate's batches and schemas.
pub use arrow;

pub use client::Client;
pub use error::{Error, Result};
pub use prepared::Prepared;
pub use stream::QueryStream;

/// The generated client is generic over its transport; this crate uses one.
type FlightSql = arrow_flight::sql::client::FlightSqlServiceClient<tonic::transport::Channel>;
