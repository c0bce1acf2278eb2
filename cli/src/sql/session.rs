//! Sends statements to a scheduler and prints their results.

use std::io;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use volley_client::Client;

use super::output::{Format, Printer};
use super::statements;

pub struct Session {
    client: Client,
    format: Format,
}

impl Session {
    pub async fn open(url: &str, format: Format) -> Result<Self> {
        let client = Client::connect(url).await?;
        Ok(Self { client, format })
    }

    /// Runs the statements of `script` in order, up to the first that fails.
    pub async fn run_script(&self, script: &str) -> Result<()> {
        let statements = statements::split(script);
        let count = statements.len();
        for (number, statement) in (1..).zip(statements) {
            let outcome = self.run(statement).await;
            match count {
                1 => outcome?,
                _ => outcome.with_context(|| format!("statement {number} of {count}"))?,
            };
        }
        Ok(())
    }

    /// Prints one statement's result and returns its row count, unless it has no columns.
    /// Dropping the future cancels the statement.
    pub async fn run(&self, statement: &str) -> Result<Option<usize>> {
        let mut batches = self.client.query(statement).await?;
        if batches.schema().fields().is_empty() {
            batches.collect_batches().await?;
            return Ok(None);
        }
        let mut printer = Printer::new(self.format, batches.schema(), io::stdout());
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            printer.print(&batch)?;
            // When batches arrive faster than they print, nothing else lets Ctrl-C be noticed.
            tokio::task::yield_now().await;
        }
        printer.finish()?;
        Ok(Some(rows))
    }

    pub async fn close(self) {
        // The statements' outcome stands, whether or not the server hears the goodbye.
        if let Err(error) = self.client.close().await {
            tracing::debug!("cannot close the session: {error}");
        }
    }
}
