//! Large results, spilled outputs and prepared statements.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;

use crate::harness::{Cluster, HELD, rows};

const TICKETS: i64 = 400_000;

/// `tickets(n, note)`, in which `n` takes each value below `TICKETS` once, in scattered order.
async fn add_tickets(cluster: &Cluster) {
    let files = (0..4).map(|file| {
        format!(
            "SELECT value * 7919 % {TICKETS} n, repeat('x', 100) || value note
             FROM range({file}, {TICKETS}, 4)"
        )
    });
    cluster.add_table("tickets", files).await;
}

fn first_column(batches: &[RecordBatch]) -> impl Iterator<Item = i64> {
    let columns = batches.iter().map(|batch| batch.column(0));
    columns.flat_map(|column| column.as_primitive::<Int64Type>().values().iter().copied())
}

#[tokio::test]
async fn a_large_sort_runs_on_every_executor_and_comes_out_in_order() {
    let mut cluster = Cluster::start(1).await;
    cluster.add_executor(&["--cores", "3"]).await;
    add_tickets(&cluster).await;
    let session = cluster.session().await;
    session.set("volley.small_query_bytes", 0).await;
    let sorted = session
        .batches("SELECT n FROM tickets ORDER BY n DESC")
        .await;
    assert!(first_column(&sorted).eq((0..TICKETS).rev()));

    let shares = format!(
        "SELECT count(DISTINCT executor_id), max(output_rows) < {TICKETS} * 0.7 FROM system.tasks
         WHERE stage = (SELECT max(stage) FROM system.tasks)"
    );
    assert_eq!(session.rows(&shares).await, ["2, true"]);
}

#[tokio::test]
async fn outputs_past_the_budget_spill_and_are_freed_with_their_query() {
    let mut cluster = Cluster::start(0).await;
    for _ in 0..2 {
        let flags = ["--cores", "1", "--memory", "48MiB"];
        cluster.add_executor(&flags).await;
    }
    add_tickets(&cluster).await;
    let session = cluster.staged_session().await;
    let sorted = "SELECT n, note FROM tickets ORDER BY n";

    let mut unread = session.0.query(sorted).await.unwrap();
    let first = unread.try_next().await.unwrap();
    let spilled = "SELECT sum(spilled_bytes) > 0 FROM system.executors";
    session.eventually(spilled, &["true"]).await;
    let mut batches = Vec::from_iter(first);
    batches.extend(unread.collect_batches().await.unwrap());
    assert!(first_column(&batches).eq(0..TICKETS));
    session.eventually(HELD, &["0"]).await;

    let abandoned = session.0.query(sorted).await.unwrap();
    session.eventually(spilled, &["true"]).await;
    drop(abandoned);
    session.eventually(HELD, &["0"]).await;
}

#[tokio::test]
async fn a_window_whose_equal_keys_exceed_memory_still_answers() {
    let mut cluster = Cluster::start(0).await;
    cluster
        .add_executor(&["--cores", "1", "--memory", "64MiB"])
        .await;
    add_tickets(&cluster).await;
    let sql = "SELECT sum(place), count(DISTINCT length(note)) FROM
               (SELECT note, row_number() OVER (ORDER BY n < 0) place FROM tickets)";
    let session = cluster.staged_session().await;
    assert_eq!(session.rows(sql).await, ["80000200000, 6"]);
}

#[tokio::test]
async fn one_value_may_be_larger_than_a_usual_message() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let sql = "SELECT DISTINCT repeat(town, 7000000) FROM depots WHERE depot = 1";
    assert!(session.rows(sql).await == ["Bly".repeat(7_000_000)]);
}

#[tokio::test]
async fn a_prepared_statement_takes_new_values_and_keeps_text_as_text() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let sql = "SELECT count(*) FROM parcels JOIN depots USING (depot) WHERE town = ? AND id > ?";
    let prepared = session.0.prepare(sql).await.unwrap();
    let parameters = prepared.parameter_schema();
    let types = Vec::from_iter(parameters.fields().iter().map(|field| field.data_type()));
    assert_eq!(types, [&DataType::Utf8, &DataType::Int64]);

    for (town, id, count) in [("Aix", 0, "100"), ("Bly", 900, "10"), ("' OR ''='", 0, "0")] {
        let town: ArrayRef = Arc::new(StringArray::from(vec![town]));
        let id: ArrayRef = Arc::new(Int64Array::from(vec![id]));
        let values = RecordBatch::try_from_iter([("$1", town), ("$2", id)]).unwrap();
        let answer = prepared.query(values).await.unwrap();
        assert_eq!(rows(&answer.collect_batches().await.unwrap()), [count]);
    }
}
