//! Right answers, computed by stock DataFusion and cached beside the data.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use datafusion::DATAFUSION_VERSION;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use crate::answer_file;
use crate::check::{Expected, RowOrder};
use crate::engine::Engine;
use crate::progress::Progress;
use crate::workload::Query;

/// A query whose answer may not be known yet.
#[derive(Debug, Hash)]
pub struct Question {
    pub name: String,
    /// The LIMIT is kept apart, in `order`, because the right answer has to look past it.
    pub sql_without_limit: String,
    pub order: RowOrder,
}

impl Question {
    pub fn sql(&self) -> String {
        match self.order.limit {
            Some(limit) => format!("{}\nlimit {limit}", self.sql_without_limit),
            None => self.sql_without_limit.clone(),
        }
    }

    /// Any change to the query, or to the engine that answers it, changes the name.
    fn answer_file_name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (self, DATAFUSION_VERSION).hash(&mut hasher);
        format!("{}-{:016x}.arrow", self.name, hasher.finish())
    }
}

/// Computes the answers that `cache` lacks, on the tables that `setup` registers.
pub async fn answer_all(
    questions: &[Question],
    setup: &[String],
    cache: &Path,
) -> Result<Vec<Query>> {
    fs::create_dir_all(cache)?;
    let path_of = |question: &Question| cache.join(question.answer_file_name());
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
        sql: question.sql(),
        order: question.order.clone(),
        answer: path_of(question),
    };
    Ok(questions.iter().map(answered).collect())
}

/// Reads past the LIMIT for as long as rows tie with the last one: an engine may return any of
/// those, and no others.
async fn compute(session: &SessionContext, question: &Question) -> Result<RecordBatch> {
    let frame = session.sql(&question.sql_without_limit).await?;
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
    use super::*;

    fn first_two_of(values: &str) -> Question {
        Question {
            name: "q".into(),
            sql_without_limit: format!("select * from (values {values}) t(k) order by k"),
            order: RowOrder {
                keys: vec!["k".into()],
                limit: Some(2),
            },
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
