//! A window computes many rows in one go, and an aggregate such as `median` is slow for each.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use tokio_util::sync::CancellationToken;

use super::check;
use crate::Plan;
use crate::window::{running, window_exprs};

/// These take the same short time for a row however large its frame is.
const QUICK: [&str; 5] = ["count", "sum", "avg", "min", "max"];

pub fn interruptible(operator: Plan, token: &CancellationToken) -> Result<Transformed<Plan>> {
    let calls = window_exprs(&operator).unwrap_or_default();
    if calls
        .iter()
        .all(|call| slow_aggregate(call.as_ref()).is_none())
    {
        return Ok(Transformed::no(operator));
    }
    let input = Arc::clone(operator.children()[0]);
    let calls = calls.iter().map(|call| guarded(call, &input, token));
    let calls = calls.collect::<Result<_>>()?;
    Ok(Transformed::yes(
        match operator.downcast_ref::<BoundedWindowAggExec>() {
            Some(window) => {
                let order = window.input_order_mode.clone();
                Arc::new(BoundedWindowAggExec::try_new(calls, input, order, true)?)
            }
            None => Arc::new(WindowAggExec::try_new(calls, input, true)?),
        },
    ))
}

fn slow_aggregate(call: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let call = call.as_any();
    let plain = call
        .downcast_ref()
        .map(PlainAggregateWindowExpr::get_aggregate_expr);
    let aggregate = plain.or(call
        .downcast_ref()
        .map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.filter(|it| !QUICK.contains(&it.fun().name()))
}

fn guarded(
    call: &Arc<dyn WindowExpr>,
    input: &Plan,
    token: &CancellationToken,
) -> Result<Arc<dyn WindowExpr>> {
    let Some(aggregate) = slow_aggregate(call.as_ref()) else {
        return Ok(Arc::clone(call));
    };
    let function = AggregateUDF::from(Guarded(aggregate.clone(), token.clone()));
    let aggregate = AggregateExprBuilder::new(function.into(), aggregate.expressions());
    let aggregate = Arc::new(
        aggregate
            .schema(input.schema())
            .alias(call.name())
            .build()?,
    );
    let (keys, order) = (call.partition_by(), call.order_by());
    let (frame, filter) = (
        Arc::clone(call.get_window_frame()),
        running::filter(call.as_ref()).cloned(),
    );
    Ok(match call.as_any().is::<PlainAggregateWindowExpr>() {
        true => Arc::new(PlainAggregateWindowExpr::new(
            aggregate, keys, order, frame, filter,
        )),
        false => Arc::new(SlidingAggregateWindowExpr::new(
            aggregate, keys, order, frame, filter,
        )),
    })
}

/// An aggregate call, or its accumulator.
#[derive(Debug)]
struct Guarded<T>(T, CancellationToken);

type Call = Guarded<AggregateFunctionExpr>;

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name().hash(state);
    }
}

impl AggregateUDFImpl for Call {
    fn name(&self) -> &str {
        self.0.fun().name()
    }

    fn signature(&self) -> &Signature {
        self.0.fun().signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.field().data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(self.0.field())
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Guarded(
            self.0.create_accumulator()?,
            self.1.clone(),
        )))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Guarded(
            self.0.create_sliding_accumulator()?,
            self.1.clone(),
        )))
    }
}

impl Accumulator for Guarded<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        check(&self.1)?;
        self.0.evaluate()
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}
