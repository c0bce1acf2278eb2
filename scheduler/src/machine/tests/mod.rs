//! The machine among simulated executors.

mod world;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use volley_proto::report::Outcome;

use self::world::{World, chain};
use super::{Event, Failure, MAX_FAILURES, SILENT_TICKS, STRANDED_TICKS, UNSTARTED_TICKS};

fn failure(world: &World) -> String {
    let failure = world.queries[&1].failure.as_ref();
    failure.map_or_else(String::new, Failure::to_string)
}

#[test]
fn a_plan_travels_once_to_each_executor_and_each_task_runs_once() {
    let mut world = World::with_executors(2);
    world.submit(1, chain(&[6, 4], true));
    world.run_to_end();
    assert_eq!(world.queries[&1].read.len(), 4);
    assert_eq!((world.launches, world.plans_sent), (10, 4));
}

#[test]
fn a_loss_costs_only_the_outputs_that_were_lost() {
    let mut world = World::with_executors(2);
    world.submit(1, chain(&[4, 2], true));
    world.finish_tasks(4);
    world.lose(2);
    world.run_to_end();
    // Two outputs, and the two readers that were running.
    assert_eq!(world.launches, 6 + 2 + 2);
    assert_eq!(world.queries[&1].read.len(), 2);
}

#[test]
fn a_query_error_is_not_retried_and_costs_no_executor() {
    let mut world = World::with_executors(2);
    world.submit(1, chain(&[4], true));
    world.report(0, Some(Outcome::QueryError("no shout".to_owned())));
    assert_eq!(failure(&world), "no shout");
    assert_eq!((world.launches, world.running.len()), (2, 0));
    assert_eq!(world.machine.executors().len(), 2);
}

#[test]
fn a_task_that_kills_executors_is_given_up() {
    let mut world = World::with_executors(10);
    world.submit(1, chain(&[1], true));
    while let Some(&(executor, _)) = world.running.first() {
        world.lose(executor);
    }
    assert!(failure(&world).contains("failed 4 times"));
    assert_eq!(world.machine.executors().len(), 10 - MAX_FAILURES as usize);
}

#[test]
fn a_task_moves_away_from_an_executor_that_failed_it() {
    let mut world = World::with_executors(2);
    world.submit(1, chain(&[1], true));
    let (first, _) = world.running[0];
    world.report(0, Some(Outcome::ExecutorError("disk full".to_owned())));
    assert_ne!(world.running[0].0, first);
}

#[test]
fn a_query_without_executors_fails_after_a_stated_time() {
    for (executors, ticks) in [(0, UNSTARTED_TICKS), (1, SILENT_TICKS + STRANDED_TICKS)] {
        let mut world = World::with_executors(executors);
        world.submit(1, chain(&[1], true));
        (0..ticks).for_each(|_| world.step(Event::Tick));
        assert_eq!(failure(&world), "");
        world.step(Event::Tick);
        assert!(failure(&world).contains("no executor"));
    }
}

#[test]
fn a_short_query_passes_a_long_one() {
    let mut world = World::with_executors(2);
    world.submit(1, chain(&[100, 1], true));
    world.submit(2, chain(&[1], true));
    world.finish_tasks(4);
    assert_eq!(world.queries[&2].read.len(), 1);
}

/// A query may fail only by running out of retries, or to avoid giving a mixed result.
#[test]
fn under_random_losses_every_query_ends_whole_or_fails_and_nothing_is_left() {
    let (mut whole, mut all) = (0, 0);
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let executors = if seed == 0 { 1000 } else { 1 + seed % 5 };
        let mut world = World::with_executors(executors);
        for query in 1..=3 {
            let widths = (0..random.random_range(1..5)).map(|_| random.random_range(1..9));
            let widths = Vec::from_iter(widths);
            world.submit(query, chain(&widths, random.random_bool(0.5)));
        }
        while !world.running.is_empty() {
            let task = random.random_range(0..world.running.len());
            if random.random_bool(0.05) {
                world.lose(world.running[task].0);
                world.join();
            } else {
                world.report(task, None);
            }
        }
        for query in world.queries.values() {
            match &query.failure {
                None => assert!(query.is_whole(), "seed {seed}: {query:?}"),
                Some(failure) => assert!(matches!(failure, Failure::Cluster(_)), "seed {seed}"),
            }
            whole += usize::from(query.failure.is_none());
            all += 1;
        }
        assert!(world.stored.is_empty(), "seed {seed}");
        assert!(world.machine.jobs.is_empty(), "seed {seed}");
    }
    assert!(whole * 10 > all * 9, "{whole} of {all}");
}
