//! Sends statements to a scheduler and prints their results.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use volley_client::{Client, QueryStream};

use super::excerpt::placed;
use super::output::{Format, Printer};
use super::progress::Progress;
use super::statements;

pub struct Session {
    pub client: Client,
    pub format: Format,
}

impl Session {
    /// Runs the statements of `script` in order, up to the first that fails.
    pub async fn run_script(&self, script: &str) -> Result<()> {
        let statements = statements::split(script);
        let count = statements.len();
        for (number, statement) in (1..).zip(statements) {
            let outcome = self.run(statement).await;
            let outcome = match count {
                1 => outcome,
                _ => outcome.with_context(|| format!("statement {number} of {count}")),
            };
            outcome.map_err(|error| placed(error, script, statement))?;
        }
        Ok(())
    }

    /// Prints one statement's result and returns its row count, unless it has no columns.
    /// Dropping the future cancels the statement.
    pub async fn run(&self, statement: &str) -> Result<Option<usize>> {
        let progress = Progress::start();
        let batches = self.client.query(statement).await?;
        if batches.schema().fields().is_empty() {
            batches.collect_batches().await?;
            return Ok(None);
        }
        tokio::select! {
            never = progress.follow(&self.client, batches.id()) => match never {},
            rows = self.print(batches, progress.clone()) => rows.map(Some),
        }
    }

    async fn print(&self, mut batches: QueryStream, output: Progress) -> Result<usize> {
        let mut printer = Printer::new(self.format, batches.schema(), output);
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            printer.print(&batch)?;
            // When batches arrive faster than they print, nothing else lets Ctrl-C be noticed.
            tokio::task::yield_now().await;
        }
        printer.finish()?;
        Ok(rows)
    }

    pub async fn close(self) {
        // The statements' outcome stands, whether or not the server hears the goodbye.
        if let Err(error) = self.client.close().await {
            tracing::debug!("cannot close the session: {error}");
        }
    }
}
