//! Streams a query's rows, with parameters: `query grpc://127.0.0.1:7450`.

use futures::TryStreamExt;
use volley_client::arrow::util::pretty::print_batches;
use volley_client::{Client, Parameters};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give a scheduler's URL")?;
    let client = Client::connect(&url).await?;

    let above = client
        .prepare("SELECT $1 AS label, sum(value) AS total FROM range(10) WHERE value > $2")
        .await?;
    let mut batches = above
        .query(Parameters::new().with("above six").with(6))
        .await?;
    while let Some(batch) = batches.try_next().await? {
        print_batches(&[batch])?;
    }
    Ok(client.close().await?)
}
