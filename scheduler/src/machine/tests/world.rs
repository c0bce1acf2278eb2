//! Executors, planners and clients, reduced to what the machine can see of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use volley_planner::{Input, Stage};
use volley_proto::input::Kind;
use volley_proto::report::Outcome;
use volley_proto::scheduler_message::Kind as Message;
use volley_proto::{
    AttemptId, ExecutorId, Hello, InputLost, Launch, Output, QueryId, Report, StagePlan,
};

use crate::machine::{Command, Event, Failure, Machine, Rows};

/// Stages of these many tasks, each reading all of the one before. The first may be unrepeatable.
pub fn chain(widths: &[u32], repeatable: bool) -> VecDeque<Stage> {
    let stages = (0..).zip(widths).map(|(id, &width)| {
        let input = (id > 0).then(|| Input::Shuffle {
            stage: id - 1,
            tasks: 0..widths[id as usize - 1],
            buckets: None,
            ordered: false,
        });
        Stage {
            id,
            plan: StagePlan {
                wide: true,
                ..StagePlan::default()
            },
            tasks: vec![Vec::from_iter(input); width as usize],
            repeatable: repeatable || id > 0,
        }
    });
    stages.collect()
}

/// The attempts of the first stage that an output was made from.
type Lineage = BTreeSet<AttemptId>;

#[derive(Debug)]
pub struct Query {
    stages: VecDeque<Stage>,
    first: Stage,
    result_tasks: usize,
    pub read: Vec<Lineage>,
    pub failure: Option<Failure>,
}

impl Query {
    /// Whether the client has all of the result, made from all of the input, and from one version
    /// of each output that may differ between attempts.
    pub fn is_whole(&self) -> bool {
        let attempts = Lineage::from_iter(self.read.iter().flatten().copied());
        let tasks = BTreeSet::from_iter(attempts.iter().map(|id| id.task));
        self.read.len() == self.result_tasks
            && tasks.len() == self.first.tasks.len()
            && (self.first.repeatable || attempts.len() == tasks.len())
    }
}

#[derive(Default)]
pub struct World {
    pub machine: Machine,
    pub queries: BTreeMap<QueryId, Query>,
    /// Oldest first.
    pub running: Vec<(ExecutorId, Launch)>,
    pub stored: BTreeMap<AttemptId, (ExecutorId, Lineage)>,
    pub launches: usize,
    pub plans_sent: usize,
    last_executor: ExecutorId,
}

impl World {
    pub fn with_executors(count: u64) -> Self {
        let mut world = Self::default();
        (0..count).for_each(|_| world.join());
        world
    }

    pub fn join(&mut self) {
        self.last_executor += 1;
        let hello = Hello {
            cores: 1,
            ..Hello::default()
        };
        self.step(Event::Joined(self.last_executor, hello));
    }

    pub fn lose(&mut self, executor: ExecutorId) {
        self.step(Event::Lost(executor, "killed".to_owned()));
    }

    pub fn submit(&mut self, id: QueryId, stages: VecDeque<Stage>) {
        let query = Query {
            first: stages[0].clone(),
            result_tasks: stages.back().unwrap().tasks.len(),
            stages,
            read: Vec::new(),
            failure: None,
        };
        self.queries.insert(id, query);
        for event in self.next_stage(id) {
            self.step(event);
        }
    }

    pub fn finish_tasks(&mut self, count: usize) {
        (0..count).for_each(|_| self.report(0, None));
    }

    pub fn run_to_end(&mut self) {
        while !self.running.is_empty() {
            self.report(0, None);
        }
    }

    /// Ends a running task with `outcome`, or else as its inputs allow.
    pub fn report(&mut self, index: usize, outcome: Option<Outcome>) {
        let (executor, launch) = self.running.remove(index);
        let outcome = Some(outcome.unwrap_or_else(|| self.compute(executor, &launch)));
        let id = launch.id;
        self.step(Event::Reported(executor, Report { id, outcome }));
    }

    fn compute(&mut self, executor: ExecutorId, launch: &Launch) -> Outcome {
        let id = launch.id.unwrap();
        let mut lineage = Lineage::from_iter((id.stage == 0).then_some(id));
        for input in &launch.inputs {
            let Some(Kind::Shuffle(input)) = &input.kind else {
                continue;
            };
            for output in &input.outputs {
                let Some((_, theirs)) = self.stored.get(&output.id.unwrap()) else {
                    return Outcome::InputLost(InputLost {
                        stage: output.id.unwrap().stage,
                        executor: output.executor,
                        cause: "gone".to_owned(),
                    });
                };
                lineage.extend(theirs);
            }
        }
        self.stored.insert(id, (executor, lineage));
        Outcome::Output(Output {
            rows: 1,
            ..Output::default()
        })
    }

    pub fn step(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for command in self.machine.step(event) {
                events.extend(self.obey(command));
            }
        }
    }

    fn obey(&mut self, command: Command) -> Vec<Event> {
        match command {
            Command::Send(executor, Message::Launch(launch)) => {
                let is_free = self.running.iter().all(|(busy, _)| *busy != executor);
                assert!(is_free, "two wide tasks on executor {executor}");
                self.launches += 1;
                self.plans_sent += usize::from(launch.plan.is_some());
                self.running.push((executor, launch));
            }
            Command::Send(executor, Message::Discard(id)) => self.forget(executor, |it| it == id),
            Command::Send(executor, Message::Release(query)) => {
                self.forget(executor, |id| id.query == query);
            }
            Command::Disconnect(executor, _) => self.forget(executor, |_| true),
            Command::Finished(query, ..) => return self.next_stage(query),
            Command::Readable(id, Rows::Stored(at)) => {
                let query = self.queries.get_mut(&id).unwrap();
                query.read.push(self.stored[&at.id.unwrap()].1.clone());
                return vec![match query.read.len() == query.result_tasks {
                    true => Event::Close(id),
                    false => Event::Read(id, query.read.len() as u32),
                }];
            }
            Command::Failed(id, failure) => {
                self.queries.get_mut(&id).unwrap().failure = Some(failure);
                return vec![Event::Close(id)];
            }
            _ => {}
        }
        Vec::new()
    }

    fn forget(&mut self, executor: ExecutorId, chosen: impl Fn(AttemptId) -> bool) {
        let kept = |holder, id| holder != executor || !chosen(id);
        self.running
            .retain(|(holder, launch)| kept(*holder, launch.id.unwrap()));
        self.stored.retain(|id, (holder, _)| kept(*holder, *id));
    }

    fn next_stage(&mut self, query: QueryId) -> Vec<Event> {
        let stages = &mut self.queries.get_mut(&query).unwrap().stages;
        let stage = stages.pop_front().unwrap();
        match stages.is_empty() {
            true => vec![Event::Stream(query, stage), Event::Read(query, 0)],
            false => vec![Event::Run(query, stage)],
        }
    }
}
