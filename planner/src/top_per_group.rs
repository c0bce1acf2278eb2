//! Finding the queries that want only the first rows of each group, however they are spelt.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_expr::{LexOrdering, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_expr_common::sort_expr::PhysicalSortExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use volley_operators::expression::as_column;
use volley_operators::window::Kind;
use volley_operators::window::window_exprs;
use volley_operators::{Expr, Plan, Ties, TopPerGroupExec};

/// For more rows than this, a heap for each group is no cheaper than the sort.
const MAX_COUNT: u64 = 10_000;

pub fn with_early_drops(plan: Plan) -> Result<Plan> {
    let rewritten = plan.transform_up(|operator| {
        let input = match (
            operator.downcast_ref::<FilterExec>(),
            operator.downcast_ref(),
        ) {
            (Some(filter), _) => split_conjunction(filter.predicate())
                .into_iter()
                .filter_map(upper_limit)
                .find_map(|(column, count)| under_ranking(filter.input(), column, count)),
            (_, Some(aggregate)) => under_first_values(aggregate),
            _ => None,
        };
        Ok(match input {
            Some(input) => Transformed::yes(replace_children_if_necessary(operator, vec![input])?),
            None => Transformed::no(operator),
        })
    });
    Ok(rewritten?.data)
}

/// The column, and the most that it may be, if `condition` says so.
fn upper_limit(condition: &Expr) -> Option<(usize, u64)> {
    let comparison = condition.downcast_ref::<BinaryExpr>()?;
    let limit = match comparison.right().downcast_ref::<Literal>()?.value() {
        ScalarValue::UInt64(limit) => (*limit)?,
        ScalarValue::Decimal128(limit, _, 0) => (*limit)?.try_into().ok()?,
        _ => return None,
    };
    // A rank is unsigned, so it meets a signed number as a decimal.
    let cast = comparison.left().downcast_ref::<CastExpr>();
    let column = as_column(cast.map_or(comparison.left(), CastExpr::expr))?;
    match comparison.op() {
        Operator::Eq | Operator::LtEq => Some((column, limit)),
        Operator::Lt => Some((column, limit.saturating_sub(1))),
        _ => None,
    }
}

/// `plan`, of whose rows only those with `column` at most `count` are wanted, if that is a rank.
fn under_ranking(plan: &Plan, column: usize, count: u64) -> Option<Plan> {
    let input = *plan.children().first()?;
    let input = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        under_ranking(input, as_column(&projection.expr()[column].expr)?, count)?
    } else {
        let calls = window_exprs(plan).filter(|_| count <= MAX_COUNT)?;
        let index = column.checked_sub(input.schema().fields().len())?;
        let ranking = &calls[index];
        // Any other function might look at the later rows.
        let ties = calls.iter().map(|call| match Kind::of(call.as_ref())? {
            _ if call.partition_by() != ranking.partition_by() => None,
            _ if call.order_by() != ranking.order_by() => None,
            Kind::RowNumber => Some(Ties::Broken),
            Kind::Rank => Some(Ties::Kept),
            Kind::DenseRank => Some(Ties::Merged),
            _ => None,
        });
        let ties = ties.collect::<Option<Vec<_>>>()?[index];
        let (keys, order) = (ranking.partition_by().to_vec(), ranking.order_by().to_vec());
        first_rows(input, keys, order, count as usize, ties)?
    };
    replace_children_if_necessary(Arc::clone(plan), vec![input]).ok()
}

/// The input of an aggregate that only takes values from each group's first row, as `DISTINCT ON` does.
fn under_first_values(aggregate: &AggregateExec) -> Option<Plan> {
    let orders = aggregate.aggr_expr().iter().map(|call| {
        let keys = call.order_bys().iter();
        match call.fun().name() {
            _ if call.ignore_nulls() => None,
            "first_value" => Some(keys.cloned().collect_vec()),
            "last_value" => Some(keys.map(PhysicalSortExpr::reverse).collect()),
            _ => None,
        }
    });
    let order = orders.dedup().exactly_one().ok()??;
    let groups = aggregate.group_expr();
    if aggregate.mode().input_mode() != AggregateInputMode::Raw
        || groups.has_grouping_set()
        || aggregate.filter_expr().iter().any(Option::is_some)
    {
        return None;
    }
    first_rows(
        aggregate.input(),
        groups.input_exprs(),
        order,
        1,
        Ties::Broken,
    )
}

fn first_rows(
    input: &Plan,
    keys: Vec<Expr>,
    mut order: Vec<PhysicalSortExpr>,
    count: usize,
    ties: Ties,
) -> Option<Plan> {
    order.retain(|key| !keys.contains(&key.expr));
    // The operator above would evaluate them again, to other values.
    if keys
        .iter()
        .chain(order.iter().map(|key| &key.expr))
        .any(is_volatile)
    {
        return None;
    }
    let (input, order) = (Arc::clone(input), LexOrdering::new(order)?);
    Some(Arc::new(TopPerGroupExec::new(
        input, keys, order, count, ties,
    )))
}
