//! Executors that die, freeze, join and stay busy while queries run.

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use nix::sys::signal::Signal;
use tokio::net::TcpListener;
use volley_client::Error;

use crate::harness::{Cluster, ENDLESS, PATIENCE, eventually};

/// The doomed executor advertises a socket of the test's. The first call on it comes from a later
/// stage, which is the moment to kill the executor.
async fn survives_a_kill_between_stages(sql: &str, expected: &[&str]) {
    let mut cluster = Cluster::start(1).await.with_parcels().await;
    for partitions in [1, 3, 16] {
        let trap = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = trap.local_addr().unwrap().to_string();
        let flags = ["--cores", "1", "--advertise", &address];
        cluster.add_executor(&flags).await;
        let doomed = cluster.executors.pop();
        let session = cluster.staged_session().await;
        session.set("volley.shuffle_partitions", partitions).await;

        let kill_at_first_fetch = async move {
            let fetch = tokio::time::timeout(PATIENCE, trap.accept()).await;
            assert!(fetch.is_ok(), "nothing was fetched from the executor");
            drop(doomed);
        };
        let (rows, ()) = tokio::join!(session.rows(sql), kill_at_first_fetch);
        assert_eq!(rows, expected, "{partitions} partitions");
        cluster.await_executors().await;
    }
}

#[tokio::test]
async fn lost_outputs_of_an_aggregate_are_computed_again() {
    let sql = "SELECT depot, count(*) FROM parcels GROUP BY depot ORDER BY depot";
    let expected = Vec::from_iter((0..10).map(|depot| format!("{depot}, 100")));
    let expected = Vec::from_iter(expected.iter().map(String::as_str));
    survives_a_kill_between_stages(sql, &expected).await;
}

#[tokio::test]
async fn lost_inputs_of_a_join_are_computed_again() {
    let sql = "SELECT town, count(*) FROM parcels JOIN depots USING (depot) GROUP BY 1 ORDER BY 1";
    survives_a_kill_between_stages(sql, &["Aix, 100", "Bly, 100", "NULL, 100"]).await;
}

#[tokio::test]
async fn a_stage_that_routes_at_random_neither_loses_nor_doubles_rows() {
    let sql = "SELECT sum(n), sum(total) FROM
               (SELECT count(*) n, sum(id) total FROM parcels GROUP BY (random() * 50)::int)";
    survives_a_kill_between_stages(sql, &["1000, 500500"]).await;
}

#[tokio::test]
async fn a_window_over_ranges_survives_a_loss() {
    let sql = "SELECT sum(total), sum(previous) FROM (SELECT sum(grams) OVER (ORDER BY id) total,
               lag(id) OVER (ORDER BY id) previous FROM parcels)";
    survives_a_kill_between_stages(sql, &["334334000, 499500"]).await;
}

#[tokio::test]
async fn a_frozen_executor_is_given_up_and_joins_again_when_it_wakes() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    cluster.executors[1].signal(Signal::SIGSTOP);
    let total = session.rows("SELECT sum(grams) FROM parcels").await;
    assert_eq!(total, ["1001000"]);
    let copies = "SELECT executor_id, state FROM system.tasks WHERE attempt > 0";
    assert_eq!(session.rows(copies).await, ["1, finished"]);
    let executors = "SELECT executor_id FROM system.executors";
    session.eventually(executors, &["1"]).await;
    cluster.executors[1].signal(Signal::SIGCONT);
    session.eventually(executors, &["1", "3"]).await;
}

#[tokio::test]
async fn busy_executors_are_not_taken_for_dead_and_a_dropped_query_frees_them() {
    let cluster = Cluster::start(2).await;
    let session = cluster.session().await;
    let queries = [
        session.0.query(ENDLESS).await.unwrap(),
        session.0.query(ENDLESS).await.unwrap(),
    ];
    let load = "SELECT executor_id, running_tasks FROM system.executors";
    session.eventually(load, &["1, 1", "2, 1"]).await;
    // Longer than an executor may be silent.
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(session.rows(load).await, ["1, 1", "2, 1"]);

    drop(queries);
    session.eventually(load, &["1, 0", "2, 0"]).await;
    assert_eq!(session.rows("SELECT 6 * 7").await, ["42"]);
}

#[tokio::test]
async fn a_query_outlives_its_only_executor() {
    let mut cluster = Cluster::start(1).await.with_parcels().await;
    let session = cluster.staged_session().await;
    cluster.executors[0].signal(Signal::SIGSTOP);
    let replace_the_executor = async {
        let load = "SELECT running_tasks FROM system.executors";
        session.eventually(load, &["1"]).await;
        cluster.executors.clear();
        cluster.await_executors().await;
        cluster.add_executor(&["--cores", "2"]).await;
    };
    let total = session.rows("SELECT sum(grams) FROM parcels");
    assert_eq!(tokio::join!(total, replace_the_executor).0, ["1001000"]);
}

const TICKETS: usize = 1_000_000;

/// Three executors, and `tickets(n)` with each number below `TICKETS` once, in scattered order.
async fn with_tickets() -> Cluster {
    let cluster = Cluster::start(3).await;
    let files = (0..4)
        .map(|file| format!("SELECT value * 7919 % {TICKETS} n FROM range({file}, {TICKETS}, 4)"));
    cluster.add_table("tickets", files).await;
    cluster
}

#[tokio::test]
async fn unrepeatable_stages_count_each_row_once_after_a_reader_has_finished() {
    let mut cluster = with_tickets().await;
    for (rows, reader) in [
        // Routed by `random()`.
        (
            "SELECT n FROM (SELECT DISTINCT n, random() r FROM tickets)",
            2,
        ),
        // In ranges from a sample of `random()`, whose row counts the plan comes to hold.
        (
            "SELECT row_number() OVER (ORDER BY r) n FROM (SELECT random() r FROM tickets)",
            4,
        ),
    ] {
        let session = cluster.staged_session().await;
        session.set("volley.shuffle_partitions", 16).await;
        let sql = format!(
            "SELECT sum(c), count(*) FROM (SELECT count(*) c FROM ({rows}) GROUP BY n % {TICKETS})"
        );
        let kill_a_writer = async {
            let has_read = format!(
                "SELECT count(*) > 0 FROM system.tasks t JOIN system.queries q USING (query_id)
                 WHERE stage = {reader} AND t.state = 'finished' AND q.state = 'running'"
            );
            session.eventually(&has_read, &["true"]).await;
            cluster.executors.remove(0);
        };
        let (counts, ()) = tokio::join!(session.rows(&sql), kill_a_writer);
        assert_eq!(counts, [format!("{TICKETS}, {TICKETS}")], "{rows}");
    }
}

#[tokio::test]
async fn a_result_goes_on_from_the_row_that_the_client_had_reached() {
    let mut cluster = with_tickets().await;
    let session = cluster.session().await;
    session.set("volley.small_query_bytes", 0).await;
    let sql = "SELECT n, repeat('x', 100) FROM tickets GROUP BY n";
    let mut rows = session.0.query(sql).await.unwrap();
    let mut batches = Vec::from_iter(rows.try_next().await.unwrap());
    let holder = "SELECT executor_id FROM system.tasks WHERE task = 0 ORDER BY stage DESC LIMIT 1";
    cluster
        .executors
        .remove(session.text(holder).await.parse::<usize>().unwrap() - 1);
    batches.extend(rows.collect_batches().await.unwrap());

    let columns = batches
        .iter()
        .map(|batch| batch.column(0).as_primitive::<Int64Type>());
    let mut numbers = Vec::from_iter(columns.flat_map(|column| column.values().to_vec()));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..TICKETS as i64));
    let again = "SELECT max(attempt) FROM system.tasks WHERE task = 0 GROUP BY stage ORDER BY stage DESC LIMIT 1";
    assert_ne!(session.text(again).await, "0");
}

#[tokio::test]
async fn rows_that_would_come_out_differently_are_never_mixed_with_those_sent() {
    let mut cluster = Cluster::start(2).await;
    let session = cluster.session().await;
    let mut rows = session
        .0
        .query("SELECT value + random() FROM range(100000000)")
        .await
        .unwrap();
    rows.try_next().await.unwrap();
    cluster.executors.remove(0);
    let error = rows.collect_batches().await.unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable(it) if it.contains("run the query again")),
        "{error}"
    );
}

#[tokio::test]
async fn sigterm_lets_an_executor_finish_its_part_and_nothing_is_redone() {
    let mut cluster = with_tickets().await;
    let session = cluster.staged_session().await;
    let mut rows = session
        .0
        .query("SELECT n, repeat('x', 100) FROM tickets GROUP BY n")
        .await
        .unwrap();
    let first = rows.try_next().await.unwrap().unwrap();
    let mut leaving = cluster.executors.remove(0);
    leaving.signal(Signal::SIGTERM);
    let rest = rows.collect_batches().await.unwrap();
    assert_eq!(
        first.num_rows() + rest.iter().map(|it| it.num_rows()).sum::<usize>(),
        TICKETS
    );
    eventually("its exit", || leaving.0.try_wait().unwrap().is_some()).await;
    assert!(leaving.0.wait().unwrap().success());
    // A copy of a straggler is the only attempt that is cancelled, and none fails.
    let redone = "SELECT count(*) FROM (SELECT 1 FROM system.tasks WHERE state <> 'cancelled'
                  GROUP BY stage, task HAVING count(*) > 1)";
    assert_eq!(session.rows(redone).await, ["0"]);
}

#[tokio::test]
async fn a_drain_that_takes_too_long_ends_and_the_task_moves() {
    let mut cluster = Cluster::start(0).await;
    for _ in 0..2 {
        cluster
            .add_executor(&["--cores=1", "--drain-timeout=200ms"])
            .await;
    }
    let session = cluster.session().await;
    let _query = session.0.query(ENDLESS).await.unwrap();
    let load = "SELECT executor_id, running_tasks FROM system.executors";
    session.eventually(load, &["1, 1", "2, 0"]).await;
    cluster.executors[0].signal(Signal::SIGTERM);
    session.eventually(load, &["2, 1"]).await;
}
