//! How many queries the cluster takes at once. The others wait in order of arrival.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::machine::Failure;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub running_queries: u32,
    pub queued_queries: u32,
    /// How long a client may leave its result unread.
    pub idle_reader: Duration,
    /// How long a result that is kept outlasts the latest request for it.
    pub result_lifetime: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            running_queries: 64,
            queued_queries: 1000,
            idle_reader: Duration::from_secs(3600),
            result_lifetime: Duration::from_secs(900),
        }
    }
}

pub struct Admission {
    pub limits: Limits,
    places: Arc<Semaphore>,
    turns: Semaphore,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        let running = limits.running_queries as usize;
        Self {
            limits,
            places: Arc::new(Semaphore::new(running + limits.queued_queries as usize)),
            turns: Semaphore::new(running),
        }
    }

    /// A place that the query keeps until it ends.
    pub fn enter(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let Limits {
            running_queries,
            queued_queries,
            ..
        } = self.limits;
        Arc::clone(&self.places).try_acquire_owned().map_err(|_| {
            Failure::Cluster(format!(
                "the queue is full: the scheduler takes {running_queries} running queries and \
                 {queued_queries} more; try again later"
            ))
        })
    }

    /// A turn to run. It is given up at the first row, so that slow readers hold nobody up.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }
}
