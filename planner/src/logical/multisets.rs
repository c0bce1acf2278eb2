//! DataFusion plans `INTERSECT ALL` and `EXCEPT ALL` as semi and anti joins, which match a row however
//! few copies of it the other input has. With each copy numbered, a row has at most one match.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, col,
};

const LEFT_COPY: &str = "__volley_left_copy";
const RIGHT_COPY: &str = "__volley_right_copy";

/// For a plan that is not yet optimised, in which only set operations let NULL match NULL.
pub fn count_duplicates(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match node {
        LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_))) =>
        {
            join
        }
        other => return Ok(Transformed::no(other)),
    };
    let columns =
        |plan: &LogicalPlan| Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column));
    let numbered = |input: &Arc<LogicalPlan>, name: &str| {
        let number = row_number().partition_by(columns(input)).build()?;
        let builder = LogicalPlanBuilder::from(Arc::clone(input));
        builder.window([number.alias(name)])?.build().map(Arc::new)
    };
    let mut on = join.on;
    on.push((col(LEFT_COPY), col(RIGHT_COPY)));
    let counted = Join::try_new(
        numbered(&join.left, LEFT_COPY)?,
        numbered(&join.right, RIGHT_COPY)?,
        on,
        join.filter,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )?;
    let plan = LogicalPlanBuilder::from(LogicalPlan::Join(counted)).project(columns(&join.left))?;
    Ok(Transformed::yes(plan.build()?))
}
