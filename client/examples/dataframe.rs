//! Runs a DataFusion `DataFrame` on the cluster: `dataframe grpc://127.0.0.1:7450`.

use volley_client::Client;
use volley_client::datafusion::functions_aggregate::expr_fn::sum;
use volley_client::datafusion::prelude::{col, lit};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give a scheduler's URL")?;
    let client = Client::connect(&url).await?;

    let numbers = client.sql("SELECT value AS n FROM range(100)").await?;
    numbers
        .filter(col("n").gt_eq(lit(90)))?
        .aggregate(
            vec![(col("n") % lit(2)).alias("odd")],
            vec![sum(col("n")).alias("total")],
        )?
        .sort_by(vec![col("odd")])?
        .show()
        .await?;
    Ok(())
}
