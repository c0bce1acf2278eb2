//! A planned statement's run: admission, its stages, and the ways in which it is cut short.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;
use volley_operators::cause;
use volley_planner::{Query, explain};

use crate::Scheduler;
use crate::cluster::Job;
use crate::machine::{Ending, Failure};
use crate::results::{self, Outlet};
use crate::statement::{Answer, Purpose, explain_schema};

/// How often a query starts over by itself, when a loss has spoiled it before its first row.
const MAX_RESTARTS: usize = 3;

/// Why a statement was ended on purpose.
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("the query was cancelled by KILL QUERY")]
    Killed,
    #[error("the statement took longer than its volley.statement_timeout of {0:?}")]
    TimedOut(Duration),
    #[error("the query was cancelled, because its client read nothing for {0:?}")]
    Abandoned(Duration),
    #[error("the client has gone")]
    Dropped,
}

impl From<Stopped> for DataFusionError {
    fn from(stopped: Stopped) -> Self {
        Self::External(Box::new(stopped))
    }
}

/// When a statement began, and how long it may take.
#[derive(Clone, Copy)]
pub struct Deadline(Instant, Option<Duration>);

impl Deadline {
    pub fn after(timeout: Option<Duration>) -> Self {
        Self(Instant::now(), timeout)
    }

    pub async fn bound<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Self(started, Some(timeout)) = self else {
            return work.await;
        };
        let outcome = tokio::time::timeout(timeout.saturating_sub(started.elapsed()), work).await;
        outcome.map_err(|_| Stopped::TimedOut(timeout))?
    }
}

impl Scheduler {
    /// Computes the answer's rows, as fast as `outlet` takes them.
    pub(crate) async fn run(&self, answer: Answer, outlet: &mut Outlet) -> Result<()> {
        match answer {
            Answer::Done => Ok(()),
            Answer::Rows(rows) => outlet.send_batches(vec![rows]).await,
            Answer::Local(plan, context, deadline) => {
                let mut batches = execute_stream(plan, context)?;
                deadline
                    .bound(async {
                        while let Some(batch) = batches.try_next().await? {
                            outlet.send_batches(vec![batch]).await?;
                        }
                        Ok(())
                    })
                    .await
            }
            Answer::OnCluster {
                sql,
                query,
                purpose,
                deadline,
            } => {
                let _place = self.admission.enter()?;
                let mut job = self.cluster.begin(&sql);
                let outcome = tokio::select! {
                    outcome = deadline.bound(self.run_job(&job, &query, purpose, outlet)) => outcome,
                    () = job.killed() => Err(Stopped::Killed.into()),
                };
                job.ending = match &outcome {
                    Ok(()) => outlet.finished(),
                    Err(error) => match cause(error) {
                        Some(Stopped::Killed | Stopped::Abandoned(_) | Stopped::Dropped) => {
                            Ending::Cancelled
                        }
                        _ => Ending::Failed(crate::flight::status(error).message().to_owned()),
                    },
                };
                outcome
            }
        }
    }

    async fn run_job(
        &self,
        job: &Job,
        query: &Query,
        purpose: Purpose,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let mut turn = self.admission.turn().await;
        job.admit();
        let mut restarts = 0;
        loop {
            let outcome = self
                .run_stages(job, query, purpose, &mut turn, outlet)
                .await;
            let is_spoiled = outcome.as_ref().err().and_then(cause) == Some(&Failure::Spoiled);
            if !is_spoiled || outlet.has_rows() || restarts == MAX_RESTARTS {
                return outcome;
            }
            restarts += 1;
            job.close();
        }
    }

    async fn run_stages(
        &self,
        job: &Job,
        query: &Query,
        purpose: Purpose,
        turn: &mut Option<SemaphorePermit<'_>>,
        outlet: &mut Outlet,
    ) -> Result<()> {
        match purpose {
            Purpose::Rows => {
                let last = query.run_to_result(job).await?;
                results::relay(job, last, &self.cluster.peers, outlet, || *turn = None).await
            }
            Purpose::Explain { analyze } => {
                let stages = explain(query, job, analyze).await?;
                let (names, plans): (Vec<_>, Vec<_>) = stages.into_iter().unzip();
                let columns = [names, plans].map(|texts| Arc::new(StringArray::from(texts)) as _);
                let rows = RecordBatch::try_new(explain_schema(), columns.into())?;
                *turn = None;
                outlet.send_batches(vec![rows]).await
            }
        }
    }
}
