//! Distinct aggregates of several columns of a whole table would each gather all their values in one
//! task's memory. Taken one by one, DataFusion turns each into a grouping, which divides and spills.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;

/// Each adds a scan and a join, which the limits on plans have not seen.
const MAX_SCANS: usize = 32;

pub fn one_by_one(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &node else {
        return Ok(Transformed::no(node));
    };
    let calls = &aggregate.aggr_expr;
    let kinds = Vec::from_iter(calls.iter().map(distinct_arguments).unique());
    if !aggregate.group_expr.is_empty()
        || !(2..=MAX_SCANS).contains(&kinds.iter().flatten().count())
        || !is_repeatable(&node)?
        || !is_a_plain_scan(&aggregate.input)?
    {
        return Ok(Transformed::no(node));
    }
    let mut joined = LogicalPlanBuilder::empty(true);
    for kind in kinds {
        let alike = calls.iter().filter(|call| distinct_arguments(call) == kind);
        let input = LogicalPlanBuilder::from(Arc::clone(&aggregate.input));
        joined = joined.cross_join(
            input
                .aggregate(Vec::<Expr>::new(), alike.cloned())?
                .build()?,
        )?;
    }
    let columns = aggregate.schema.columns().into_iter().map(Expr::Column);
    Ok(Transformed::yes(joined.project(columns)?.build()?))
}

fn distinct_arguments(call: &Expr) -> Option<&[Expr]> {
    match call {
        Expr::Alias(alias) => distinct_arguments(&alias.expr),
        Expr::AggregateFunction(call) if call.params.distinct => Some(&call.params.args),
        _ => None,
    }
}

/// Whether it is cheap to read again, and gives the same rows.
fn is_a_plain_scan(plan: &LogicalPlan) -> Result<bool> {
    let is_plain = match plan {
        LogicalPlan::TableScan(scan) => !source_as_provider(&scan.source)?.is::<CteWorkTable>(),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            is_a_plain_scan(plan.inputs()[0])?
        }
        _ => false,
    };
    Ok(is_plain && is_repeatable(plan)?)
}

fn is_repeatable(node: &LogicalPlan) -> Result<bool> {
    use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    let is_open = |part: &Expr| {
        let reads_more = matches!(
            part,
            Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)
        );
        Ok(reads_more || matches!(part, OuterReferenceColumn(..)) || part.is_volatile_node())
    };
    let mut open = node
        .expressions()
        .into_iter()
        .map(|expr| expr.exists(is_open));
    open.fold_ok(true, |is_repeatable, is_open| is_repeatable && !is_open)
}
