//! Submits a query, and fetches its result over another connection: `submit grpc://127.0.0.1:7450`.

use volley_client::Client;
use volley_client::arrow::util::pretty::print_batches;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give a scheduler's URL")?;
    let sql = "SELECT count(DISTINCT value % 1000) AS kinds FROM range(1000000)";
    let id = Client::connect(&url).await?.submit(sql).await?.id();

    let mut query = Client::connect(&url).await?.attach(id).await?;
    while let Some(done) = query.next_progress().await? {
        eprintln!("query {id}: {:.0}%", done * 100.0);
    }
    print_batches(&query.rows().await?.collect_batches().await?)?;
    // Frees the result, which would otherwise wait for a while.
    Ok(query.cancel().await?)
}
