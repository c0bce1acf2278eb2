//! DataFusion's `DataFrame` API on a cluster gives what it gives in one process.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, max, sum};
use datafusion::functions_window::expr_fn::rank;
use datafusion::logical_expr::ExprFunctionExt;
use datafusion::prelude::*;

use crate::harness::{Cluster, rows};

type Steps = fn(DataFrame, DataFrame) -> Result<DataFrame>;

const STEPS: [Steps; 11] = [
    |sales, _| {
        sales
            .filter(col("n").between(lit(5), lit(8)))?
            .select_columns(&["town", "n"])
    },
    |sales, _| {
        sales.aggregate(
            vec![col("town")],
            vec![sum(col("n")), count(col("k")), max(col("k"))],
        )
    },
    |sales, names| {
        sales.join(
            names,
            JoinType::Left,
            &["k"],
            &["id"],
            Some(col("n").lt(lit(50))),
        )
    },
    |sales, names| sales.join_on(names, JoinType::LeftAnti, [col("sales.k").eq(col("id"))]),
    |sales, _| {
        sales
            .sort(vec![col("n").sort(false, true)])?
            .limit(2, Some(3))
    },
    |sales, _| {
        sales
            .select(vec![upper(col("town")), col("k") * lit(1.5)])?
            .distinct()
    },
    |sales, _| {
        sales
            .clone()
            .union(sales)?
            .aggregate(vec![], vec![count(lit(1))])
    },
    |sales, names| {
        sales
            .select_columns(&["k"])?
            .except_distinct(names.select_columns(&["id"])?)
    },
    |sales, _| {
        let rank = rank()
            .partition_by(vec![col("town")])
            .order_by(vec![col("n").sort(true, true)]);
        sales
            .with_column("rank", rank.build()?)?
            .filter(col("rank").eq(lit(2)))
    },
    |sales, _| {
        sales
            .with_column("pair", make_array(vec![col("n"), col("k")]))?
            .unnest_columns(&["pair"])
    },
    |sales, _| (0..200).try_fold(sales, |it, _| it.with_column("n", col("n") + lit(1))),
];

async fn sorted_rows(frame: DataFrame) -> Vec<String> {
    let mut rows = rows(&frame.collect().await.unwrap());
    rows.sort();
    rows
}

#[test]
fn frames_give_the_same_rows_as_in_one_process() {
    // DataFusion's own planning of the longest frame needs the room.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(64 << 20)
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(runtime.spawn(compare())).unwrap();
}

async fn compare() {
    let cluster = Cluster::start(2).await;
    let (session, local) = (cluster.staged_session().await, SessionContext::new());
    let path = cluster.path("sales.csv").display().to_string();
    let lines = (0..300).map(|n| format!("{n},{},town {}\n", n % 7, n % 3));
    std::fs::write(&path, format!("n,k,town\n{}", String::from_iter(lines))).unwrap();
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE sales STORED AS CSV LOCATION '{path}'"
        ))
        .await;
    local
        .register_csv("sales", &path, CsvReadOptions::new())
        .await
        .unwrap();
    let names = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![1, 2, 9])) as ArrayRef),
        (
            "name",
            Arc::new(StringArray::from(vec![Some("a"), None, Some("c")])),
        ),
    ]);
    let names = local.read_batch(names.unwrap()).unwrap();
    let (here, there) = (
        local.table("sales").await.unwrap(),
        session.0.table("sales").await.unwrap(),
    );

    for (index, steps) in STEPS.iter().enumerate() {
        let expected = sorted_rows(steps(here.clone(), names.clone()).unwrap()).await;
        assert!(!expected.is_empty());
        let remote = steps(there.clone(), names.clone()).unwrap();
        assert_eq!(sorted_rows(remote).await, expected, "frame {index}");
    }
    assert_eq!(session.0.adopt(here).count().await.unwrap(), 300);
    let history = "SELECT count(*) FROM system.queries WHERE sql LIKE '-- a DataFrame%'";
    assert_eq!(session.rows(history).await, [(STEPS.len() + 1).to_string()]);

    let plan = there.clone().explain(false, false).unwrap();
    assert!(sorted_rows(plan).await[0].contains("exchange=result"));
    let target = cluster.path("out.csv").display().to_string();
    assert!(
        there
            .write_csv(&target, DataFrameWriteOptions::new(), None)
            .await
            .is_err()
    );
    assert!(!cluster.path("out.csv").exists());
    let injected = session
        .0
        .table("sales; DROP TABLE sales")
        .await
        .unwrap_err();
    assert!(injected.to_string().contains("not found"), "{injected}");
}
