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
    /// How many tasks of the last stage may run ahead of the client.
    pub window: u32,
    /// Whether the client waits for the task that it is reading.
    pub reading_requested: bool,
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

    pub fn attempts(&self) -> impl Iterator<Item = &Running> {
        self.stages.values().flat_map(StageRun::attempts)
    }

    pub fn has_inputs(&self, stage: &StageRun) -> bool {
        stage.inputs.iter().all(|id| self.stages[id].is_complete())
    }

    /// Moves the client on to `task`, and returns the stored outputs that it has now passed.
    pub fn advance(&mut self, task: u32) -> Vec<Location> {
        self.reading_requested = true;
        let Some((stage, cursor)) = &mut self.reading else {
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
        needed.extend(
            self.reading
                .map(|(stage, at)| (stage, at..at + self.window.max(1))),
        );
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
            stage.delivered = stage.stage.shapes_plan;
            let outputs = stage.tasks().iter().flat_map(|task| &task.output);
            let outputs = outputs.map(|output| output.report.clone());
            commands.push(Command::Finished(query, *id, outputs.collect()));
            false
        });
        if self.reading_requested
            && let Some((stage, task)) = self.reading
            && let Some(stage) = self.stages.get_mut(&stage)
            && let Some(task) = stage.tasks().get(task as usize)
            && let Some(output) = &task.output
        {
            let rows = match &output.report.inline_rows {
                Some(rows) => Rows::Inline(rows.clone()),
                None => Rows::Stored(output.location.clone()),
            };
            stage.delivered = true;
            self.reading_requested = false;
            commands.push(Command::Readable(query, rows));
        }
    }
}
