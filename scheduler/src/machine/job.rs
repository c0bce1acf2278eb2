//! One query's stages: which outputs are needed, and who waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use volley_planner::Stage;
use volley_proto::{ExecutorId, Location, QueryId, StageId};

use super::stage::{Running, StageRun};
use super::{Command, Failure, Rows};

#[derive(Debug, Default)]
pub struct Job {
    pub stages: BTreeMap<StageId, StageRun>,
    /// All that were ever sent a task.
    pub executors: BTreeSet<ExecutorId>,
    /// How often each executor has failed this query.
    pub blames: BTreeMap<ExecutorId, u32>,
    pub failure: Option<Failure>,
    /// Counts the outputs that were replaced by ones that may differ.
    pub generation: u32,
    /// The tasks that it has launched plus the ticks that they ran, counted from what others had had.
    pub service: f64,
    pub starved_ticks: u32,
    /// Whether it has finished, and only keeps its result.
    pub is_idle: bool,
    /// How many tasks of the last stage may run ahead of the client.
    pub window: u32,
    /// The tasks of the last stage that a client waits for.
    pub requested: BTreeSet<u32>,
    /// The last stage, and the task of it that the client is reading.
    reading: Option<(StageId, u32)>,
    /// Stages whose end the planner waits for.
    awaited: BTreeSet<StageId>,
}

impl Job {
    pub fn new(service: f64) -> Self {
        Self {
            service,
            ..Self::default()
        }
    }

    pub fn add(&mut self, stage: Stage, is_last: bool) {
        match is_last {
            true => self.reading = Some((stage.id, 0)),
            false => drop(self.awaited.insert(stage.id)),
        }
        self.stages.insert(stage.id, StageRun::new(stage));
    }

    pub fn last_stage(&self) -> Option<StageId> {
        self.reading.map(|(stage, _)| stage)
    }

    fn lingers(&self) -> bool {
        self.last_stage()
            .is_some_and(|last| self.stages[&last].stage.plan.lingers)
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Running> {
        self.stages.values().flat_map(StageRun::attempts)
    }

    pub fn has_inputs(&self, stage: &StageRun) -> bool {
        stage.inputs.iter().all(|id| self.stages[id].is_complete())
    }

    /// Moves the client on to `task`, and returns the stored outputs that it has now passed.
    pub fn advance(&mut self, task: u32) -> Vec<Location> {
        self.requested.insert(task);
        let (false, Some((stage, cursor))) = (self.lingers(), &mut self.reading) else {
            return Vec::new();
        };
        let passed = std::mem::replace(cursor, task)..task;
        let mut stage = self.stages.get_mut(stage);
        let outputs =
            passed.filter_map(|task| stage.as_mut()?.change(task, |it| it.output.take())?);
        let stored = outputs.filter(|output| output.is_stored());
        stored.map(|output| output.location).collect()
    }

    /// The stages, earliest first, that have needed tasks missing and all their inputs there; and
    /// which of their tasks are needed.
    pub fn runnable(&self) -> Vec<(StageId, Range<u32>)> {
        if self.failure.is_some() {
            return Vec::new();
        }
        let mut needed: BTreeMap<StageId, Range<u32>> = BTreeMap::new();
        needed.extend(self.awaited.iter().map(|&stage| (stage, 0..u32::MAX)));
        needed.extend(self.reading.and_then(|(stage, at)| match self.lingers() {
            // What is lost of a result that waits is made again only if someone comes for it.
            true => self.requested.first().map(|_| (stage, 0..u32::MAX)),
            false => Some((stage, at..at + self.window.max(1))),
        }));
        let mut runnable = Vec::new();
        // A stage reads only earlier ones, so one pass from the last finds all that is needed.
        while let Some((id, tasks)) = needed.pop_last() {
            let stage = &self.stages[&id];
            if stage.missing(tasks.clone()).next().is_none() {
                continue;
            }
            match self.has_inputs(stage) {
                true => runnable.push((id, tasks)),
                false => needed.extend(stage.inputs.iter().map(|&input| (input, 0..u32::MAX))),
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
            if !self.requested.is_empty() || !self.awaited.is_empty() {
                commands.push(Command::Failed(query, failure.clone()));
            }
            self.requested.clear();
            self.awaited.clear();
            return;
        }
        self.awaited.retain(|id| {
            let Some(stage) = self.stages.get_mut(id).filter(|stage| stage.is_complete()) else {
                return true;
            };
            stage.delivered = stage.stage.shapes_plan;
            let outputs = stage.tasks().iter().flat_map(|task| &task.output);
            let outputs = outputs.map(|output| output.report.clone());
            commands.push(Command::Finished(query, *id, outputs.collect()));
            false
        });
        let Some(stage) = self
            .last_stage()
            .and_then(|last| self.stages.get_mut(&last))
        else {
            return;
        };
        self.requested.retain(|&task| {
            let Some(output) = stage
                .tasks()
                .get(task as usize)
                .and_then(|it| it.output.as_ref())
            else {
                return true;
            };
            let report = &output.report;
            let rows = match &report.inline_rows {
                Some(rows) => Rows::Inline(rows.clone()),
                None => Rows::Stored(
                    output.location.clone(),
                    report.rows,
                    report.bucket_bytes.iter().sum(),
                ),
            };
            stage.delivered = true;
            commands.push(Command::Readable(query, task, rows));
            false
        });
    }
}
