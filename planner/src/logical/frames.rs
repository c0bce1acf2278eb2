//! DataFusion's floating-point aggregates drift as a frame slides, so Volley's take their place.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use volley_operators::functions::sliding;

use super::keeping_names;

pub fn without_drift(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &node else {
        return Ok(Transformed::no(node));
    };
    let schema = window.input.schema().clone();
    let is_double = |argument: &Expr| matches!(argument.get_type(&schema), Ok(DataType::Float64));
    keeping_names(node, |expr| {
        expr.transform_down(|mut part| {
            if let Expr::WindowFunction(call) = &mut part
                && !call.params.window_frame.start_bound.is_unbounded()
                && !call.params.distinct
                && call.params.args.iter().all(is_double)
                && let Some(replacement) = sliding::replacement(call.fun.name())
            {
                call.fun = replacement.into();
                return Ok(Transformed::yes(part));
            }
            Ok(Transformed::no(part))
        })
    })
}
