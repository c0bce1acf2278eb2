//! What clients share, what they keep to themselves, and what outlives the scheduler.

use crate::fixture::{parcels, write_parquet};
use crate::harness::Cluster;

#[tokio::test]
async fn tables_views_and_schemas_are_shared_and_outlive_the_scheduler() {
    let mut cluster = Cluster::start(1).await.with_parcels().await;
    let author = cluster.session().await;
    author.run("CREATE SCHEMA reports").await;
    let view = "CREATE VIEW reports.heavy AS SELECT id FROM parcels WHERE grams > 1990";
    author.run(view).await;
    author.run("DROP TABLE depots").await;

    cluster.restart_scheduler().await;
    let reader = cluster.session().await;
    assert_eq!(
        reader.rows("SELECT sum(id) FROM reports.heavy").await,
        ["4990"]
    );
    let tables = "SELECT table_schema, table_name, table_type FROM information_schema.tables
                  WHERE table_schema IN ('public', 'reports') ORDER BY 1";
    let expected = ["public, parcels, BASE TABLE", "reports, heavy, VIEW"];
    assert_eq!(reader.rows(tables).await, expected);
}

#[tokio::test]
async fn a_refused_change_leaves_the_catalog_as_it_was() {
    let cluster = Cluster::start(1).await;
    let session = cluster.session().await;
    session.run("CREATE VIEW one AS SELECT 1 n").await;
    session
        .run("CREATE VIEW two AS SELECT n + 1 n FROM one")
        .await;
    for (sql, cause) in [
        ("CREATE VIEW one AS SELECT 5 n", "already exists"),
        ("CREATE OR REPLACE VIEW one AS SELECT n FROM two", "itself"),
        ("DROP TABLE one", "is a view"),
        ("DROP SCHEMA public CASCADE", "cannot be dropped"),
        ("CREATE VIEW system.mine AS SELECT 1", "built in"),
    ] {
        let error = session.error(sql).await;
        assert!(error.contains(cause), "{sql}: {error}");
        assert_eq!(session.rows("SELECT n FROM two").await, ["2"]);
    }
}

#[tokio::test]
async fn the_next_query_sees_new_and_replaced_files() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let totals = "SELECT count(*), max(id), sum(id) FROM parcels";
    assert_eq!(session.rows(totals).await, ["1000, 1000, 500500"]);
    // A bare count comes from statistics, which are kept between queries.
    let count = "SELECT count(*) FROM parcels";
    cluster.check(&[(count, &["1000"])]).await;
    let ninth = cluster.path("parcels/8.parquet");
    write_parquet(&ninth, &parcels(1001, 1010), 100).await;
    cluster.check(&[(count, &["1010"])]).await;
    assert_eq!(session.rows(totals).await, ["1010, 1010, 510555"]);
    write_parquet(&ninth, &parcels(2001, 2010), 100).await;
    assert_eq!(session.rows(totals).await, ["1010, 2010, 520555"]);
}

#[tokio::test]
async fn a_setting_lasts_for_its_session_alone() {
    let cluster = Cluster::start(1).await;
    let (one, other) = (cluster.session().await, cluster.session().await);
    one.run("SET volley.shuffle_partitions = 7").await;
    let show = "SHOW volley.shuffle_partitions";
    assert_eq!(one.rows(show).await, ["volley.shuffle_partitions, 7"]);
    assert_eq!(other.rows(show).await, ["volley.shuffle_partitions, NULL"]);
    one.run("RESET volley.shuffle_partitions").await;
    assert_eq!(one.rows(show).await, other.rows(show).await);
}

#[tokio::test]
async fn a_setting_reaches_the_executors() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    session
        .set("datafusion.execution.time_zone", "+02:00")
        .await;
    let moment = "SELECT to_timestamp('2020-01-01T10:00:' || id) FROM parcels WHERE id = 30";
    assert_eq!(session.rows(moment).await, ["2020-01-01T10:00:30+02:00"]);
}
