//! Operators whose rows do not fit in an executor's memory, and joins with a hot key.

use crate::harness::{Cluster, HELD, Session};
use crate::process::volley_on_a_small_disk;

const ROWS: u64 = 600_000;

/// `events(id, hot, note)` takes about 100 MB in memory. Half of its rows have `hot` 0.
async fn add_events(cluster: &Cluster) {
    let files = (0..4).map(|file| {
        format!(
            "SELECT value * 7919 % {ROWS} id, CASE WHEN value % 8 < 4 THEN 0 ELSE value END hot,
                    repeat('x', 120) || (value + {ROWS} * 2) note FROM range({file}, {ROWS}, 4)"
        )
    });
    cluster.add_table("events", files).await;
}

async fn spills(session: &Session, sql: &str) -> bool {
    session
        .text(&format!("EXPLAIN ANALYZE {sql}"))
        .await
        .contains("spill_count")
}

#[tokio::test]
async fn sorts_aggregates_windows_and_joins_spill_and_stay_near_the_limit() {
    let mut cluster = Cluster::start(0).await;
    cluster
        .add_executor(&["--cores", "1", "--memory", "64MiB"])
        .await;
    add_events(&cluster).await;
    let session = cluster.staged_session().await;
    // One bucket, so that no operator is saved by being divided.
    session.set("volley.shuffle_partitions", 1).await;
    let ids = ROWS * (ROWS - 1) / 2;
    for (sql, expected) in [
        (
            "SELECT sum(n + length(note) - 127) FROM
             (SELECT note, row_number() OVER (PARTITION BY id < 0 ORDER BY id) - 1 n FROM events)",
            ids,
        ),
        (
            "SELECT count(DISTINCT note) + count(*) - count(DISTINCT id) FROM events",
            ROWS,
        ),
        (
            "SELECT sum(n) FROM (SELECT note, count(*) OVER () n FROM events) WHERE note LIKE '%1200000'",
            ROWS,
        ),
        (
            "SELECT sum(a.id) FROM events a JOIN events b USING (note)",
            ids,
        ),
        (
            "SELECT count(*) FROM events WHERE note NOT IN (SELECT note FROM events WHERE id > 0)",
            1,
        ),
    ] {
        assert_eq!(session.text(sql).await, expected.to_string(), "{sql}");
        session.eventually(HELD, &["0"]).await;
    }
    assert!(
        spills(
            &session,
            "SELECT max(a.id) FROM events a FULL JOIN events b USING (note)"
        )
        .await
    );
    let by_text =
        "SELECT max(n) FROM (SELECT rank() OVER (PARTITION BY id < 0 ORDER BY note) n FROM events)";
    assert!(session.error(by_text).await.contains("partition's text"));
    let peak = cluster.executors[0].mebibytes("VmHWM") - cluster.executors[0].mebibytes("RssFile");
    // A debug build takes about 100 MiB beside its limit.
    assert!(peak < 240, "{peak} MiB");
}

#[tokio::test]
async fn an_operator_that_cannot_spill_moves_to_another_executor_or_says_why_not() {
    let (mut cluster, flags) = (Cluster::start(0).await, ["--cores=1", "--memory=16MiB"]);
    cluster
        .add_executor_of(volley_on_a_small_disk(), &cluster.url.clone(), &flags)
        .await;
    cluster.executors[0].fill_disk();
    let session = cluster.session().await;
    let rows = "(SELECT value * 7919 % 800000 n FROM range(800000))";
    let queries = [
        format!("SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY n) place FROM {rows})"),
        format!("SELECT count(*) FROM (SELECT DISTINCT n FROM {rows})"),
        format!("SELECT count(*) FROM {rows} a JOIN {rows} b USING (n)"),
    ];
    for sql in &queries {
        let error = session.error(sql).await;
        assert!(
            error.contains("4 times") && error.contains("cannot spill"),
            "{sql}: {error}"
        );
    }
    cluster.add_executor(&flags).await;
    for sql in &queries {
        assert_eq!(session.rows(sql).await, ["800000"], "{sql}");
    }
}

#[tokio::test]
async fn the_rows_of_a_hot_key_are_shared_among_the_tasks() {
    let mut cluster = Cluster::start(2).await;
    cluster.add_executor(&["--cores", "2"]).await;
    add_events(&cluster).await;
    let keys =
        (0..2).map(|file| format!("SELECT value * 7 % 70000 k FROM range({file}, 10000, 2)"));
    cluster.add_table("keys", keys).await;
    let session = cluster.session().await;
    for (name, value) in [
        ("small_query_bytes", "0"),
        ("broadcast_bytes", "0"),
        ("disabled_rewrites", "runtime_filters"),
    ] {
        session.set(&format!("volley.{name}"), value).await;
    }
    let matched = ROWS / 2 + (0..70_000).filter(|it| it % 7 == 0 && it % 8 >= 4).count() as u64;
    for (join, expected) in [
        ("", matched),
        ("LEFT", ROWS),
        ("LEFT SEMI", matched),
        ("LEFT ANTI", ROWS - matched),
    ] {
        let sql = format!("SELECT count(note) FROM events {join} JOIN keys ON hot = k");
        assert_eq!(session.text(&sql).await, expected.to_string(), "{sql}");
    }
    let sql = "EXPLAIN ANALYZE SELECT note FROM events LEFT JOIN keys ON hot = k";
    assert!(session.text(sql).await.contains("only hot buckets"));
    let largest_task =
        "SELECT output_rows FROM system.tasks ORDER BY query_id DESC, stage DESC, 1 DESC LIMIT 1";
    assert!(session.text(largest_task).await.parse::<u64>().unwrap() < ROWS / 2);
}

#[tokio::test]
async fn asking_whether_a_key_exists_does_not_try_every_pair_of_equal_ones() {
    let cluster = Cluster::start(1).await;
    let session = cluster.session().await;
    for (outer, inner) in [(600_000, 900_000), (900_000, 600_000)] {
        for (test, share) in [("IN", 2), ("NOT IN", 1)] {
            let sql = format!(
                "SELECT count(*) FROM (SELECT value % 3 k FROM range({outer}))
                 WHERE k {test} (SELECT value % 2 FROM range({inner}))"
            );
            assert_eq!(
                session.text(&sql).await,
                (outer / 3 * share).to_string(),
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn a_large_result_of_a_nested_loop_join_that_spills_arrives_whole() {
    let mut cluster = Cluster::start(0).await;
    cluster
        .add_executor(&["--cores", "2", "--memory", "32MiB"])
        .await;
    let wide = "SELECT value n, repeat('x', 1000) || value body FROM range(30000)";
    cluster.add_table("wide", [wide.to_owned()]).await;
    // Only the first partition has matches, and so only it runs ahead of the reader.
    let bounds = [30_000, 0].map(|bound| format!("SELECT {bound} bound FROM range(3)"));
    cluster.add_table("bounds", bounds).await;
    let session = cluster.session().await;
    session.set("volley.small_query_bytes", 0).await;
    let sql = "SELECT body, bound FROM bounds LEFT JOIN wide ON n < bound";
    assert!(spills(&session, sql).await);
    let batches = session.batches(sql).await;
    assert_eq!(
        batches.iter().map(|it| it.num_rows()).sum::<usize>(),
        90_003
    );
}
