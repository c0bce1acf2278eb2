//! Right answers, computed by stock DataFusion and cached beside the data.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use datafusion::DATAFUSION_VERSION;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{SessionContext, ident};
use futures::TryStreamExt;

use crate::answer_file;
use crate::check::{Expected, RowOrder};
use crate::engine::Engine;
use crate::progress::Progress;
use crate::question::Question;
use crate::workload::Query;

/// Any change to the query, or to the engine that answers it, changes the name.
fn answer_file_name(question: &Question) -> String {
    let mut hasher = DefaultHasher::new();
    (question, DATAFUSION_VERSION).hash(&mut hasher);
    format!("{}-{:016x}.arrow", question.name, hasher.finish())
}

/// Computes the answers that `cache` lacks, on the tables that `setup` registers.
pub async fn answer_all(
    questions: &[Question],
    setup: &[String],
    cache: &Path,
) -> Result<Vec<Query>> {
    fs::create_dir_all(cache)?;
    let path_of = |question: &Question| cache.join(answer_file_name(question));
    let missing: Vec<_> = questions.iter().filter(|q| !path_of(q).exists()).collect();
    if !missing.is_empty() {
        let progress = Progress::new("Computing right answers", missing.len())?;
        let session = SessionContext::new();
        Engine::DataFusion(&session).execute_all(setup).await?;
        for question in missing {
            let answer = compute(&session, question)
                .await
                .with_context(|| format!("DataFusion cannot answer {}", question.name))?;
            answer_file::write(&path_of(question), &answer)?;
            progress.step_done(&question.name);
        }
    }
    let answered = |question: &Question| Query {
        name: question.name.clone(),
        sql: question.sql.clone(),
        order: question.order.clone(),
        answer: path_of(question),
    };
    Ok(questions.iter().map(answered).collect())
}

/// Reads past the LIMIT for as long as rows tie with the last one: an engine may return any of
/// those, and no others.
async fn compute(session: &SessionContext, question: &Question) -> Result<RecordBatch> {
    let plan = session.state().create_logical_plan(&question.sql).await?;
    let plan = with_keys_and_no_limit(&plan, &question.order)?;
    let frame = session.execute_logical_plan(plan).await?;
    let mut stream = frame.execute_stream().await?;
    let mut answer = RecordBatch::new_empty(stream.schema());
    while let Some(batch) = stream.try_next().await? {
        answer = concat_batches(&stream.schema(), [&answer, &batch])?;
        if question.order.limit.is_some() {
            let eligible = Expected::new(&answer, &question.order)?.eligible_rows();
            if eligible < answer.num_rows() {
                answer = answer.slice(0, eligible);
                break;
            }
        }
    }
    without_string_views(&answer)
}

/// Appends the ORDER BY keys to the result. Taking them from the plan leaves it to DataFusion to
/// resolve aliases, positions, aggregates and columns that are not selected.
fn with_keys_and_no_limit(plan: &LogicalPlan, order: &RowOrder) -> Result<LogicalPlan> {
    let plan = match (plan, order.limit) {
        (_, None) => plan,
        (LogicalPlan::Limit(limit), Some(_)) => &limit.input,
        _ => bail!("the plan does not end with the LIMIT"),
    };
    if order.keys == 0 {
        return Ok(plan.clone());
    }
    let (mut columns, sorted) = match plan {
        LogicalPlan::Projection(shown) => (shown.expr.clone(), &*shown.input),
        _ => (plan.schema().iter().map(Expr::from).collect(), plan),
    };
    let LogicalPlan::Sort(sort) = sorted else {
        bail!("the plan does not end with the ORDER BY; move a DISTINCT ON into a subquery");
    };
    ensure!(
        sort.expr.len() == order.keys,
        "the plan has other ORDER BY keys"
    );
    let mut keys = Vec::new();
    for (key, number) in sort.expr.iter().zip(1..) {
        let name = format!("ORDER BY key {number}");
        columns.push(key.expr.clone().unalias().alias(&name));
        keys.push(key.with_expr(ident(name)));
    }
    let unsorted = LogicalPlanBuilder::from(sort.input.clone());
    Ok(unsorted.project(columns)?.sort(keys)?.build()?)
}

/// A view keeps the whole page that it points into, and IPC would write all of it.
fn without_string_views(batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = Vec::<(&String, ArrayRef)>::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column = match column.data_type() {
            DataType::Utf8View => cast(column, &DataType::Utf8)?,
            _ => column.clone(),
        };
        columns.push((field.name(), column));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    fn first_two_of(values: &str) -> Question {
        let sql = format!("select * from (values {values}) t(k) order by k limit 2");
        Question::new("q".into(), sql).unwrap()
    }

    #[tokio::test]
    async fn keys_that_are_not_shown_decide_order_and_ties() {
        let session = SessionContext::new();
        let sql = "select v from (values ('a', 1), ('b', -2), ('c', 2), ('d', 3)) t(v, k) \
                   order by abs(k) limit 2";
        let question = Question::new("q".into(), sql.into()).unwrap();
        let answer = compute(&session, &question).await.unwrap();
        let expected = Expected::new(&answer, &question.order).unwrap();
        for (rows, right) in [
            (["a", "b"], true),
            (["a", "c"], true),
            (["a", "d"], false),
            (["b", "a"], false),
        ] {
            let column: ArrayRef = Arc::new(StringArray::from(rows.to_vec()));
            let result = RecordBatch::try_from_iter([("v", column)]).unwrap();
            assert_eq!(expected.check(&[result]).is_ok(), right, "{rows:?}");
        }
    }

    async fn cached_rows(question: Question, cache: &Path) -> usize {
        let queries = answer_all(&[question], &[], cache).await.unwrap();
        answer_file::read(&queries[0].answer).unwrap().num_rows()
    }

    #[tokio::test]
    async fn an_answer_keeps_ties_at_the_limit_and_follows_its_sql() {
        let cache = tempfile::tempdir().unwrap();
        let tied = first_two_of("(3), (2), (1), (2), (2)");
        assert_eq!(cached_rows(tied, cache.path()).await, 4);
        let distinct = first_two_of("(3), (2), (1)");
        assert_eq!(cached_rows(distinct, cache.path()).await, 2);
    }
}
