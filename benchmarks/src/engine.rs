//! The two engines that this crate runs queries on.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use datafusion::DATAFUSION_VERSION;
use datafusion::prelude::SessionContext;
use volley_client::Client;

pub enum Engine<'a> {
    Volley(&'a Client),
    /// Stock DataFusion in this process.
    DataFusion(&'a SessionContext),
}

impl Engine<'_> {
    pub fn name(&self) -> String {
        match self {
            Self::Volley(_) => "Volley".to_owned(),
            Self::DataFusion(_) => format!("DataFusion {DATAFUSION_VERSION}"),
        }
    }

    pub async fn execute_all(&self, statements: &[String]) -> Result<()> {
        for statement in statements {
            self.execute(statement)
                .await
                .with_context(|| format!("{} refused `{statement}`", self.name()))?;
        }
        Ok(())
    }

    /// Returns once the last batch has arrived.
    pub async fn query(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        Ok(match self {
            Self::Volley(client) => client.query(sql).await?.collect_batches().await?,
            Self::DataFusion(session) => session.sql(sql).await?.collect().await?,
        })
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        match self {
            Self::Volley(client) => {
                client.execute(sql).await?;
            }
            Self::DataFusion(_) => {
                self.query(sql).await?;
            }
        }
        Ok(())
    }
}
