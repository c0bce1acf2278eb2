//! One query's stages and tasks: which outputs exist, and which are needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use volley_planner::{Input, Stage};
use volley_proto::{AttemptId, ExecutorId, Location, Output, QueryId, StageId};

use super::{Command, Failure, Rows};

#[derive(Debug, Default)]
pub struct Job {
    pub stages: BTreeMap<StageId, StageRun>,
    /// All that were ever sent a task.
    pub executors: BTreeSet<ExecutorId>,
    pub failure: Option<Failure>,
    pub starved_ticks: u32,
    /// How many tasks of the last stage may run ahead of the client.
    pub window: u32,
    /// Whether the client waits for the task that it is reading.
    pub reading_requested: bool,
    /// The last stage, and the task of it that the client is reading.
    reading: Option<(StageId, u32)>,
    /// Stages whose end the planner waits for.
    awaited: BTreeSet<StageId>,
}

#[derive(Debug)]
pub struct StageRun {
    pub stage: Stage,
    pub tasks: Vec<Task>,
    pub missing: BTreeSet<u32>,
    pub running: usize,
    /// The stages that it reads.
    pub inputs: BTreeSet<StageId>,
    /// The executors that have its plan.
    pub informed: BTreeSet<ExecutorId>,
    /// Whether rows of it have left, to the client or into a later plan, and cannot be taken back.
    pub delivered: bool,
}

#[derive(Debug, Default)]
pub struct Task {
    pub state: TaskState,
    pub attempts: u32,
    pub failures: u32,
    /// Whether others may have read an earlier output of it.
    pub has_committed: bool,
    /// Where it should not run next, if there is a choice.
    pub avoid: Option<ExecutorId>,
}

#[derive(Debug, Default, PartialEq)]
pub enum TaskState {
    #[default]
    Missing,
    Running {
        executor: ExecutorId,
        attempt: u32,
    },
    Done {
        location: Location,
        output: Box<Output>,
    },
}

impl TaskState {
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running { .. })
    }

    /// The executor that runs or ran the task, and the attempt.
    pub fn holder(&self) -> Option<(ExecutorId, u32)> {
        match self {
            Self::Missing => None,
            Self::Running { executor, attempt } => Some((*executor, *attempt)),
            Self::Done { location, .. } => Some((location.executor, location.id?.attempt)),
        }
    }

    /// Whether it would be lost with `executor`. Rows that came in the report would not.
    pub fn depends_on(&self, executor: ExecutorId) -> bool {
        let inline = matches!(self, Self::Done { output, .. } if output.inline_rows.is_some());
        !inline && self.holder().is_some_and(|(holder, _)| holder == executor)
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Done { location, .. } => Some(location),
            _ => None,
        }
    }
}

impl StageRun {
    /// Returns the state that the task had.
    pub fn set(&mut self, index: u32, state: TaskState) -> TaskState {
        let task = &mut self.tasks[index as usize];
        match state {
            TaskState::Missing => drop(self.missing.insert(index)),
            TaskState::Running { .. } => {
                self.missing.remove(&index);
                self.running += 1;
            }
            TaskState::Done { .. } => task.has_committed = true,
        }
        let before = std::mem::replace(&mut task.state, state);
        self.running -= usize::from(before.is_running());
        before
    }

    fn is_complete(&self) -> bool {
        self.missing.is_empty() && self.running == 0
    }
}

impl Job {
    pub fn add(&mut self, stage: Stage, is_last: bool) {
        let inputs = stage
            .tasks
            .iter()
            .flatten()
            .filter_map(|input| match input {
                Input::Shuffle { stage, .. } => Some(*stage),
                Input::Share(_) => None,
            });
        match is_last {
            true => self.reading = Some((stage.id, 0)),
            false => drop(self.awaited.insert(stage.id)),
        }
        let run = StageRun {
            tasks: stage.tasks.iter().map(|_| Task::default()).collect(),
            missing: (0..stage.tasks.len() as u32).collect(),
            running: 0,
            inputs: inputs.collect(),
            informed: BTreeSet::new(),
            delivered: false,
            stage,
        };
        self.stages.insert(run.stage.id, run);
    }

    pub fn task(&mut self, id: AttemptId) -> Option<&mut Task> {
        let stage = self.stages.get_mut(&id.stage)?;
        stage.tasks.get_mut(id.task as usize)
    }

    pub fn running(&self) -> usize {
        self.stages.values().map(|stage| stage.running).sum()
    }

    /// Moves the client on to `task`, and returns the stored outputs that it has now passed.
    pub fn advance(&mut self, task: u32) -> Vec<Location> {
        self.reading_requested = true;
        let Some((stage, cursor)) = &mut self.reading else {
            return Vec::new();
        };
        let passed = std::mem::replace(cursor, task) as usize..task as usize;
        let passed = self.stages.get_mut(stage).map(|run| &mut run.tasks[passed]);
        let passed = passed.into_iter().flatten();
        passed
            .filter_map(|task| match &mut task.state {
                TaskState::Done { location, output } => output
                    .inline_rows
                    .take()
                    .is_none()
                    .then(|| location.clone()),
                _ => None,
            })
            .collect()
    }

    /// The stages, earliest first, that have needed tasks missing and all their inputs there; and
    /// which of their tasks are needed.
    pub fn runnable(&self) -> Vec<(StageId, Range<u32>)> {
        if self.failure.is_some() {
            return Vec::new();
        }
        let mut needed: BTreeMap<StageId, Range<u32>> = BTreeMap::new();
        needed.extend(self.awaited.iter().map(|&stage| (stage, 0..u32::MAX)));
        needed.extend(
            self.reading
                .map(|(stage, at)| (stage, at..at + self.window.max(1))),
        );
        let mut runnable = Vec::new();
        // A stage reads only earlier ones, so one pass from the last finds all that is needed.
        while let Some((id, tasks)) = needed.pop_last() {
            let stage = &self.stages[&id];
            if stage.missing.range(tasks.clone()).next().is_none() {
                continue;
            }
            let lacking = stage.inputs.iter();
            let mut lacking = lacking
                .filter(|id| !self.stages[id].is_complete())
                .peekable();
            match lacking.peek() {
                None => runnable.push((id, tasks)),
                Some(_) => needed.extend(lacking.map(|&input| (input, 0..u32::MAX))),
            }
        }
        runnable.reverse();
        runnable
    }

    /// The stages that read `ancestor`, at any remove.
    pub fn descendants(&self, ancestor: StageId) -> BTreeSet<StageId> {
        let mut found = BTreeSet::from([ancestor]);
        for (&id, stage) in self.stages.range(ancestor..) {
            if !stage.inputs.is_disjoint(&found) {
                found.insert(id);
            }
        }
        found.remove(&ancestor);
        found
    }

    /// Tells the planner and the client whatever they wait for that has come about.
    pub fn answer(&mut self, query: QueryId, commands: &mut Vec<Command>) {
        if let Some(failure) = &self.failure {
            if self.reading_requested || !self.awaited.is_empty() {
                commands.push(Command::Failed(query, failure.clone()));
            }
            self.reading_requested = false;
            self.awaited.clear();
            return;
        }
        self.awaited.retain(|id| {
            let Some(stage) = self.stages.get_mut(id).filter(|stage| stage.is_complete()) else {
                return true;
            };
            stage.delivered = stage.stage.plan.inline_bytes.is_some();
            let outputs = stage.tasks.iter().filter_map(|task| match &task.state {
                TaskState::Done { output, .. } => Some(Output::clone(output)),
                _ => None,
            });
            commands.push(Command::Finished(query, *id, outputs.collect()));
            false
        });
        if self.reading_requested
            && let Some((stage, task)) = self.reading
            && let Some(stage) = self.stages.get_mut(&stage)
            && let Some(TaskState::Done { location, output }) =
                stage.tasks.get(task as usize).map(|task| &task.state)
        {
            let rows = match &output.inline_rows {
                Some(rows) => Rows::Inline(rows.clone()),
                None => Rows::Stored(location.clone()),
            };
            stage.delivered = true;
            self.reading_requested = false;
            commands.push(Command::Readable(query, rows));
        }
    }
}
