//! Aggregates over all rows up to the current one.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, PrimitiveArray, RecordBatch,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, Decimal128Type, Float64Type, Int64Type,
};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, WindowFrameUnits};
use datafusion::physical_expr::window::{
    AggregateWindowExpr, PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr,
};

use super::call::peers;
use crate::Expr;

pub fn aggregate(call: &dyn WindowExpr) -> Option<&dyn AggregateWindowExpr> {
    let plain = call.as_any().downcast_ref::<PlainAggregateWindowExpr>();
    let sliding = call.as_any().downcast_ref::<SlidingAggregateWindowExpr>();
    plain.map(|it| it as _).or(sliding.map(|it| it as _))
}

pub fn accumulator(call: &dyn WindowExpr) -> Result<Box<dyn Accumulator>> {
    aggregate(call)
        .ok_or_else(|| internal_datafusion_err!("{} is no aggregate", call.name()))?
        .get_accumulator()
}

pub fn filter(call: &dyn WindowExpr) -> Option<&Expr> {
    aggregate(call)?.filter_expr()
}

/// Adds `rows` to a running aggregate.
pub fn accumulate(
    call: &dyn WindowExpr,
    sum: &mut dyn Accumulator,
    rows: &RecordBatch,
) -> Result<()> {
    let Some(filter) = filter(call) else {
        return sum.update_batch(&call.evaluate_args(rows)?);
    };
    let passed = filter.evaluate(rows)?.into_array(rows.num_rows())?;
    sum.update_batch(&call.evaluate_args(&filter_record_batch(rows, passed.as_boolean())?)?)
}

/// The values of a running aggregate, which `sum` has been brought up to the start of `run` for.
pub fn values(
    call: &dyn WindowExpr,
    sum: &mut dyn Accumulator,
    run: &RecordBatch,
) -> Result<ArrayRef> {
    let steps: Vec<_> = match call.get_window_frame().units {
        WindowFrameUnits::Rows => (0..run.num_rows()).map(|row| row..row + 1).collect(),
        WindowFrameUnits::Range | WindowFrameUnits::Groups => peers(call, run)?,
    };
    let arguments = call.evaluate_args(run)?;
    let plain = call
        .as_any()
        .downcast_ref()
        .map(PlainAggregateWindowExpr::get_aggregate_expr);
    if plain.is_some_and(|it| it.fun().name() == "sum" && !it.is_distinct())
        && filter(call).is_none()
    {
        let (before, terms) = (sum.evaluate()?.to_array()?, &arguments[0]);
        let by_type = [
            running_total::<Int64Type>,
            running_total::<Float64Type>,
            running_total::<Decimal128Type>,
        ];
        if let Some(totals) = by_type
            .iter()
            .find_map(|total| total(&before, terms, &steps))
        {
            return Ok(totals);
        }
    }
    let mut values = Vec::with_capacity(run.num_rows());
    let mut step = Vec::new();
    for Range { start, end } in steps {
        if filter(call).is_some() {
            accumulate(call, sum, &run.slice(start, end - start))?;
        } else {
            step.clear();
            step.extend(arguments.iter().map(|it| it.slice(start, end - start)));
            sum.update_batch(&step)?;
        }
        values.resize(end, sum.evaluate()?);
    }
    ScalarValue::iter_to_array(values)
}

/// The values of a plain `sum`, the usual running aggregate, without a call for each row. `None` for
/// other types, and on overflow, which is then left to the accumulator.
fn running_total<T: ArrowPrimitiveType>(
    before: &ArrayRef,
    terms: &ArrayRef,
    steps: &[Range<usize>],
) -> Option<ArrayRef> {
    let (before, terms) = (
        before.as_primitive_opt::<T>()?,
        terms.as_primitive_opt::<T>()?,
    );
    let mut total = before.iter().next()?;
    let (mut totals, mut known) = (
        Vec::with_capacity(terms.len()),
        BooleanBufferBuilder::new(terms.len()),
    );
    for step in steps {
        for row in step.clone().filter(|&row| terms.is_valid(row)) {
            total = Some(
                total
                    .unwrap_or_default()
                    .add_checked(terms.value(row))
                    .ok()?,
            );
        }
        totals.resize(step.end, total.unwrap_or_default());
        known.append_n(step.len(), total.is_some());
    }
    let totals = PrimitiveArray::<T>::new(totals.into(), Some(known.finish().into()));
    Some(Arc::new(totals.with_data_type(before.data_type().clone())))
}
