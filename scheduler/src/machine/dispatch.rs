//! Which task runs next, and where.

use std::ops::Range;

use itertools::Itertools;
use volley_planner::Input;
use volley_proto::input::Kind;
use volley_proto::scheduler_message::Kind as Message;
use volley_proto::{AttemptId, BucketRange, ExecutorId, Launch, QueryId, ShuffleInput, StageId};

use super::job::{Job, TaskState};
use super::{Ending, Failure, Machine};

/// How many missing tasks are searched for one whose input is on a free executor.
const LOCALITY_SEARCH: usize = 64;
/// Result tasks per executor that may run ahead of the client.
const RESULT_WAVES: u32 = 2;

impl Machine {
    pub(super) fn dispatch(&mut self) {
        for job in self.jobs.values_mut() {
            job.window = RESULT_WAVES * self.executors.len() as u32;
        }
        while let Some((id, executor)) = self.next_task() {
            if self.invalidate_readers(id) {
                self.launch(id, executor);
            }
        }
    }

    /// The query with the fewest running tasks goes first, so a short one passes a long one.
    fn next_task(&self) -> Option<(AttemptId, ExecutorId)> {
        let mut jobs = self
            .jobs
            .iter()
            .sorted_by_cached_key(|(_, job)| job.running());
        jobs.find_map(|(&query, job)| {
            let mut stages = job.runnable().into_iter();
            stages.find_map(|(stage, needed)| self.place(query, job, stage, needed))
        })
    }

    fn place(
        &self,
        query: QueryId,
        job: &Job,
        stage: StageId,
        needed: Range<u32>,
    ) -> Option<(AttemptId, ExecutorId)> {
        let run = &job.stages[&stage];
        let has_room = |id: &ExecutorId| {
            self.executors
                .get(id)
                .is_some_and(|executor| match run.stage.plan.wide {
                    true => executor.wide_tasks == 0,
                    false => executor.narrow_tasks < executor.hello.cores,
                })
        };
        let suits = |task: u32, id: &ExecutorId| {
            let avoided = run.tasks[task as usize].avoid == Some(*id) && self.executors.len() > 1;
            has_room(id) && !avoided
        };
        let mut tasks = run.missing.range(needed).copied().take(LOCALITY_SEARCH);
        let at_home = tasks.clone().find_map(|task| {
            let home = home(job, &run.stage.tasks[task as usize])?;
            suits(task, &home).then_some((task, home))
        });
        let (task, executor) = at_home.or_else(|| {
            let free = self.executors.iter().filter(|(id, _)| has_room(id));
            let least_busy = free.k_smallest_by_key(2, |&(id, executor)| {
                (executor.wide_tasks, executor.narrow_tasks, id)
            });
            let least_busy: Vec<ExecutorId> = least_busy.map(|(&id, _)| id).collect();
            tasks.find_map(|task| Some((task, *least_busy.iter().find(|id| suits(task, id))?)))
        })?;
        let id = AttemptId {
            query,
            stage,
            task,
            attempt: run.tasks[task as usize].attempts,
        };
        Some((id, executor))
    }

    /// A task that may give other rows than last time spoils all that was made from those.
    /// Returns whether the query can go on.
    fn invalidate_readers(&mut self, id: AttemptId) -> bool {
        let job = &self.jobs[&id.query];
        let run = &job.stages[&id.stage];
        if run.stage.repeatable || !run.tasks[id.task as usize].has_committed {
            return true;
        }
        let spoiled = job.descendants(id.stage);
        if spoiled.iter().any(|stage| job.stages[stage].delivered) {
            let message = format!(
                "an output of stage {} was lost after part of the result had been made from it, \
                 and it may not come out the same again; run the query again",
                id.stage
            );
            self.fail(id.query, Failure::Cluster(message));
            return false;
        }
        for task in self.tasks(id.query, |stage, _| spoiled.contains(&stage)) {
            self.reset(task, Ending::Cancelled);
        }
        true
    }

    fn launch(&mut self, id: AttemptId, executor: ExecutorId) {
        let Some(job) = self.jobs.get_mut(&id.query) else {
            return;
        };
        let inputs = job.stages[&id.stage].stage.tasks[id.task as usize].iter();
        let inputs = inputs.map(|input| locate(job, input)).collect();
        job.executors.insert(executor);
        let (Some(run), Some(runner)) = (
            job.stages.get_mut(&id.stage),
            self.executors.get_mut(&executor),
        ) else {
            return;
        };
        let attempt = id.attempt;
        run.set(id.task, TaskState::Running { executor, attempt });
        run.tasks[id.task as usize].attempts += 1;
        *runner.tasks(run.stage.plan.wide) += 1;
        let launch = Launch {
            id: Some(id),
            plan: run
                .informed
                .insert(executor)
                .then(|| run.stage.plan.clone()),
            inputs,
        };
        self.send(executor, Message::Launch(launch));
    }
}

/// Where a task's input lies, if it reads only some of an earlier stage's tasks.
fn home(job: &Job, inputs: &[Input]) -> Option<ExecutorId> {
    inputs.iter().find_map(|input| {
        let Input::Shuffle { stage, tasks, .. } = input else {
            return None;
        };
        let writers = &job.stages[stage].tasks;
        let first = tasks
            .clone()
            .next()
            .filter(|_| tasks.len() < writers.len())?;
        Some(writers[first as usize].state.location()?.executor)
    })
}

fn locate(job: &Job, input: &Input) -> volley_proto::Input {
    let kind = match input {
        Input::Share(files) => Kind::Share(files.clone()),
        Input::Shuffle {
            stage,
            tasks,
            buckets,
            ordered,
        } => {
            let writers = &job.stages[stage].tasks[tasks.start as usize..tasks.end as usize];
            let outputs = writers.iter().filter_map(|writer| match &writer.state {
                // An empty output is not worth a call.
                TaskState::Done { location, output } if output.rows > 0 => Some(location.clone()),
                _ => None,
            });
            Kind::Shuffle(ShuffleInput {
                outputs: outputs.collect(),
                buckets: buckets
                    .clone()
                    .map(|Range { start, end }| BucketRange { start, end }),
                ordered: *ordered,
            })
        }
    };
    volley_proto::Input { kind: Some(kind) }
}
