//! Executors, planners and clients around the machine. Whatever any of them could do next is an
//! [`Action`], so a test chooses how late each message is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use volley_planner::Input;
use volley_proto::input::Kind;
use volley_proto::report::Outcome;
use volley_proto::scheduler_message::Kind as Message;
use volley_proto::{
    AttemptId, ExecutorId, Hello, InputLost, Launch, Location, Output, QueryId, Report, StageId,
    Usage,
};

use super::plans::{BUCKETS, Plan, Row};
use crate::machine::{Command, Event, Failure, Machine, Rows};

pub enum Action {
    /// The executor takes the next message of its stream.
    Receive(ExecutorId),
    Finish(ExecutorId, Launch),
    /// An event reaches the machine.
    Tell(Event),
    /// The client fetches rows.
    Fetch(QueryId, Location),
}

#[derive(Default)]
pub struct Executor {
    inbox: VecDeque<Message>,
    plans: BTreeSet<(QueryId, StageId)>,
    /// With whether each is wide.
    pub running: BTreeMap<AttemptId, bool>,
    /// Each row with its bucket.
    pub stored: BTreeMap<AttemptId, Vec<(u32, Row)>>,
    pub frozen: bool,
}

#[derive(Debug, Default)]
pub struct Query {
    pub plan: Plan,
    /// Added to the plan's stage numbers; it grows when the query starts over.
    first_stage: StageId,
    submitted: BTreeSet<StageId>,
    finished: BTreeSet<StageId>,
    tasks_read: u32,
    pub rows: Vec<Row>,
    /// `Some(Err(None))` if it was cancelled.
    pub ending: Option<Result<(), Option<Failure>>>,
}

pub struct World {
    pub machine: Machine,
    pub random: StdRng,
    /// The live ones.
    pub executors: BTreeMap<ExecutorId, Executor>,
    pub queries: BTreeMap<QueryId, Query>,
    /// Oldest first.
    pub pending: Vec<Action>,
    pub launches: Vec<(ExecutorId, AttemptId)>,
    pub plans_sent: usize,
    last_executor: ExecutorId,
}

impl World {
    pub fn new(executors: u64, seed: u64) -> Self {
        let mut world = Self {
            machine: Machine::default(),
            random: StdRng::seed_from_u64(seed),
            executors: BTreeMap::new(),
            queries: BTreeMap::new(),
            pending: Vec::new(),
            launches: Vec::new(),
            plans_sent: 0,
            last_executor: 0,
        };
        (0..executors).for_each(|_| world.join());
        world
    }

    pub fn join(&mut self) {
        self.last_executor += 1;
        self.executors
            .insert(self.last_executor, Executor::default());
        let hello = Hello {
            cores: 1,
            ..Hello::default()
        };
        self.step(Event::Joined(self.last_executor, hello));
    }

    /// The machine hears of it only later.
    pub fn kill(&mut self, executor: ExecutorId) {
        self.executors.remove(&executor);
        self.pending
            .push(Action::Tell(Event::Lost(executor, "killed".to_owned())));
    }

    pub fn tick(&mut self) {
        let awake = self
            .executors
            .iter()
            .filter(|(_, executor)| !executor.frozen);
        for id in Vec::from_iter(awake.map(|(&id, _)| id)) {
            self.step(Event::Heartbeat(id, Usage::default()));
        }
        self.step(Event::Tick);
    }

    pub fn submit(&mut self, id: QueryId, plan: Plan) {
        self.queries.entry(id).or_default().plan = plan;
        self.submit_ready_stages(id);
    }

    pub fn end(&mut self, id: QueryId, ending: Result<(), Option<Failure>>) {
        self.queries.get_mut(&id).unwrap().ending = Some(ending);
        self.close(id);
    }

    /// As in the scheduler, a query's planner and client say no more once it is closed.
    fn close(&mut self, id: QueryId) {
        self.pending.retain(|action| match action {
            Action::Fetch(query, _)
            | Action::Tell(Event::Run(query, _) | Event::Stream(query, _))
            | Action::Tell(Event::Idle(query))
            | Action::Tell(Event::Read(query, _) | Event::Unreadable(query, ..)) => *query != id,
            _ => true,
        });
        self.step(Event::Close(id));
    }

    /// Whether nothing but time can make it happen.
    pub fn is_blocked(&self, action: &Action) -> bool {
        let (Action::Receive(executor)
        | Action::Finish(executor, _)
        | Action::Fetch(_, Location { executor, .. })) = action
        else {
            return false;
        };
        self.executors.get(executor).is_some_and(|it| it.frozen)
    }

    pub fn act(&mut self, index: usize) {
        match self.pending.remove(index) {
            Action::Receive(executor) => self.receive(executor),
            Action::Finish(executor, launch) => self.finish(executor, &launch, None),
            Action::Tell(event @ Event::Stream(query, _)) => {
                self.step(event);
                self.step(Event::Read(query, 0));
            }
            Action::Tell(event) => self.step(event),
            Action::Fetch(query, at) => match self.stored(&at) {
                Some(rows) => self.deliver(query, Vec::from_iter(rows.iter().map(|it| it.1))),
                None => self.step(Event::Unreadable(query, at.clone(), gone(&at))),
            },
        }
    }

    fn stored(&self, at: &Location) -> Option<&Vec<(u32, Row)>> {
        self.executors.get(&at.executor)?.stored.get(&at.id?)
    }

    fn receive(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.get_mut(&id) else {
            return;
        };
        let mut forget = |chosen: &dyn Fn(&AttemptId) -> bool| {
            executor.running.retain(|id, _| !chosen(id));
            executor.stored.retain(|id, _| !chosen(id));
        };
        match executor.inbox.pop_front().unwrap() {
            Message::Discard(discarded) => forget(&|id| *id == discarded),
            Message::Release(query) => {
                forget(&|id| id.query == query);
                executor.plans.retain(|plan| plan.0 != query);
            }
            Message::Launch(launch) => {
                let attempt @ AttemptId { query, stage, .. } = launch.id.unwrap();
                executor
                    .plans
                    .extend(launch.plan.as_ref().map(|_| (query, stage)));
                assert!(
                    executor.plans.contains(&(query, stage)),
                    "a task came with no plan"
                );
                let stages = &self.queries[&query].plan.stages;
                let wide = stages[stage as usize % stages.len()].plan.wide;
                assert!(
                    !executor.running.values().any(|it| *it == wide),
                    "executor {id} has no room"
                );
                executor.running.insert(attempt, wide);
                self.pending.push(Action::Finish(id, launch));
            }
            Message::Welcome(_) | Message::Idle(_) | Message::Gone(_) => {}
        }
    }

    /// Ends a task with `outcome`, or else as its inputs allow.
    pub fn finish(&mut self, executor: ExecutorId, launch: &Launch, outcome: Option<Outcome>) {
        let id = launch.id;
        let running = self.executors.get_mut(&executor).map(|it| &mut it.running);
        if running.and_then(|running| running.remove(&id?)).is_some() {
            let outcome = Some(outcome.unwrap_or_else(|| self.compute(executor, launch)));
            self.pending.push(Action::Tell(Event::Reported(
                executor,
                Report { id, outcome },
            )));
        }
    }

    fn compute(&mut self, executor: ExecutorId, launch: &Launch) -> Outcome {
        let (id, mut rows) = (launch.id.unwrap(), Vec::new());
        for input in launch.inputs.iter().flat_map(|input| &input.kind) {
            let input = match input {
                Kind::Shuffle(input) => input,
                Kind::Share(own) => {
                    rows.extend_from_slice(own);
                    continue;
                }
            };
            let buckets = input.buckets.map_or(0..BUCKETS, |it| it.start..it.end);
            for output in &input.outputs {
                let Some(theirs) = self.stored(output) else {
                    return Outcome::InputLost(gone(output));
                };
                rows.extend(
                    theirs
                        .iter()
                        .filter(|it| buckets.contains(&it.0))
                        .map(|it| it.1),
                );
            }
        }
        let stages = &self.queries[&id.query].plan.stages;
        let stage = id.stage as usize % stages.len();
        let mut output = Output {
            rows: rows.len() as u64,
            ..Output::default()
        };
        if stage + 1 == stages.len() && self.random.random_bool(0.5) {
            output.inline_rows = Some(rows.into());
            return Outcome::Output(output);
        }
        let routed = rows.into_iter().map(|row| match stages[stage].repeatable {
            true => ((u32::from(row) + stage as u32) % BUCKETS, row),
            false => (self.random.random_range(0..BUCKETS), row),
        });
        self.executors
            .get_mut(&executor)
            .unwrap()
            .stored
            .insert(id, routed.collect());
        Outcome::Output(output)
    }

    pub fn step(&mut self, event: Event) {
        for command in self.machine.step(event) {
            self.obey(command);
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Send(id, message) => {
                if let Message::Launch(launch) = &message {
                    self.launches.push((id, launch.id.unwrap()));
                    self.plans_sent += usize::from(launch.plan.is_some());
                }
                if let Some(executor) = self.executors.get_mut(&id) {
                    executor.inbox.push_back(message);
                    self.pending.push(Action::Receive(id));
                }
            }
            Command::Disconnect(executor, ..) => drop(self.executors.remove(&executor)),
            Command::Finished(query, stage, _) => {
                self.queries.get_mut(&query).unwrap().finished.insert(stage);
                self.submit_ready_stages(query);
            }
            Command::Readable(query, _, Rows::Inline(rows)) => self.deliver(query, rows.into()),
            Command::Readable(query, _, Rows::Stored(at, ..)) => {
                self.pending.push(Action::Fetch(query, at))
            }
            Command::Failed(id, Failure::Spoiled) if self.queries[&id].rows.is_empty() => {
                self.close(id);
                let query = self.queries.get_mut(&id).unwrap();
                query.first_stage += query.plan.stages.len() as StageId;
                query.tasks_read = 0;
                self.submit_ready_stages(id);
            }
            Command::Failed(id, failure) => self.end(id, Err(Some(failure))),
            Command::Ended(..) => {}
        }
    }

    fn deliver(&mut self, id: QueryId, rows: Vec<Row>) {
        let query = self.queries.get_mut(&id).unwrap();
        query.rows.extend(rows);
        query.tasks_read += 1;
        let last = query.plan.stages.last().unwrap();
        // Sooner than in the scheduler, so that the other tasks' inputs must be made again.
        if last.plan.lingers
            && query.plan.stages.iter().all(|it| it.repeatable)
            && query.tasks_read == 2
        {
            self.pending.push(Action::Tell(Event::Idle(id)));
        }
        match query.tasks_read as usize == last.tasks.len() {
            true => self.end(id, Ok(())),
            false => self
                .pending
                .push(Action::Tell(Event::Read(id, query.tasks_read))),
        }
    }

    fn submit_ready_stages(&mut self, id: QueryId) {
        let query = self.queries.get_mut(&id).unwrap();
        for mut stage in query.plan.stages.iter().cloned() {
            let is_last = stage.id as usize + 1 == query.plan.stages.len();
            stage.id += query.first_stage;
            let mut is_ready = true;
            for input in stage.tasks.iter_mut().flatten() {
                if let Input::Shuffle { stage, .. } = input {
                    *stage += query.first_stage;
                    is_ready &= query.finished.contains(stage);
                }
            }
            if is_ready && query.submitted.insert(stage.id) {
                let event = if is_last { Event::Stream } else { Event::Run };
                self.pending.push(Action::Tell(event(id, stage)));
            }
        }
    }
}

pub fn gone(output: &Location) -> InputLost {
    InputLost {
        stage: output.id.unwrap().stage,
        executor: output.executor,
        cause: "gone".to_owned(),
    }
}

impl Query {
    /// Whether the client has no row twice and, if it was told that they are all, every row.
    pub fn counts_each_row_once(&self) -> bool {
        let distinct = BTreeSet::from_iter(&self.rows).len();
        distinct == self.rows.len()
            && (self.ending != Some(Ok(())) || distinct == self.plan.rows as usize)
    }
}
