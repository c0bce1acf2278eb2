//! Each query is run by DataFusion with all the memory that it wants, and wrapped with very little.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;

use super::within_memory;
use crate::{Plan, operators};

const MEMORY_BYTES: usize = 60_000;

/// In `a`, a third of the keys are 7 and a fifth NULL. `b` has 7 twice, and `c` has no NULL key.
async fn tables() -> SessionContext {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size(100);
    let context = SessionContext::new_with_config(config);
    for table in [
        "a AS SELECT value id, repeat('x', 40) || value note,
         CASE WHEN value % 3 = 0 THEN 7 WHEN value % 5 > 0 THEN value * 31 % 2000 END k FROM range(3000)",
        "b AS SELECT value id, CASE WHEN value % 4 > 0 THEN value % 1500 END k FROM range(2500)",
        "c AS SELECT * FROM b WHERE k IS NOT NULL",
    ] {
        context.sql(&format!("CREATE TABLE {table}")).await.unwrap();
    }
    context
}

async fn plan(context: &SessionContext, sql: &str) -> Plan {
    context
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap()
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let table = pretty_format_batches(batches).unwrap().to_string();
    table.lines().map(str::to_owned).collect()
}

async fn run_in(memory: usize, context: &SessionContext, plan: Plan) -> Result<Vec<String>> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(memory, 1.0)
        .build_arc()?;
    let small = TaskContext::from(context).with_runtime(Arc::clone(&runtime));
    let plan = within_memory(plan)?;
    let batches = collect(Arc::clone(&plan), Arc::new(small)).await?;
    let has_spilled = |it: &Plan| {
        it.name().starts_with("Spilling") && it.metrics().unwrap().spill_count() > Some(0)
    };
    assert!(
        operators(&plan).into_iter().any(has_spilled),
        "nothing spilled"
    );
    drop(plan);
    assert_eq!(runtime.memory_pool.reserved(), 0);
    Ok(lines(&batches))
}

async fn expected(context: &SessionContext, sql: &str) -> Vec<String> {
    lines(
        &collect(plan(context, sql).await, context.task_ctx())
            .await
            .unwrap(),
    )
}

fn with_sides_swapped(plan: Plan) -> Plan {
    let swapped = plan.transform_up(|operator| match operator.downcast_ref::<HashJoinExec>() {
        // Only the plainest `NOT IN` has a mirror image.
        Some(join) => Ok(Transformed::yes(
            join.swap_inputs(join.mode).unwrap_or(Arc::clone(&operator)),
        )),
        None => Ok(Transformed::no(operator)),
    });
    swapped.unwrap().data
}

#[tokio::test]
async fn every_kind_of_join_gives_the_same_rows_from_disk() {
    let context = tables().await;
    let conditions = ["a.k = b.k", "a.k = b.k AND a.id > b.id"];
    let joins = itertools::iproduct!(
        ["INNER", "LEFT", "FULL", "LEFT SEMI", "LEFT ANTI"],
        conditions
    );
    let joins = joins.map(|(kind, on)| format!("SELECT * FROM a {kind} JOIN b ON {on}"));
    let others = [
        "SELECT id FROM a WHERE id < 9 OR EXISTS (SELECT 1 FROM b WHERE b.k = a.k)",
        "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)",
        "SELECT id FROM a WHERE k NOT IN (SELECT k FROM c)",
        "SELECT id, k NOT IN (SELECT k FROM b) FROM a",
        "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b WHERE b.id % 50 = a.id % 50)",
        "SELECT a.id FROM a LEFT ANTI JOIN b ON a.k IS NOT DISTINCT FROM b.k",
    ];
    for sql in joins.chain(others.map(str::to_owned)) {
        let expected = expected(&context, &sql)
            .await
            .into_iter()
            .sorted()
            .collect_vec();
        for plan in [
            plan(&context, &sql).await,
            with_sides_swapped(plan(&context, &sql).await),
        ] {
            let rows = run_in(MEMORY_BYTES, &context, plan).await.unwrap();
            assert!(rows.into_iter().sorted().collect_vec() == expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_join_from_disk_keeps_the_limit_and_the_order_that_the_plan_counts_on() {
    let context = tables().await;
    let limited = plan(&context, "SELECT 1 FROM a JOIN b USING (k) LIMIT 700").await;
    let frame_lines = 4;
    assert_eq!(
        run_in(MEMORY_BYTES, &context, limited).await.unwrap().len(),
        700 + frame_lines
    );

    for setting in [
        "optimizer.join_reordering = false",
        "execution.sort_spill_reservation_bytes = 0",
    ] {
        context
            .sql(&format!("SET datafusion.{setting}"))
            .await
            .unwrap();
    }
    let sql = "SELECT value FROM a JOIN range(3000) ON id = value WHERE note > '' ORDER BY value";
    let ordered = plan(&context, sql).await;
    assert!(operators(&ordered).iter().all(|it| it.name() != "SortExec"));
    let rows = run_in(MEMORY_BYTES * 2, &context, ordered).await.unwrap();
    assert_eq!(rows, expected(&context, sql).await);
}

#[tokio::test]
async fn windows_over_partitions_that_do_not_fit_give_the_same_rows() {
    let context = tables().await;
    for partition in [
        "",
        "PARTITION BY id / 2500",
        "PARTITION BY id >= 200, id >= 2800",
    ] {
        let sql = format!(
            "SELECT note, sum(k) FILTER (WHERE id > 5) OVER whole, count(DISTINCT k) OVER whole,
                    ntile(7) OVER whole, last_value(k) OVER whole, sum(k) OVER rest
             FROM (SELECT value id, value % 9 k, repeat('x', 200) || value note FROM range(3000))
             WINDOW whole AS ({partition} ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING),
                    rest AS ({partition} ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)"
        );
        context
            .sql("SET datafusion.execution.sort_spill_reservation_bytes = 100000")
            .await
            .unwrap();
        let rows = run_in(MEMORY_BYTES * 10, &context, plan(&context, &sql).await).await;
        assert!(rows.unwrap() == expected(&context, &sql).await, "{sql}");
    }
}

#[tokio::test]
async fn what_cannot_be_divided_fails_and_does_not_grow() {
    let context = tables().await;
    for (sql, cause) in [
        (
            "SELECT * FROM a FULL JOIN a b ON a.k % 1 = b.k % 1",
            "FULL JOIN",
        ),
        (
            "SELECT count(*) OVER (ORDER BY value RANGE BETWEEN CURRENT ROW AND 90000 FOLLOWING) FROM range(99999)",
            "One frame",
        ),
    ] {
        let error = run_in(MEMORY_BYTES, &context, plan(&context, sql).await).await;
        assert!(error.unwrap_err().to_string().contains(cause), "{sql}");
    }
}
