//! As rows leave a sliding frame, rounding can leave DataFusion's variance just below zero, and its
//! standard deviation is then NaN.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::{abs, sqrt};
use datafusion::functions_aggregate::variance::{var_pop_udaf, var_samp_udaf};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

/// Has the window compute the variance, and takes the root of its magnitude.
pub fn from_variance(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(mut window) = node else {
        return Ok(Transformed::no(node));
    };
    let mut outputs = Vec::from_iter(window.schema.columns().into_iter().map(Expr::Column));
    let first_call = outputs.len() - window.window_expr.len();
    let mut changed = false;
    for (call, output) in window
        .window_expr
        .iter_mut()
        .zip(&mut outputs[first_call..])
    {
        let variance = call.clone().transform_down(as_variance)?;
        if let (true, Expr::Column(Column { name, relation, .. })) =
            (variance.transformed, output.clone())
        {
            *call = variance
                .data
                .unalias()
                .alias_qualified(relation.clone(), &name);
            *output = sqrt(abs(output.clone())).alias_qualified(relation, name);
            changed = true;
        }
    }
    let window = LogicalPlan::Window(window);
    Ok(match changed {
        true => Transformed::yes(LogicalPlanBuilder::from(window).project(outputs)?.build()?),
        false => Transformed::no(window),
    })
}

fn as_variance(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && !call.params.window_frame.start_bound.is_unbounded()
    {
        call.fun = match call.fun.name() {
            "stddev" => var_samp_udaf().into(),
            "stddev_pop" => var_pop_udaf().into(),
            _ => return Ok(Transformed::no(expr)),
        };
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
