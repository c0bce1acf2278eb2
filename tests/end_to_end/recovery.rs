//! Executors that die, freeze, join and stay busy while queries run.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::net::TcpListener;

use crate::harness::{Cluster, PATIENCE};

const ENDLESS: &str = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000)";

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
    let frozen = Pid::from_raw(cluster.executors[1].0.id() as i32);
    kill(frozen, Signal::SIGSTOP).unwrap();
    let total = session.rows("SELECT sum(grams) FROM parcels").await;
    assert_eq!(total, ["1001000"]);
    let executors = "SELECT executor_id FROM system.executors";
    assert_eq!(session.rows(executors).await, ["1"]);
    kill(frozen, Signal::SIGCONT).unwrap();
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
    let frozen = Pid::from_raw(cluster.executors[0].0.id() as i32);
    kill(frozen, Signal::SIGSTOP).unwrap();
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
