//! Seeded random queries must give the rows that stock DataFusion gives in one partition.

mod queries;

use datafusion::prelude::{SessionConfig, SessionContext};
use rand::SeedableRng;
use rand::rngs::StdRng;

use self::queries::Generator;
use crate::fixture::{create_table, write_parquet};
use crate::harness::{Cluster, Session, rows};

/// Name, rows, files, and the expression of the key `k` over the row number `i`.
const TABLES: [(&str, u32, u32, &str); 5] = [
    // Two that are stored in key order, with file edges that differ and keys that straddle them.
    ("lines", 1500, 4, "i / 4"),
    ("heads", 330, 3, "nullif(i + 20, 99)"),
    (
        "skewed",
        500,
        3,
        "CASE WHEN i % 3 = 0 THEN 7 ELSE nullif(i * 37 % 401, 5) END",
    ),
    (
        "sparse",
        60,
        2,
        "(i * 53 % 61 - 9) * CASE WHEN i % 9 = 0 THEN 900000007 ELSE 5 END",
    ),
    ("few", 7, 1, "nullif(i * 3 % 11, 4)"),
];

/// Every table has the same columns, of which `id` alone is unique and never NULL.
async fn add_tables(cluster: &Cluster) -> SessionContext {
    let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for (name, count, files, key) in TABLES {
        let folder = cluster.path(name);
        for file in 0..files {
            let (start, end) = (count * file / files, count * (file + 1) / files);
            let query = format!(
                "SELECT i id, {key} k, nullif(i * 7 % 23, 3) j, nullif(i % 5, 4)::int g,
                        (nullif(i * 31 % 997, 31) / 4.0 - 40)::decimal(12, 2) v,
                        nullif(repeat('ab', i % 9) || (i % 2), 'ab1') s,
                        date '2020-01-01' + (i * 11 % 90)::int d
                 FROM range({start}, {end}) numbers(i)"
            );
            write_parquet(&folder.join(format!("{file}.parquet")), &query, 40).await;
        }
        let create = create_table(name, &folder);
        cluster.session().await.run(&create).await;
        stock.sql(&create).await.unwrap();
    }
    stock
}

async fn sessions(cluster: &Cluster) -> Vec<Session> {
    let mut sessions = Vec::new();
    for settings in [
        "",
        "small_query_bytes=0",
        "small_query_bytes=0 task_bytes=1 shuffle_partitions=5",
        "small_query_bytes=0 broadcast_bytes=0",
        "small_query_bytes=0 shuffle_partitions=3 disabled_rewrites=parquet_scan,join_order,top_per_group,range_windows",
        "small_query_bytes=0 shuffle_partitions=40 disabled_rewrites=runtime_filters,clustering,shared_subplans,rollup",
    ] {
        let session = cluster.session().await;
        for (name, value) in settings.split(' ').filter_map(|it| it.split_once('=')) {
            session.set(&format!("volley.{name}"), value).await;
        }
        sessions.push(session);
    }
    sessions
}

/// `VOLLEY_TEST_SEEDS=1000` searches further than the default does.
async fn compare(query: fn(&mut Generator) -> String) {
    let mut cluster = Cluster::start(1).await;
    cluster.add_executor(&["--cores", "2"]).await;
    let stock = add_tables(&cluster).await;
    let sessions = sessions(&cluster).await;
    let seeds = std::env::var("VOLLEY_TEST_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut answered = 0;
    for seed in 0..seeds {
        let sql = query(&mut Generator::new(StdRng::seed_from_u64(seed)));
        let frame = stock.sql(&sql).await;
        let frame = frame.unwrap_or_else(|error| panic!("seed {seed}: {sql}\n{error}"));
        let mut expected = rows(&frame.collect().await.unwrap());
        expected.sort();
        answered += u64::from(!expected.is_empty());
        for (index, session) in sessions.iter().enumerate() {
            let mut found = session.rows(&sql).await;
            found.sort();
            let difference = found
                .iter()
                .zip(&expected)
                .find(|(one, other)| one != other);
            assert!(
                found == expected,
                "seed {seed}, session {index}: {sql}\n{} rows for {}; {difference:?}",
                found.len(),
                expected.len()
            );
        }
    }
    assert!(answered > seeds / 2, "most queries find nothing");
}

#[tokio::test]
async fn joins() {
    compare(Generator::joins).await;
}

#[tokio::test]
async fn subqueries() {
    compare(Generator::subqueries).await;
}

#[tokio::test]
async fn aggregates() {
    compare(Generator::aggregates).await;
}

#[tokio::test]
async fn windows() {
    compare(Generator::windows).await;
}
