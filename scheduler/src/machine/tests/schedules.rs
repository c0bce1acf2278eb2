//! Seeded schedules in which anything may go wrong at any step.

use rand::RngExt;
use rand::seq::IteratorRandom;
use volley_proto::report::Outcome;

use super::plans::Plan;
use super::world::{Action, World};
use crate::machine::{Event, Failure};

const SCHEDULES: u64 = 10_000;
/// Far more than any schedule takes, so reaching it is a hang.
const MAX_STEPS: usize = 100_000;

impl World {
    /// Befalls some executor, and adds one for each that it takes away.
    fn mishap(&mut self) {
        let Some(&id) = self.executors.keys().choose(&mut self.random) else {
            return;
        };
        let executor = self.executors.get_mut(&id).unwrap();
        match self.random.random_range(0..6) {
            0 | 1 => self.kill(id),
            2 => executor.frozen = true,
            3 => self.step(Event::Leaving(id)),
            // Damage on its disk.
            4 => return drop(executor.stored.pop_first()),
            _ => return self.fail_a_task(Outcome::ExecutorError("disk full".to_owned())),
        }
        self.join();
    }

    fn run_with_faults(&mut self, mut mishaps: u32) {
        for _ in 0..MAX_STEPS {
            let live = self
                .queries
                .iter()
                .filter(|(_, query)| query.ending.is_none());
            let live = live.map(|(&id, _)| id).choose(&mut self.random);
            let possible =
                (0..self.pending.len()).filter(|&it| !self.is_blocked(&self.pending[it]));
            let possible = Vec::from_iter(possible)
                .into_iter()
                .choose(&mut self.random);
            match (self.random.random_range(0..1000), live, possible) {
                (_, None, _) if self.pending.is_empty() => return,
                (0..2, Some(query), Some(_)) => self.end(query, Err(None)),
                (2..30, Some(_), Some(_)) if mishaps > 0 => {
                    mishaps -= 1;
                    self.mishap();
                }
                // Long enough for whatever is running to straggle.
                (30..40, ..) => (0..12).for_each(|_| self.tick()),
                (40..140, _, Some(index)) => {
                    if let Action::Tell(Event::Reported(executor, report)) = &self.pending[index] {
                        let again = Event::Reported(*executor, report.clone());
                        self.pending.push(Action::Tell(again));
                    }
                }
                (.., Some(index)) => self.act(index),
                (.., None) => self.tick(),
            }
        }
        panic!("it never ends");
    }
}

/// Returns the queries that ended whole, and those that failed.
fn check(seed: u64) -> (u32, u32) {
    let mut world = World::new(if seed == 0 { 1000 } else { 1 + seed % 4 }, seed);
    for query in 0..=seed % 3 {
        let mut plan = Plan::random(&mut world.random);
        plan.stages.last_mut().unwrap().plan.lingers = seed % 5 == 1;
        world.submit(query, plan);
    }
    // A few schedules have more mishaps than a task may be tried.
    world.run_with_faults(if seed % 20 == 7 { 30 } else { 3 });

    let (mut whole, mut failed) = (0, 0);
    for query in world.queries.values() {
        assert!(query.counts_each_row_once(), "{query:?}");
        match query.ending.as_ref().unwrap() {
            Ok(()) => whole += 1,
            Err(None) => {}
            Err(Some(failure)) => {
                let may_differ = query.plan.stages.iter().any(|stage| !stage.repeatable);
                let is_out_of_tries = failure.to_string().contains("failed 4 times");
                assert!(
                    is_out_of_tries || *failure == Failure::Spoiled && may_differ,
                    "{failure}"
                );
                failed += 1;
            }
        }
    }
    for executor in world.executors.values() {
        assert!(executor.stored.is_empty() && executor.running.is_empty());
    }
    let mut known = world.machine.executors().values();
    assert!(known.all(|it| it.wide_tasks + it.narrow_tasks == 0) && world.machine.jobs.is_empty());
    (whole, failed)
}

#[test]
fn whatever_goes_wrong_each_row_counts_once_and_nothing_is_left() {
    let (mut whole, mut failed) = (0, 0);
    for seed in 0..SCHEDULES {
        let counts = std::panic::catch_unwind(|| check(seed));
        let counts = counts.unwrap_or_else(|_| panic!("seed {seed}"));
        (whole, failed) = (whole + counts.0, failed + counts.1);
    }
    println!("{whole} queries were whole and {failed} failed");
    assert!(whole > failed * 40, "{whole} whole and {failed} failed");
}
