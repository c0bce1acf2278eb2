//! `EXPLAIN`, `EXPLAIN ANALYZE` and the system tables.

use crate::harness::Cluster;

const JOIN: &str = "SELECT town, sum(grams) FROM parcels JOIN depots USING (depot) GROUP BY town";

#[tokio::test]
async fn explain_shows_the_exchanges_that_the_settings_choose_and_runs_nothing() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let explain = format!("EXPLAIN {JOIN}");
    let small = cluster.session().await.rows(&explain).await;
    assert_eq!(small.len(), 1, "{small:?}");

    let session = cluster.staged_session().await;
    let plan = session.text(&explain).await;
    assert!(plan.contains("exchange=broadcast"), "{plan}");
    session.set("volley.broadcast_bytes", 0).await;
    session.set("volley.shuffle_partitions", 5).await;
    let plan = session.text(&explain).await;
    assert!(!plan.contains("exchange=broadcast"), "{plan}");
    assert_eq!(plan.matches("buckets=5").count(), 3, "{plan}");
    assert_eq!(
        session.rows("SELECT count(*) FROM system.tasks").await,
        ["0"]
    );
}

#[tokio::test]
async fn explain_analyze_sums_what_the_executors_measured() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let plan = session.text(&format!("EXPLAIN ANALYZE {JOIN}")).await;
    for (line, figure) in [
        ("exchange=broadcast", "rows=4, shuffled_bytes="),
        ("exchange=result", "rows=3,"),
        ("exchange=result", "time="),
        ("HashJoinExec", "[output_rows=300,"),
        ("HashJoinExec", "elapsed_compute="),
    ] {
        let line = plan.lines().find(|it| it.contains(line)).unwrap();
        assert!(line.contains(figure), "no {figure} in {line}");
    }
}

#[tokio::test]
async fn the_system_tables_tell_what_ran_where() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    session.rows(JOIN).await;
    session.error("SELECT id / 0 FROM parcels").await;
    let queries = "SELECT state, output_rows, error LIKE '%zero%' FROM system.queries
                   ORDER BY query_id";
    let expected = ["finished, 3, NULL", "failed, NULL, true"];
    session.eventually(queries, &expected).await;
    let spread = "SELECT count(DISTINCT executor_id), count(*) > 8, max(attempt)
                  FROM system.tasks t JOIN system.queries q USING (query_id)
                  WHERE q.state = 'finished' AND t.state = 'finished'";
    assert_eq!(session.rows(spread).await, ["2, true, 0"]);
}
