//! Answers that go wrong when a plan is divided carelessly, under every way of dividing it.

use arrow::datatypes::DataType;

use crate::fixture::create_table;
use crate::harness::Cluster;
use crate::layouts::layout;

const PARCELS_OF_BLY: &str = "SELECT count(*), sum(p.grams) FROM parcels p
                              JOIN depots d ON p.depot = d.depot WHERE d.town = 'Bly'";

async fn check(cases: &[(&str, &[&str])]) {
    let cluster = Cluster::start(2).await.with_parcels().await;
    cluster.check(cases).await;
}

#[tokio::test]
async fn each_row_is_read_by_one_task() {
    check(&[
        (
            "SELECT count(*), sum(grams) FROM parcels",
            &["1000, 1001000"],
        ),
        (
            "SELECT count(*), sum(g) FROM
             (SELECT grams g FROM parcels UNION ALL SELECT id FROM parcels) u",
            &["2000, 1501500"],
        ),
        (
            "SELECT count(*), sum(g) FROM
             (SELECT max(grams) g FROM parcels UNION ALL SELECT min(grams) FROM parcels
              UNION ALL SELECT count(*) FROM depots) u",
            &["3, 2006"],
        ),
        (
            "SELECT count(*), sum(g) FROM (SELECT id g FROM parcels UNION ALL SELECT 7
             UNION ALL SELECT value FROM generate_series(1, 4))",
            &["1005, 500517"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn unmatched_rows_come_out_once() {
    check(&[
        (
            "SELECT count(*), count(p.id) FROM depots d LEFT JOIN parcels p ON d.depot = p.depot",
            &["301, 300"],
        ),
        (
            "SELECT count(*), count(p.id), count(d.depot)
             FROM depots d FULL JOIN parcels p ON d.depot = p.depot",
            &["1001, 1000, 301"],
        ),
        (
            "SELECT count(*) FROM depots d
             WHERE NOT EXISTS (SELECT 1 FROM parcels p WHERE p.depot = d.depot)",
            &["1"],
        ),
        (
            "SELECT count(*) FROM depots d JOIN parcels p ON p.depot < d.depot",
            &["1300"],
        ),
        (
            "SELECT count(*) FROM depots d LEFT JOIN parcels p ON p.depot < d.depot",
            &["1301"],
        ),
        ("SELECT count(*) FROM depots CROSS JOIN parcels", &["4000"]),
        (
            "SELECT sum(id) FROM depots CROSS JOIN parcels",
            &["2002000"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn not_in_sees_the_nulls_of_other_tasks() {
    check(&[
        (
            "SELECT count(*) FROM parcels WHERE depot NOT IN (SELECT depot FROM depots)",
            &["700"],
        ),
        (
            "SELECT count(*) FROM parcels WHERE depot NOT IN (SELECT nullif(depot, 77) FROM depots)",
            &["0"],
        ),
        (
            "SELECT count(*) FROM depots WHERE depot NOT IN (SELECT nullif(depot, 5) FROM parcels)",
            &["0"],
        ),
        (
            "SELECT count(*) FROM parcels
             WHERE nullif(depot, 5) NOT IN (SELECT depot FROM depots WHERE depot > 100)",
            &["1000"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn scalar_subqueries_reach_later_stages() {
    check(&[
        (
            "SELECT count(*) FROM parcels WHERE grams > (SELECT avg(grams) FROM parcels)",
            &["500"],
        ),
        (
            "SELECT depot FROM parcels GROUP BY depot
             HAVING sum(grams) > (SELECT sum(grams) / 10 FROM parcels) ORDER BY 1",
            &["0", "6", "7", "8", "9"],
        ),
        (
            "SELECT (SELECT count(*) FROM parcels WHERE id % 2 = 0) AS evens,
                    (SELECT count(*) FROM parcels WHERE id % 5 = 0) AS fifths
             FROM depots WHERE town = 'Aix'",
            &["500, 200"],
        ),
        (
            "SELECT count(*) FROM parcels WHERE id > (SELECT id FROM parcels WHERE id < 0)",
            &["0"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_runtime_filter_waits_for_no_other_process() {
    for slots in [1, 2] {
        let cluster = Cluster::start(slots).await.with_parcels().await;
        let by_nested_loops = "SELECT count(*), count(p.id) FROM depots d
                               LEFT JOIN parcels p ON p.depot < d.depot";
        for (layout, session) in cluster.every_layout().await {
            let filters = "datafusion.optimizer.enable_dynamic_filter_pushdown";
            session.set(filters, true).await;
            assert_eq!(
                session.rows(PARCELS_OF_BLY).await,
                ["100, 99200"],
                "{layout}"
            );
            assert_eq!(
                session.rows(by_nested_loops).await,
                ["1301, 1300"],
                "{layout}"
            );
        }
    }
}

#[tokio::test]
async fn a_task_that_stops_reading_cuts_off_no_other() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    // Fifteen tasks have nothing to build from, and so leave their many small batches unread.
    let layout = layout(
        "volley.small_query_bytes=0 volley.shuffle_partitions=16 volley.broadcast_bytes=0
         volley.disabled_rewrites='runtime_filters' datafusion.execution.batch_size=8",
    );
    let session = cluster.session_with(&layout).await;
    session.set("volley.task_bytes", 1).await;
    let plan = session
        .text(&format!("EXPLAIN ANALYZE {PARCELS_OF_BLY}"))
        .await;
    assert!(plan.contains("HashJoinExec: mode=Partitioned"), "{plan}");
    assert!(plan.contains("tasks=16"), "{plan}");
    for _ in 0..100 {
        assert_eq!(session.rows(PARCELS_OF_BLY).await, ["100, 99200"]);
    }
}

#[tokio::test]
async fn every_kind_of_exchange_passes_each_row_once() {
    let cluster = Cluster::start(2).await;
    let files = (0..4).map(|file| format!("SELECT value ticket_no FROM range({file}, 1000000, 4)"));
    cluster.add_table("tickets", files).await;
    let session = cluster.staged_session().await;
    session.set("volley.task_bytes", "1MiB").await;
    session.set("volley.shuffle_partitions", 16).await;
    for rows in [
        "SELECT ticket_no, count(*) n FROM tickets GROUP BY ticket_no",
        "SELECT ticket_no, count(*) OVER (PARTITION BY lot) n
         FROM (SELECT ticket_no, (random() * 50)::int lot FROM tickets)",
        "SELECT ticket_no, row_number() OVER (ORDER BY lot) n
         FROM (SELECT ticket_no, random() lot FROM tickets)",
    ] {
        let sql = format!("SELECT count(*), count(DISTINCT ticket_no) FROM ({rows}) WHERE n > 0");
        assert_eq!(session.rows(&sql).await, ["1000000, 1000000"], "{rows}");
    }
}

#[tokio::test]
async fn a_stage_with_nothing_to_read_ends() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let folder = cluster.path("returns");
    std::fs::create_dir(&folder).unwrap();
    let no_files = create_table("returns (id BIGINT)", &folder);
    cluster.session().await.run(&no_files).await;
    cluster
        .check(&[
            ("SELECT id FROM returns GROUP BY id ORDER BY id", &[]),
            (
                "SELECT count(*), count(r.id) FROM parcels p LEFT JOIN returns r ON p.id = r.id",
                &["1000, 0"],
            ),
            (
                "SELECT rank() OVER (ORDER BY grams) FROM parcels WHERE id > 1000",
                &[],
            ),
        ])
        .await;
}

#[tokio::test]
async fn a_window_needs_no_order_that_only_the_planner_knew_of() {
    check(&[
        (
            "SELECT max(n) FROM (SELECT row_number() OVER (PARTITION BY depot ORDER BY id) n
             FROM parcels WHERE depot = 3)",
            &["100"],
        ),
        (
            "SELECT max(n) FROM (SELECT sum(id) OVER (ORDER BY depot) n FROM parcels WHERE depot = 1)",
            &["49600"],
        ),
        (
            "SELECT sum(n * id) FROM (SELECT id, rank() OVER (ORDER BY grams) n
             FROM (SELECT * FROM parcels ORDER BY grams LIMIT 3))",
            &["14"],
        ),
        (
            "SELECT sum(n) FROM (SELECT rank() OVER (PARTITION BY p.id ORDER BY d.depot, town) n
             FROM parcels p JOIN depots d ON p.id = d.depot)",
            &["3"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn limits_windows_and_recursion_see_all_rows() {
    check(&[
        (
            "SELECT id FROM parcels ORDER BY grams DESC LIMIT 2 OFFSET 300",
            &["700", "699"],
        ),
        (
            "SELECT count(*) FROM (SELECT id FROM parcels LIMIT 300 OFFSET 800)",
            &["200"],
        ),
        (
            "SELECT sum(n) FROM
             (SELECT row_number() OVER (PARTITION BY depot ORDER BY id) n FROM parcels)",
            &["50500"],
        ),
        (
            "SELECT sum(n * id) FROM (SELECT id, row_number() OVER (ORDER BY id) n FROM parcels)",
            &["333833500"],
        ),
        (
            "SELECT count(*), sum(n) FROM
             (SELECT count(*) n FROM parcels GROUP BY ROLLUP (depot, id % 4))",
            &["31, 3000"],
        ),
        (
            "WITH RECURSIVE chain(id) AS (SELECT min(id) FROM parcels
               UNION ALL SELECT p.grams FROM chain c JOIN parcels p ON p.id = c.id)
             SELECT count(*), max(id) FROM chain",
            &["11, 1024"],
        ),
        (
            "SELECT count(*) FROM (SELECT DISTINCT (depot - 5) * 0.0::double FROM parcels)",
            &["1"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn types_survive_exchanges_and_empty_results() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    for (layout, session) in cluster.every_layout().await {
        let by_dictionary = "SELECT arrow_cast(town, 'Dictionary(Int32, Utf8)') AS t, count(*)
                             FROM depots GROUP BY 1 ORDER BY 1";
        let groups = ["Aix, 1", "Bly, 1", "Cor, 1", "NULL, 1"];
        assert_eq!(session.rows(by_dictionary).await, groups, "{layout}");

        let nothing = "SELECT town, sum(depot) FROM depots WHERE depot < 0 GROUP BY town";
        let stream = session.0.query(nothing).await.unwrap();
        let schema = stream.schema();
        let types = Vec::from_iter(schema.fields().iter().map(|field| field.data_type()));
        assert_eq!(types, [&DataType::Utf8, &DataType::Int64], "{layout}");
        assert_eq!(stream.collect_batches().await.unwrap(), [], "{layout}");
    }
}

#[tokio::test]
async fn a_materialised_body_runs_once() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let sql = "WITH once AS MATERIALIZED (SELECT id, random() r FROM parcels)
               SELECT count(*) FROM once a JOIN once b ON a.id = b.id AND a.r = b.r";
    for (layout, session) in cluster.every_layout().await {
        session
            .set("datafusion.sql_parser.dialect", "postgresql")
            .await;
        assert_eq!(session.rows(sql).await, ["1000"], "{layout}");
    }
}

#[tokio::test]
async fn set_operations_count_duplicates() {
    check(&[
        (
            "SELECT count(*) FROM
             (SELECT depot FROM parcels INTERSECT ALL SELECT id % 5 FROM parcels WHERE id <= 15)",
            &["15"],
        ),
        (
            "SELECT count(*) FROM (SELECT nullif(depot, 0) FROM parcels
             EXCEPT ALL SELECT nullif(depot, 0) FROM depots)",
            &["997"],
        ),
        (
            "SELECT count(*) FROM (SELECT depot FROM parcels EXCEPT SELECT depot FROM depots)",
            &["7"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn zero_and_negative_zero_tie() {
    let zeros =
        |sql| format!("WITH z AS (SELECT id, (id % 2 - 0.5) * 0.0::double f FROM parcels) {sql}");
    check(&[
        (
            &zeros("SELECT max(n) FROM (SELECT rank() OVER (ORDER BY f) n FROM z)"),
            &["1"],
        ),
        (
            &zeros("SELECT min(n) FROM (SELECT count(*) OVER (PARTITION BY f) n FROM z)"),
            &["1000"],
        ),
        (&zeros("SELECT count(*) FROM z GROUP BY f"), &["1000"]),
        (
            &zeros("SELECT count(*) FROM z a JOIN z b ON a.f = b.f WHERE b.id <= 2"),
            &["2000"],
        ),
        (
            &zeros("SELECT id FROM z ORDER BY f, id LIMIT 2"),
            &["1", "2"],
        ),
        (
            &zeros("SELECT first_value(id ORDER BY f, id) FROM z"),
            &["1"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_sliding_deviation_of_equal_values_is_zero() {
    check(&[(
        "SELECT round(stddev(k) OVER pair, 3), round(stddev_pop(k) OVER pair, 3)
         FROM (VALUES (1, 97), (2, 13), (3, 5), (4, 5), (5, 5)) t(id, k)
         WINDOW pair AS (ORDER BY id ROWS 1 PRECEDING) ORDER BY id",
        &[
            "NULL, 0.0",
            "59.397, 42.0",
            "5.657, 4.0",
            "0.0, 0.0",
            "0.0, 0.0",
        ],
    )])
    .await;
}
