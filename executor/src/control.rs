//! The executor's end of the control stream. Whatever it holds for a scheduler ends with the stream.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use std::time::Duration;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::{FutureExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use volley_net::membership::Candidate;
use volley_net::{MAX_MESSAGE_BYTES, root_cause, status_cause};
use volley_proto::control_client::ControlClient;
use volley_proto::executor_message::Kind as Outgoing;
use volley_proto::report::Outcome;
use volley_proto::scheduler_message::Kind as Incoming;
use volley_proto::{
    AttemptId, ExecutorId, ExecutorMessage, Hello, Launch, Leaving, QueryId, Report,
    SchedulerMessage, StageId, StagePlan, Welcome,
};

use crate::broadcast::BroadcastTables;
use crate::task::{Done, Task, panicked};
use crate::{Error, Executor, fault};

const HEARTBEAT: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// Joins the schedulers in turn, until one refuses this executor or it has drained.
pub async fn work_for(
    schedulers: &[String],
    hello: Hello,
    executor: &Arc<Executor>,
) -> Result<(), Error> {
    let mut pause = FIRST_RETRY;
    let mut last_warning = HashMap::new();
    loop {
        for url in schedulers {
            let Err(status) = work_until_cut_off(url, hello.clone(), executor).await;
            if executor.drain.is_cancelled() {
                return Ok(());
            }
            let cause = status_cause(&status);
            if matches!(
                status.code(),
                Code::FailedPrecondition | Code::PermissionDenied | Code::Unimplemented
            ) {
                let url = url.clone();
                return Err(Error::Refused { url, reason: cause });
            }
            if executor.scheduler.lock().take().is_some() {
                pause = FIRST_RETRY;
                last_warning.clear();
            }
            if last_warning.insert(url, cause.clone()).as_ref() != Some(&cause) {
                tracing::warn!("no connection to the scheduler at {url}: {cause}; retrying");
            }
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_RETRY.min(pause * 2);
    }
}

/// Opens the stream, once each end has shown that it has the cluster secret.
async fn join(
    channel: Channel,
    outgoing: mpsc::UnboundedReceiver<ExecutorMessage>,
    executor: &Executor,
) -> Result<Streaming<SchedulerMessage>, Status> {
    let mut control = ControlClient::new(channel)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let impostor = || Status::permission_denied("it did not prove that it has the cluster secret");
    let refusal = control
        .join(stream::empty())
        .await
        .err()
        .ok_or_else(impostor)?;

    let candidate = Candidate::challenged(&executor.secret, &refusal).ok_or(refusal)?;
    let mut request = Request::new(UnboundedReceiverStream::new(outgoing));
    *request.metadata_mut() = candidate.proof();
    let response = control.join(request).await?;
    match candidate.believes(response.metadata()) {
        true => Ok(response.into_inner()),
        false => Err(impostor()),
    }
}

async fn work_until_cut_off(
    url: &str,
    hello: Hello,
    executor: &Arc<Executor>,
) -> Result<std::convert::Infallible, Status> {
    let endpoint = volley_net::endpoint(url, &executor.tls)
        .map_err(|error| Status::failed_precondition(error.to_string()))?;
    let channel = endpoint.connect().await;
    let channel = channel.map_err(|error| Status::unavailable(root_cause(&error)))?;
    let (sender, outgoing) = mpsc::unbounded_channel();
    // A failed send means a broken stream, which the next read reports.
    let send = |kind| drop(sender.send(ExecutorMessage { kind: Some(kind) }));
    send(Outgoing::Hello(hello));
    let mut incoming = join(channel.clone(), outgoing, executor).await?;

    let mut work = Work {
        executor: Arc::clone(executor),
        id: 0,
        queries: HashMap::new(),
        tasks: JoinSet::new(),
    };
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut drain = std::pin::pin!(executor.drain.cancelled().fuse());
    loop {
        tokio::select! {
            message = incoming.message() => match message?.and_then(|message| message.kind) {
                Some(Incoming::Welcome(Welcome { id, allowed })) => {
                    executor.locations.confine(allowed);
                    tracing::info!("joined the scheduler at {url} as executor {id}");
                    work.id = id;
                    *executor.scheduler.lock() = Some(channel.clone());
                }
                Some(Incoming::Launch(launch)) => work.launch(launch),
                Some(Incoming::Discard(id)) => work.discard(id),
                Some(Incoming::Release(query)) => work.release(query),
                Some(Incoming::Idle(query)) => work.idle(query),
                Some(Incoming::Gone(peer)) => executor.peers.forget(&peer),
                None => return Err(Status::unavailable("it ended the stream")),
            },
            // A cancelled task has been forgotten by the scheduler too.
            Some(joined) = work.tasks.join_next() => {
                if let Some(report) = joined.ok().flatten().and_then(|(id, done)| work.finish(id, done)) {
                    send(Outgoing::Report(report));
                }
            }
            () = &mut drain => send(Outgoing::Leaving(Leaving {})),
            _ = heartbeat.tick() => {
                send(Outgoing::Heartbeat(executor.usage()));
                for query in std::mem::take(&mut *executor.results_in_use.lock()) {
                    send(Outgoing::InUse(query));
                }
            }
        }
    }
}

/// The tasks of one scheduler. Only the control loop touches it, so a release cannot race a commit.
struct Work {
    executor: Arc<Executor>,
    id: ExecutorId,
    queries: HashMap<QueryId, QueryWork>,
    tasks: JoinSet<Option<(AttemptId, Result<Done>)>>,
}

#[derive(Default)]
struct QueryWork {
    plans: HashMap<StageId, Arc<StagePlan>>,
    /// Dropping a guard stops its task, and one that has paused for its reader.
    attempts: HashMap<AttemptId, DropGuard>,
    /// Of the latest divided stage only, so that tables do not pile up.
    tables: Option<(TableInputs, Arc<BroadcastTables>)>,
}

/// A stage and its generation.
#[derive(PartialEq)]
struct TableInputs(StageId, u32);

impl QueryWork {
    fn tables_of(&mut self, inputs: TableInputs) -> Arc<BroadcastTables> {
        self.tables.take_if(|(built_from, _)| *built_from != inputs);
        Arc::clone(
            &self
                .tables
                .get_or_insert_with(|| (inputs, Arc::default()))
                .1,
        )
    }
}

impl Work {
    fn launch(
        &mut self,
        Launch {
            id,
            plan,
            inputs,
            generation,
        }: Launch,
    ) {
        let id = id.unwrap_or_default();
        if self.executor.memory.is_tight() {
            for (&query, work) in &mut self.queries {
                work.tables
                    .take_if(|(TableInputs(stage, _), _)| (query, *stage) != (id.query, id.stage));
            }
        }
        let query = self.queries.entry(id.query).or_default();
        query.plans.extend(plan.map(|plan| (id.stage, plan.into())));
        let cancelled = CancellationToken::new();
        query.attempts.insert(id, cancelled.clone().drop_guard());
        let task = query.plans.get(&id.stage).cloned().map(|stage| Task {
            tables: stage
                .wide
                .then(|| query.tables_of(TableInputs(id.stage, generation))),
            stage,
            inputs,
            this_executor: self.id,
            executor: Arc::clone(&self.executor),
            cancelled: cancelled.clone(),
        });
        let run = async move {
            let task = task.ok_or_else(|| internal_datafusion_err!("a task came with no plan"))?;
            AssertUnwindSafe(task.run())
                .catch_unwind()
                .await
                .map_err(panicked)?
        };
        let run = cancelled.run_until_cancelled_owned(run.map(move |done| (id, done)));
        self.tasks.spawn_on(run, &self.executor.compute);
    }

    /// Commits the attempt's output, unless the attempt was discarded meanwhile.
    fn finish(&mut self, id: AttemptId, done: Result<Done>) -> Option<Report> {
        let query = self.queries.get_mut(&id.query)?;
        query.attempts.get(&id)?;
        let outcome = match done {
            Ok((report, rows)) => {
                if let Some(rows) = rows {
                    self.executor.store.commit(id, rows);
                }
                Outcome::Output(report)
            }
            Err(error) => {
                // A table keeps the error that its build ended with.
                query.tables = None;
                query.attempts.remove(&id);
                fault::outcome(&error)
            }
        };
        Some(Report {
            id: Some(id),
            outcome: Some(outcome),
        })
    }

    fn discard(&mut self, id: AttemptId) {
        if let Some(query) = self.queries.get_mut(&id.query) {
            query.attempts.remove(&id);
        }
        self.executor.store.discard(&id);
    }

    fn idle(&mut self, query: QueryId) {
        self.queries
            .entry(query)
            .and_modify(|work| work.tables = None);
    }

    fn release(&mut self, released: QueryId) {
        let query = self.queries.remove(&released);
        let outputs = self.executor.store.release(|query| query == released);
        // Freeing gigabytes takes long enough to delay the next launch.
        tokio::task::spawn_blocking(move || drop((query, outputs)));
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.executor.store.release(|_| true);
    }
}
