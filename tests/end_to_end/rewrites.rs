//! Each rewrite takes effect where it should, and not once it is switched off.

use crate::fixture::create_table;
use crate::harness::{Cluster, stdout, volley};

/// Whether the plan of `sql` has `mark`, with the rewrite and without; the answer is the same.
async fn check(rewrite: &str, sql: &str, mark: &str, expected: &[&str]) {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    session.set("volley.shuffle_partitions", 4).await;
    for (disabled, is_marked) in [("", true), (rewrite, false)] {
        session.set("volley.disabled_rewrites", disabled).await;
        let plan = session.text(&format!("EXPLAIN ANALYZE {sql}")).await;
        assert_eq!(plan.contains(mark), is_marked, "{mark}: {plan}");
        assert_eq!(session.rows(sql).await, expected);
    }
}

#[tokio::test]
async fn conditions_rule_out_row_groups() {
    let sql = "SELECT sum(grams) FROM parcels WHERE id BETWEEN 125 AND 126";
    check("parquet_scan", sql, "[grams], row_groups=2", &["502"]).await;
}

#[tokio::test]
async fn join_keys_reach_the_scan_under_an_aggregate() {
    let sql = "SELECT total FROM depots JOIN
               (SELECT depot, sum(grams) total FROM parcels GROUP BY depot) USING (depot)
               WHERE town = 'Bly'";
    let mark = "rows_dropped_by_runtime_filters=900";
    check("runtime_filters", sql, mark, &["99200"]).await;
}

#[tokio::test]
async fn files_in_key_order_are_grouped_without_an_exchange() {
    let sql = "SELECT max(total) FROM (SELECT sum(grams) total FROM parcels GROUP BY id)";
    check("clustering", sql, "4 ranges of id", &["2000"]).await;
}

#[tokio::test]
async fn a_repeated_aggregate_runs_once() {
    let sql = "WITH t AS (SELECT depot, sum(grams) total FROM parcels GROUP BY depot)
               SELECT depot FROM t WHERE total = (SELECT max(total) FROM t)";
    check("shared_subplans", sql, "exchange=share", &["0"]).await;
}

#[tokio::test]
async fn every_spelling_of_the_last_row_of_each_group_reduces_early() {
    let last = "OVER (PARTITION BY depot ORDER BY id DESC)";
    for rows in [
        format!("SELECT id FROM parcels QUALIFY row_number() {last} = 1"),
        format!("SELECT id FROM (SELECT id, rank() {last} n FROM parcels) WHERE n <= 1"),
        format!("SELECT id FROM (SELECT id, dense_rank() {last} n FROM parcels) WHERE 2 > n"),
        "SELECT DISTINCT ON (depot) id FROM parcels ORDER BY depot, id DESC".to_owned(),
        "SELECT last_value(id ORDER BY id) id FROM parcels GROUP BY depot".to_owned(),
    ] {
        let sql = format!("SELECT sum(id) FROM ({rows})");
        check("top_per_group", &sql, "TopPerGroupExec", &["9955"]).await;
    }
}

#[tokio::test]
async fn a_window_without_partitions_runs_in_ranges() {
    let sql = "SELECT sum(tile) FROM (SELECT ntile(3) OVER (ORDER BY id) tile FROM parcels)";
    check("range_windows", sql, "exchange=runs, tasks=4", &["1999"]).await;
}

#[tokio::test]
async fn grouping_sets_are_made_from_groups() {
    let sql = "SELECT count(*), sum(n) FROM (SELECT count(*) n FROM parcels GROUP BY CUBE (depot))";
    check("rollup", sql, "mode=PartialReduce", &["11, 2000"]).await;
}

#[tokio::test]
async fn a_large_rollup_goes_from_level_to_level() {
    let sql = "SELECT count(*), sum(n), sum(level) FROM
               (SELECT count(*) n, grouping(a.id, a.depot, b.id) AS level FROM parcels a, parcels b
                WHERE b.id <= 50 GROUP BY ROLLUP (a.depot, a.id, b.id))";
    check(
        "rollup",
        sql,
        "mode=PartialReduce",
        &["51011, 200000, 1057"],
    )
    .await;
}

#[tokio::test]
async fn the_selective_join_goes_first_wherever_it_is_written() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let sql = "SELECT count(*) FROM parcels a JOIN parcels b ON a.depot = b.depot
               JOIN depots d ON b.id = d.depot AND d.town = 'Cor'";
    session
        .set("volley.disabled_rewrites", "runtime_filters")
        .await;
    let plan = session.text(&format!("EXPLAIN ANALYZE {sql}")).await;
    assert!(!plan.contains("rows=100000"), "{plan}");
    assert_eq!(session.rows(sql).await, ["100"]);
}

/// After a change of plans, read the difference and accept it with `INSTA_UPDATE=always`.
#[tokio::test]
async fn the_stages_of_tpch_are_as_recorded() {
    let cluster = Cluster::start(2).await;
    let mut prepare = volley();
    prepare.args(["bench", "tpch", "--scale", "0.01", "--prepare", "--data"]);
    stdout(&prepare.arg(cluster.path("data")).output().unwrap());
    let folder = cluster.path("data/tpch-sf0.01");
    let session = cluster.session().await;
    for table in "customer lineitem nation orders part partsupp region supplier".split(' ') {
        session.run(&create_table(table, &folder.join(table))).await;
    }
    session.set("volley.small_query_bytes", 0).await;
    for name in (1..=22).map(|number| format!("q{number:02}")) {
        let sql = std::fs::read_to_string(folder.join(format!("queries/{name}.sql"))).unwrap();
        let plan = session.text(&format!("EXPLAIN {sql}")).await;
        let lines = plan.lines().filter(|line| !line.contains("ProjectionExec"));
        let outline = Vec::from_iter(lines).join("\n");
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, outline);
        });
    }
}
