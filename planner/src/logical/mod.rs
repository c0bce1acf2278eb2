//! DataFusion's logical optimisation, with the corrections that its answers and our encoding need.

mod deviation;
mod multisets;
mod work_tables;
mod zeros;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub fn optimize(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(multisets::count_duplicates)?;
    let plan = state.optimize(&plan.data)?;
    let corrected = |node| -> Result<Transformed<LogicalPlan>> {
        let node = work_tables::unproject(node)?.transform_data(zeros::tie_in_orders)?;
        node.transform_data(deviation::from_variance)
    };
    Ok(plan.transform_up_with_subqueries(corrected)?.data)
}
