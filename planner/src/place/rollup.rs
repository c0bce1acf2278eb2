//! Grouping sets: rows are grouped once by all the keys, and each set is made from those groups.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, case, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by,
};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use volley_operators::{Expr, Plan};

use crate::cut::Cutter;
use crate::settings::Rewrite;

/// With fewer rows in a group, grouping twice does not pay.
const MIN_ROWS_PER_GROUP: f64 = 2.0;

impl Cutter<'_> {
    /// A faster equal of `partial` over `input`, if it has grouping sets and that promises to be one.
    pub(super) fn rolled_up(&self, partial: &AggregateExec, input: &Plan) -> Result<Option<Plan>> {
        let sets = partial.group_expr();
        if sets.groups().len() < 2 || !self.settings.allows(Rewrite::Rollup) {
            return Ok(None);
        }
        let aggregate = |mode, keys: PhysicalGroupBy, input: Plan| -> Result<Plan> {
            let (calls, mut filters) =
                (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
            if mode == AggregateMode::PartialReduce {
                filters.fill(None);
            }
            let schema = partial.input_schema();
            Ok(Arc::new(AggregateExec::try_new(
                mode, keys, calls, filters, input, schema,
            )?))
        };
        let all_keys = PhysicalGroupBy::new_single(sets.expr().to_vec());
        let groups = aggregate(AggregateMode::Partial, all_keys, Arc::clone(input))?;
        if self.estimator.of(&groups).rows * MIN_ROWS_PER_GROUP > self.estimator.of(input).rows {
            return Ok(None);
        }

        let rolled = aggregate(
            AggregateMode::PartialReduce,
            sets.as_final(),
            once_for_each_set(groups, partial)?,
        )?;
        // The set without keys has a row even if there are no groups to make it from.
        let nothing = Arc::new(EmptyExec::new(input.schema()));
        let of_nothing = aggregate(AggregateMode::Partial, sets.clone(), nothing)?;
        UnionExec::try_new(vec![rolled, of_nothing]).map(Some)
    }
}

/// Each of `groups` once for each grouping set, in the columns of `partial`: the set's keys with NULL
/// for the others, the set's id, and the states.
fn once_for_each_set(groups: Plan, partial: &AggregateExec) -> Result<Plan> {
    let (sets, schema) = (partial.group_expr(), partial.schema());
    let keys = sets.expr().len();
    let table = set_table(sets)?;
    let table = MemorySourceConfig::try_new_exec(&[vec![table.clone()]], table.schema(), None)?;
    let pairs: Plan = Arc::new(CrossJoinExec::new(table, groups));
    let paired = pairs.schema();
    let column = |index: usize| Arc::new(Column::new(paired.field(index).name(), index)) as Expr;
    let outputs = schema.fields().iter().enumerate().map(|(index, field)| {
        let value = match index.cmp(&keys) {
            Ordering::Less => case(None, vec![(column(index), column(keys + 1 + index))], None)?,
            Ordering::Equal => column(keys),
            Ordering::Greater => column(keys + index),
        };
        Ok((value, field.name().clone()))
    });
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    Ok(Arc::new(ProjectionExec::try_new(outputs, pairs)?))
}

/// A row for each set: for each key whether the set has it, and then the id that DataFusion gives it.
fn set_table(sets: &PhysicalGroupBy) -> Result<RecordBatch> {
    let all = |value: bool| vec![(lit(value), "has".to_owned()); sets.expr().len()];
    let flags = PhysicalGroupBy::new(all(true), all(false), sets.groups().to_vec(), true);
    let one_row = RecordBatch::try_from_iter([("any", new_null_array(&DataType::Null, 1))])?;
    let rows = evaluate_group_by(&flags, &one_row)?.into_iter();
    let rows = rows.map(|row| RecordBatch::try_from_iter(row.into_iter().map(|it| ("set", it))));
    let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
    Ok(concat_batches(&rows[0].schema(), &rows)?)
}
