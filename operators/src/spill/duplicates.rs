//! A join that only asks whether a match exists still tries every pair of equal keys. If the table's
//! keys repeat a lot, the input that is asked about is therefore made distinct first.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::JoinType::{LeftAnti, LeftMark, LeftSemi, RightAnti, RightMark, RightSemi};
use datafusion::common::hash_utils::RandomState;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::HashJoinExec;
use futures::StreamExt;
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::hash_join::{BUILD, PROBE};
use crate::stream::{Batches, given_rows};
use crate::{Expr, Plan, keys};

const SAMPLE_ROWS: usize = 2048;
/// How many rows may share the key of an average row before it pays.
const MAX_REPEATS: f64 = 16.0;

/// The input to make distinct, if any, judged from the first rows of the build side.
pub fn side_to_reduce(join: &HashJoinExec, build: &[RecordBatch]) -> Result<Option<usize>> {
    let side = match join.join_type {
        RightSemi | RightAnti | RightMark => BUILD,
        LeftSemi | LeftAnti | LeftMark => PROBE,
        _ => return Ok(None),
    };
    let schema = join.children()[side].schema();
    let is_flat = schema.fields().iter().all(|it| !it.data_type().is_nested());
    let may_reduce = is_flat && !schema.fields().is_empty() && join.filter().is_none();
    Ok((may_reduce && repeats(join, build)? > MAX_REPEATS).then_some(side))
}

/// Two random rows are equal as often as the average row's key fills the whole.
fn repeats(join: &HashJoinExec, build: &[RecordBatch]) -> Result<f64> {
    let rows: usize = build.iter().map(RecordBatch::num_rows).sum();
    let (mut random, mut hashes) = (StdRng::seed_from_u64(0), Vec::new());
    for batch in build.iter().filter(|batch| batch.num_rows() > 0) {
        let count = (batch.num_rows() * SAMPLE_ROWS)
            .div_ceil(rows)
            .min(batch.num_rows());
        let picked = rand::seq::index::sample(&mut random, batch.num_rows(), count);
        let picked = UInt32Array::from_iter_values(picked.iter().map(|row| row as u32));
        let sample = take_record_batch(batch, &picked)?;
        let keys = evaluate_expressions_to_arrays(join.on().iter().map(|on| &on.0), &sample)?;
        hashes.extend(keys::hashes(&keys, &RandomState::with_seed(0))?);
    }
    hashes.sort_unstable();
    let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
    let equal: f64 = hashes
        .iter()
        .dedup_with_count()
        .map(|(count, _)| pairs(count))
        .sum();
    Ok(rows as f64 * equal / pairs(hashes.len()).max(1.0))
}

/// `rows` of `input`, each once.
pub fn distinct(input: &Plan, rows: Batches, context: &Arc<TaskContext>) -> Result<Batches> {
    let schema = input.schema();
    let columns = schema.fields().iter().enumerate();
    let columns = columns.map(|(index, it)| {
        (
            Arc::new(Column::new(it.name(), index)) as Expr,
            it.name().clone(),
        )
    });
    let (keys, input) = (
        PhysicalGroupBy::new_single(columns.collect()),
        given_rows(Arc::clone(&schema), rows),
    );
    let groups = AggregateExec::try_new(
        AggregateMode::Single,
        keys,
        Vec::new(),
        Vec::new(),
        input,
        schema,
    )?;
    Ok(groups.execute(0, Arc::clone(context))?.boxed())
}
