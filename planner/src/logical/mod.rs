//! DataFusion's logical optimisation, with the corrections that its answers and our encoding need.

mod distincts;
mod epochs;
mod extremes;
mod frames;
mod generated_rows;
mod multisets;
pub mod nans;
mod zeros;

use datafusion::common::not_impl_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

pub fn optimize(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| {
        multisets::count_duplicates(node)?.transform_data(distincts::one_by_one)
    })?;
    let plan = state.optimize(&plan.data)?;
    let corrected = |node: LogicalPlan| -> Result<Transformed<LogicalPlan>> {
        if node.contains_outer_reference() {
            return not_impl_err!(
                "a correlated subquery that cannot become a join, such as one with LIMIT or without \
                 FROM; for the first rows of each key, use a join and QUALIFY row_number()"
            );
        }
        generated_rows::unproject(node)?
            .transform_data(zeros::tie_in_orders)?
            .transform_data(frames::without_drift)?
            .transform_data(nans::in_aggregates)
    };
    Ok(plan.transform_up_with_subqueries(corrected)?.data)
}

/// The corrections to expressions, which need types and must come before constants are folded.
#[derive(Debug)]
pub struct Corrections;

impl AnalyzerRule for Corrections {
    fn name(&self) -> &str {
        "corrections"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let corrected = plan.transform_up_with_subqueries(|node| {
            let schema = match node.inputs().as_slice() {
                [input] => input.schema().clone(),
                _ if node.expressions().is_empty() => return Ok(Transformed::no(node)),
                inputs => merge_schema(inputs).into(),
            };
            keeping_names(node, |expr| {
                extremes::check_comparable(&expr, &schema)?;
                epochs::as_instants(expr, &schema, options)?
                    .transform_data(|expr| nans::in_expression(expr, &schema))
            })
        });
        Ok(corrected?.data)
    }
}

/// Rewrites each expression of `node`, and leaves the names of its columns as they are.
fn keeping_names(
    node: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let renamed = |expr| {
            let name = names.save(&expr);
            let changed = rewrite(expr)?;
            Ok(match changed.transformed {
                true => changed.update_data(|expr| name.restore(expr)),
                false => changed,
            })
        };
        match expr {
            Expr::GroupingSet(_) => expr.map_children(renamed),
            _ => renamed(expr),
        }
    })
}
