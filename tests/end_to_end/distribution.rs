//! Answers that go wrong when a plan is divided carelessly, under every way of dividing it.

use arrow::datatypes::DataType;

use crate::harness::{Cluster, Session};

/// Sessions at 1, 3 and 16 partitions, with and without broadcast, with hash and sort-merge joins.
pub async fn every_layout(cluster: &Cluster) -> Vec<(String, Session)> {
    let mut sessions = vec![("defaults".to_owned(), cluster.session().await)];
    for partitions in [1, 3, 16] {
        for (broadcast, hash_join) in [("1GiB", true), ("0", true), ("1GiB", false), ("0", false)] {
            let session = cluster.staged_session().await;
            session.set("volley.shuffle_partitions", partitions).await;
            session.set("volley.broadcast_bytes", broadcast).await;
            let prefer_hash_join = "datafusion.optimizer.prefer_hash_join";
            session.set(prefer_hash_join, hash_join).await;
            let name = format!("{partitions} partitions, broadcast {broadcast}, hash {hash_join}");
            sessions.push((name, session));
        }
    }
    sessions
}

async fn check(cases: &[(&str, &[&str])]) {
    let cluster = Cluster::start(2).await.with_parcels().await;
    for (layout, session) in every_layout(&cluster).await {
        for (sql, expected) in cases {
            assert_eq!(session.rows(sql).await, *expected, "{sql} with {layout}");
        }
    }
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
    check(&[(
        "SELECT count(*), sum(p.grams) FROM parcels p JOIN depots d ON p.depot = d.depot
         WHERE d.town = 'Bly'",
        &["100, 99200"],
    )])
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
    for (layout, session) in every_layout(&cluster).await {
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
    for (layout, session) in every_layout(&cluster).await {
        session
            .set("datafusion.sql_parser.dialect", "postgresql")
            .await;
        assert_eq!(session.rows(sql).await, ["1000"], "{layout}");
    }
}

#[tokio::test]
async fn set_operations_count_duplicates() {
    check(&[
("SELECT count(*) FROM (SELECT depot FROM parcels INTERSECT ALL SELECT id % 5 FROM parcels WHERE id <= 15)", &["15"]),
("SELECT count(*) FROM (SELECT nullif(depot, 0) FROM parcels EXCEPT ALL SELECT nullif(depot, 0) FROM depots)", &["997"]),
("SELECT count(*) FROM (SELECT depot FROM parcels EXCEPT SELECT depot FROM depots)", &["7"]),
]).await;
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
