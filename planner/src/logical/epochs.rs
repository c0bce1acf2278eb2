//! DataFusion's `to_timestamp` takes an integer for a clock time in the session's zone, though it
//! counts seconds since 1970 in UTC. `to_timestamp_seconds` reads it correctly.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::datetime::to_timestamp_seconds;
use datafusion::logical_expr::{Expr, ExprSchemable};

pub fn as_instants(
    expr: Expr,
    schema: &DFSchema,
    options: &ConfigOptions,
) -> Result<Transformed<Expr>> {
    if options.execution.time_zone.is_none() {
        return Ok(Transformed::no(expr));
    }
    expr.transform_up(|mut part| {
        if let Expr::ScalarFunction(call) = &mut part
            && call.name() == "to_timestamp"
            && let Some(seconds) = call.args.first_mut()
            && seconds.get_type(schema)?.is_integer()
        {
            *seconds = to_timestamp_seconds(options).call(vec![std::mem::take(seconds)]);
            return Ok(Transformed::yes(part));
        }
        Ok(Transformed::no(part))
    })
}
