//! What waits for its client: statements that are planned and not yet asked for, and results that
//! are kept on the executors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tonic::Status;
use volley_proto::QueryId;

use crate::access::User;
use crate::execution::{Admitted, Partition, Sink};
use crate::job::Job;
use crate::statement::Statement;
use crate::status::{panicked, status};
use crate::{Limits, Scheduler};

const MAX_PLANNED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_PLANNED: usize = 10_000;
/// Drivers never say that they are done with one, so beyond this the stalest goes.
const MAX_KEPT_BY_USER: usize = 256;

type Outcome = Result<Arc<[Partition]>, Status>;

/// A query that runs to its end whether or not anyone reads. Dropping it cancels it.
pub struct Kept {
    pub job: Arc<Job>,
    outcome: Shared<BoxFuture<'static, Outcome>>,
    running: AbortHandle,
}

impl Kept {
    pub fn start(scheduler: Arc<Scheduler>, query: Admitted) -> Arc<Self> {
        let job = Arc::clone(&query.job);
        let running = tokio::spawn(async move {
            let (text, mut partitions) = (Arc::clone(&query.job.text), Vec::new());
            let outcome = scheduler
                .run_query(query, Sink::Kept(&mut partitions))
                .await;
            outcome.map_err(|error| status(&error, &text))?;
            Ok(partitions.into())
        });
        Arc::new(Self {
            job,
            running: running.abort_handle(),
            outcome: running
                .map(|it| it.map_err(panicked).flatten())
                .boxed()
                .shared(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.running.is_finished()
    }

    /// Waits for the query's end.
    pub async fn outcome(&self) -> Outcome {
        self.outcome.clone().await
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.running.abort();
    }
}

pub enum Item {
    Planned(Statement),
    Kept(Arc<Kept>),
}

impl Item {
    fn owner(&self) -> &str {
        match self {
            Self::Planned(statement) => &statement.owner,
            Self::Kept(kept) => &kept.job.owner,
        }
    }

    /// Whether it runs or is being read.
    fn is_busy(&self) -> bool {
        matches!(self, Self::Kept(kept) if !kept.has_ended() || Arc::strong_count(kept) > 1)
    }
}

pub struct Held {
    /// Each with when it was last of use.
    items: Mutex<HashMap<QueryId, (Item, Instant)>>,
    planned_lifetime: Duration,
    pub kept_lifetime: Duration,
}

impl Held {
    pub fn new(limits: Limits) -> Self {
        Self {
            items: Mutex::default(),
            planned_lifetime: MAX_PLANNED_LIFETIME.min(limits.idle_reader),
            kept_lifetime: limits.result_lifetime,
        }
    }

    pub fn plan(&self, statement: Statement) -> Result<(), Status> {
        let mut items = self.items.lock();
        if items.len() >= MAX_PLANNED {
            let message = format!("{MAX_PLANNED} planned queries are waiting to be fetched");
            return Err(Status::unavailable(message));
        }
        items.insert(statement.id, (Item::Planned(statement), Instant::now()));
        Ok(())
    }

    pub fn keep(&self, kept: Arc<Kept>) {
        let mut items = self.items.lock();
        let owners = items.iter().filter(|(_, (item, _))| {
            matches!(item, Item::Kept(_)) && item.owner() == kept.job.owner && !item.is_busy()
        });
        let stalest = owners.clone().min_by_key(|(_, (_, used))| used);
        if let Some((&id, _)) = stalest.filter(|_| owners.count() >= MAX_KEPT_BY_USER) {
            items.remove(&id);
        }
        items.insert(kept.job.id, (Item::Kept(kept), Instant::now()));
    }

    /// A planned statement leaves; a kept result stays, and its time starts anew.
    pub fn redeem(&self, user: &User, id: QueryId) -> Result<Item, Status> {
        let kept = self.kept(user, id).map(Item::Kept);
        kept.or_else(|unknown| self.remove(user, id).ok_or(unknown))
    }

    pub fn kept(&self, user: &User, id: QueryId) -> Result<Arc<Kept>, Status> {
        match self.items.lock().get_mut(&id) {
            Some((Item::Kept(kept), used)) if kept.job.owner == user.name => {
                *used = Instant::now();
                Ok(Arc::clone(kept))
            }
            _ => Err(Status::not_found(format!(
                "you have no result of query {id}; a ticket is good once, within {:?}, and a \
                 result that is kept lasts {:?}",
                self.planned_lifetime, self.kept_lifetime
            ))),
        }
    }

    pub fn remove(&self, user: &User, id: QueryId) -> Option<Item> {
        let mut items = self.items.lock();
        items
            .get(&id)
            .filter(|(item, _)| item.owner() == user.name)?;
        items.remove(&id).map(|(item, _)| item)
    }

    pub fn expire(&self) {
        self.items.lock().retain(|_, (item, used)| {
            if item.is_busy() {
                *used = Instant::now();
            }
            match item {
                Item::Planned(_) => used.elapsed() < self.planned_lifetime,
                Item::Kept(_) => used.elapsed() < self.kept_lifetime,
            }
        });
    }
}
