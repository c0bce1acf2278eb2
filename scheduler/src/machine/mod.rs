//! The scheduler's core: a pure state machine. [`Machine::step`] is its only way in, and time is
//! an event like any other.
//!
//! Recovery is one rule: run any task whose output is needed and missing.

mod dispatch;
mod job;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use volley_planner::Stage;
use volley_proto::report::Outcome;
use volley_proto::scheduler_message::Kind as Message;
use volley_proto::{
    AttemptId, ExecutorId, Hello, InputLost, Location, Output, QueryId, Report, StageId, Usage,
};

use self::job::{Job, TaskState};

/// The time between two [`Event::Tick`]s.
pub const TICK: Duration = Duration::from_millis(500);
/// An executor sends a heartbeat every second.
const SILENT_TICKS: u32 = 16;
/// How long a query waits for a first executor, and for one after it has lost the last.
const UNSTARTED_TICKS: u32 = 6;
const STRANDED_TICKS: u32 = 60;
/// A task that kills its executor must not go on to kill them all.
const MAX_FAILURES: u32 = 4;

#[derive(Debug)]
pub enum Event {
    Joined(ExecutorId, Hello),
    Heartbeat(ExecutorId, Usage),
    Reported(ExecutorId, Report),
    Lost(ExecutorId, String),
    /// Run all of a stage, and answer with [`Command::Finished`].
    Run(QueryId, Stage),
    /// The query's last stage. It runs only a little ahead of [`Event::Read`].
    Stream(QueryId, Stage),
    /// The client has the last stage's rows up to this task. Answered with [`Command::Readable`].
    Read(QueryId, u32),
    /// The rows of the last [`Command::Readable`] could not be fetched.
    Unreadable(QueryId, Location, String),
    /// The query has ended, however: stop it and free what it holds.
    Close(QueryId),
    Tick,
}

#[derive(Debug)]
pub enum Command {
    Send(ExecutorId, Message),
    Disconnect(ExecutorId, String),
    Finished(QueryId, StageId, Vec<Output>),
    Readable(QueryId, Rows),
    Failed(QueryId, Failure),
    /// For the history: a launched attempt is over.
    Ended(AttemptId, Ending),
}

#[derive(Debug, Clone)]
pub enum Rows {
    Inline(Bytes),
    Stored(Location),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Finished { rows: u64, bytes: u64 },
    Failed(String),
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Failure {
    /// It would fail again.
    #[error("{0}")]
    Query(String),
    /// It may succeed later.
    #[error("{0}")]
    Cluster(String),
}

#[derive(Debug)]
pub struct Executor {
    pub hello: Hello,
    pub usage: Usage,
    /// Running tasks that use all cores, and those that use one.
    pub wide_tasks: u32,
    pub narrow_tasks: u32,
    silent_ticks: u32,
}

impl Executor {
    fn tasks(&mut self, wide: bool) -> &mut u32 {
        match wide {
            true => &mut self.wide_tasks,
            false => &mut self.narrow_tasks,
        }
    }
}

#[derive(Debug, Default)]
pub struct Machine {
    executors: BTreeMap<ExecutorId, Executor>,
    jobs: BTreeMap<QueryId, Job>,
    commands: Vec<Command>,
}

impl Machine {
    pub fn executors(&self) -> &BTreeMap<ExecutorId, Executor> {
        &self.executors
    }

    pub fn step(&mut self, event: Event) -> Vec<Command> {
        match event {
            Event::Joined(id, hello) => {
                let executor = Executor {
                    hello,
                    usage: Usage::default(),
                    wide_tasks: 0,
                    narrow_tasks: 0,
                    silent_ticks: 0,
                };
                self.executors.insert(id, executor);
                self.commands.push(Command::Send(id, Message::Welcome(id)));
            }
            Event::Heartbeat(id, usage) => {
                if let Some(executor) = self.executors.get_mut(&id) {
                    executor.usage = usage;
                    executor.silent_ticks = 0;
                }
            }
            Event::Reported(executor, report) => self.take_report(executor, report),
            Event::Lost(id, cause) => self.lose(id, &cause),
            Event::Run(query, stage) => self.jobs.entry(query).or_default().add(stage, false),
            Event::Stream(query, stage) => self.jobs.entry(query).or_default().add(stage, true),
            Event::Read(query, task) => self.read(query, task),
            Event::Unreadable(query, location, cause) => {
                let id = location.id.unwrap_or_default();
                if let Some(job) = self.jobs.get_mut(&query) {
                    job.reading_requested = true;
                }
                let lost = InputLost {
                    stage: id.stage,
                    executor: location.executor,
                    cause,
                };
                self.lose_input(id, &lost);
            }
            Event::Close(query) => {
                self.stop(query);
                self.jobs.remove(&query);
            }
            Event::Tick => self.tick(),
        }
        self.dispatch();
        for (&query, job) in &mut self.jobs {
            job.answer(query, &mut self.commands);
        }
        std::mem::take(&mut self.commands)
    }

    fn take_report(&mut self, executor: ExecutorId, Report { id, outcome }: Report) {
        let (Some(id), Some(outcome)) = (id, outcome) else {
            return;
        };
        // Any other report is late or repeated, and its output has been discarded.
        let running = TaskState::Running {
            executor,
            attempt: id.attempt,
        };
        if self.task_state(id) != Some(&running) {
            return;
        }
        match outcome {
            Outcome::Output(output) => self.commit(id, executor, output),
            Outcome::QueryError(message) => {
                self.reset(id, Ending::Failed(message.clone()));
                self.fail(id.query, Failure::Query(message));
            }
            Outcome::ExecutorError(cause) => {
                self.reset(id, Ending::Failed(cause.clone()));
                self.count_failure(id, Some(executor), &cause);
            }
            Outcome::InputLost(lost) => {
                let cause = format!("an input was lost: {}", lost.cause);
                self.reset(id, Ending::Failed(cause));
                self.lose_input(id, &lost);
            }
        }
    }

    fn task_state(&self, id: AttemptId) -> Option<&TaskState> {
        let stage = self.jobs.get(&id.query)?.stages.get(&id.stage)?;
        Some(&stage.tasks.get(id.task as usize)?.state)
    }

    fn commit(&mut self, id: AttemptId, executor: ExecutorId, output: Output) {
        let Some(holder) = self.executors.get(&executor) else {
            return;
        };
        let ending = Ending::Finished {
            rows: output.rows,
            bytes: output.bucket_bytes.iter().sum(),
        };
        let location = Location {
            id: Some(id),
            executor,
            url: holder.hello.url.clone(),
            buckets: output.bucket_bytes.len() as u32,
        };
        let output = Box::new(output);
        self.change(id, TaskState::Done { location, output }, ending);
    }

    /// Makes the task missing again, and has its executor drop whatever it has of it.
    fn reset(&mut self, id: AttemptId, ending: Ending) {
        if let Some((executor, attempt)) = self.change(id, TaskState::Missing, ending) {
            self.send(executor, Message::Discard(AttemptId { attempt, ..id }));
        }
    }

    /// Every task leaves `Running` and `Done` here. Returns the executor and attempt that it had.
    fn change(
        &mut self,
        id: AttemptId,
        state: TaskState,
        ending: Ending,
    ) -> Option<(ExecutorId, u32)> {
        let stage = self.jobs.get_mut(&id.query)?.stages.get_mut(&id.stage)?;
        let before = stage.set(id.task, state);
        if let TaskState::Running { executor, attempt } = before {
            if let Some(executor) = self.executors.get_mut(&executor) {
                *executor.tasks(stage.stage.plan.wide) -= 1;
            }
            let id = AttemptId { attempt, ..id };
            self.commands.push(Command::Ended(id, ending));
        }
        before.holder()
    }

    fn send(&mut self, executor: ExecutorId, message: Message) {
        if self.executors.contains_key(&executor) {
            self.commands.push(Command::Send(executor, message));
        }
    }

    /// The tasks of `query` for which `chosen` holds.
    fn tasks(
        &self,
        query: QueryId,
        chosen: impl Fn(StageId, &TaskState) -> bool,
    ) -> Vec<AttemptId> {
        let stages = self
            .jobs
            .get(&query)
            .into_iter()
            .flat_map(|job| &job.stages);
        let mut ids = Vec::new();
        for (&stage, run) in stages {
            let tasks = (0..).zip(&run.tasks);
            let tasks = tasks.filter(|(_, task)| chosen(stage, &task.state));
            ids.extend(tasks.map(|(task, _)| AttemptId {
                query,
                stage,
                task,
                attempt: 0,
            }));
        }
        ids
    }

    fn lose(&mut self, executor: ExecutorId, cause: &str) {
        if self.executors.remove(&executor).is_none() {
            return;
        }
        let disconnect = Command::Disconnect(executor, cause.to_owned());
        self.commands.push(disconnect);
        let cause = format!("executor {executor} was lost: {cause}");
        for query in Vec::from_iter(self.jobs.keys().copied()) {
            for id in self.tasks(query, |_, state| state.depends_on(executor)) {
                let was_running = self.task_state(id).is_some_and(TaskState::is_running);
                self.reset(id, Ending::Failed(cause.clone()));
                if was_running {
                    self.count_failure(id, None, &cause);
                }
            }
        }
    }

    /// `reader` could not fetch from an executor. If that one is gone, its loss has been dealt with.
    fn lose_input(&mut self, reader: AttemptId, lost: &InputLost) {
        let Some(holder) = self.executors.get(&lost.executor) else {
            return;
        };
        let cause = format!("cannot fetch from {}: {}", holder.hello.url, lost.cause);
        let held = |stage, state: &TaskState| {
            stage == lost.stage && !state.is_running() && state.depends_on(lost.executor)
        };
        let outputs = self.tasks(reader.query, held);
        // Several readers may report one loss.
        if outputs.is_empty() {
            return;
        }
        for id in outputs {
            self.reset(id, Ending::Cancelled);
            if let Some(task) = self.jobs.get_mut(&id.query).and_then(|job| job.task(id)) {
                task.avoid = Some(lost.executor);
            }
        }
        self.count_failure(reader, None, &cause);
    }

    fn count_failure(&mut self, id: AttemptId, blamed: Option<ExecutorId>, cause: &str) {
        let Some(task) = self.jobs.get_mut(&id.query).and_then(|job| job.task(id)) else {
            return;
        };
        task.failures += 1;
        task.avoid = blamed.or(task.avoid);
        if task.failures >= MAX_FAILURES {
            let AttemptId { stage, task, .. } = id;
            let message =
                format!("task {task} of stage {stage} failed {MAX_FAILURES} times; last: {cause}");
            self.fail(id.query, Failure::Cluster(message));
        }
    }

    fn read(&mut self, query: QueryId, task: u32) {
        let Some(job) = self.jobs.get_mut(&query) else {
            return;
        };
        for Location { id, executor, .. } in job.advance(task) {
            self.send(executor, Message::Discard(id.unwrap_or_default()));
        }
    }

    fn fail(&mut self, query: QueryId, failure: Failure) {
        self.stop(query);
        if let Some(job) = self.jobs.get_mut(&query) {
            job.failure.get_or_insert(failure);
        }
    }

    fn stop(&mut self, query: QueryId) {
        for id in self.tasks(query, |_, state| state.is_running()) {
            self.change(id, TaskState::Missing, Ending::Cancelled);
        }
        let involved = self.jobs.get_mut(&query).map(|job| &mut job.executors);
        for executor in involved.map(std::mem::take).unwrap_or_default() {
            self.send(executor, Message::Release(query));
        }
    }

    fn tick(&mut self) {
        let mut silent = Vec::new();
        for (&id, executor) in &mut self.executors {
            executor.silent_ticks += 1;
            silent.extend((executor.silent_ticks > SILENT_TICKS).then_some(id));
        }
        for id in silent {
            self.lose(id, &format!("silent for {:?}", TICK * SILENT_TICKS));
        }

        let mut given_up = Vec::new();
        for (&query, job) in &mut self.jobs {
            let starved = self.executors.is_empty() && !job.runnable().is_empty();
            job.starved_ticks = if starved { job.starved_ticks + 1 } else { 0 };
            let limit = match job.executors.is_empty() {
                true => UNSTARTED_TICKS,
                false => STRANDED_TICKS,
            };
            given_up.extend((job.starved_ticks > limit).then_some((query, TICK * limit)));
        }
        for (query, waited) in given_up {
            let message = format!(
                "the cluster has no executor, and none joined within {waited:?}; \
                 start one with `volley executor`"
            );
            self.fail(query, Failure::Cluster(message));
        }
    }
}
