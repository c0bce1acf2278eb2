//! Keeps DataFusion's hash joins and windows within memory. Each is wrapped on the executor, runs as
//! it is while its rows fit, and is otherwise run on them piece by piece.

mod duplicates;
mod hash_join;
mod join;
mod rows;
#[cfg(test)]
mod tests;
mod whole_partitions;
mod window;
mod window_text;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;

pub use self::join::SpillingJoinExec;
pub(crate) use self::rows::hold;
use self::window::SpillingWindowExec;
use crate::Plan;

/// A wrapper takes the place of its operator, so the operators of the plan keep their numbers.
pub fn within_memory(plan: Plan) -> Result<Plan> {
    let wrapped = plan.transform_up(|operator| {
        let join = SpillingJoinExec::of(&operator).map(|join| Arc::new(join) as Plan);
        let window = || SpillingWindowExec::of(&operator).map(|window| Arc::new(window) as Plan);
        Ok(join
            .or_else(window)
            .map_or(Transformed::no(operator), Transformed::yes))
    })?;
    Ok(wrapped.data)
}
