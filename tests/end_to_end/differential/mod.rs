//! Seeded random queries must give the rows that stock DataFusion gives in one partition.

mod engines;
mod parts;
mod queries;
mod tables;

use self::engines::{Engine, Engines};
use self::parts::{Generator, Reader};
use crate::layouts::{Layout, layout, matrix};

struct Case {
    seed: usize,
    sql: String,
    is_ordered: bool,
    expected: Vec<String>,
}

impl Case {
    fn check(&self, mut found: Vec<String>, engine: Engine, layout: &Layout) {
        let Self { seed, sql, .. } = self;
        let mut expected = self.expected.clone();
        if !self.is_ordered {
            found.sort();
            expected.sort();
        }
        let difference = std::iter::zip(&found, &expected).find(|(one, other)| one != other);
        assert!(
            found == expected,
            "seed {seed}, {engine:?} with {layout:?}: {sql}\n{} rows for {}; {difference:?}",
            found.len(),
            expected.len()
        );
    }
}

/// The matrix on both engines, and on the cluster layouts that switch each rewrite off.
fn targets() -> Vec<(Engine, Layout)> {
    let without_rewrites = [
        "volley.small_query_bytes=0 volley.shuffle_partitions=3
         volley.disabled_rewrites='parquet_scan,join_order,top_per_group,range_windows'",
        "volley.small_query_bytes=0 volley.shuffle_partitions=40
         volley.disabled_rewrites='runtime_filters,clustering,shared_subplans,rollup'",
        "volley.small_query_bytes=0 datafusion.optimizer.prefer_hash_join=false",
        "volley.small_query_bytes=0",
    ];
    let embedded = matrix().into_iter().map(|it| (Engine::Embedded, it));
    let on_cluster = matrix().into_iter().chain(without_rewrites.map(layout));
    embedded
        .chain(on_cluster.map(|it| (Engine::Cluster, it)))
        .collect()
}

/// By default the targets take turns at the seeds, since more queries find more than more repeats.
/// `VOLLEY_TEST_SEEDS=1000` runs that many, each on every target.
async fn compare(query: fn(&mut Generator) -> String) {
    let seeds = std::env::var("VOLLEY_TEST_SEEDS");
    let (seeds, turns) = seeds.map_or((30, 5), |count| (count.parse().unwrap(), 1));
    let engines = Engines::start().await;
    let mut cases = Vec::new();
    for seed in 0..seeds {
        let for_stock = query(&mut Generator::new(seed, Reader::Stock));
        let mut generator = Generator::new(seed, Reader::Volley);
        cases.push(Case {
            seed,
            sql: query(&mut generator),
            is_ordered: generator.is_ordered,
            expected: engines.stock_answer(&for_stock).await,
        });
    }
    let answered = cases.iter().filter(|case| !case.expected.is_empty());
    assert!(answered.count() > seeds / 3, "too few queries find rows");

    for (index, (engine, layout)) in targets().into_iter().enumerate() {
        let share = Vec::from_iter(cases.iter().skip(index % turns).step_by(turns));
        let queries = Vec::from_iter(share.iter().map(|case| case.sql.as_str()));
        let answers = engines.answers(engine, &layout, &queries).await;
        for (case, found) in share.into_iter().zip(answers) {
            case.check(found, engine, &layout);
        }
    }
}

#[tokio::test]
async fn joins() {
    compare(Generator::joins).await;
}

#[tokio::test]
async fn existence_and_unequal_joins() {
    compare(Generator::existence_and_unequal_joins).await;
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

#[tokio::test]
async fn set_operations() {
    compare(Generator::set_operations).await;
}

#[tokio::test]
async fn recursions() {
    compare(Generator::recursions).await;
}

#[tokio::test]
async fn nested_values() {
    compare(Generator::nested_values).await;
}

#[tokio::test]
async fn limits() {
    compare(Generator::limits).await;
}
