//! Hash tables of broadcast inputs, built once for all the tasks of a stage on this executor.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use parking_lot::Mutex;
use volley_operators::Plan;

/// The broadcast joins of the stage's first task. A join's copies share its table.
#[derive(Default)]
pub struct BroadcastTables(Mutex<Vec<Plan>>);

impl BroadcastTables {
    /// `plan` with the tables that earlier tasks have built. In a divided stage every collected
    /// input is a broadcast one, and no join marks its rows, so a table holds nothing of a task.
    pub fn share(&self, plan: Plan) -> Result<Plan> {
        let mut joins = self.0.lock();
        let mut index = 0;
        let shared = plan.transform_up(|operator| {
            let Some(join) = operator
                .downcast_ref::<HashJoinExec>()
                .filter(|join| join.mode == PartitionMode::CollectLeft && !join.null_aware)
            else {
                return Ok(Transformed::no(operator));
            };
            let first = joins.get(index).and_then(|first| first.downcast_ref());
            index += 1;
            let Some(first) = first.map(HashJoinExec::builder) else {
                joins.push(Arc::clone(&operator));
                return Ok(Transformed::no(operator));
            };
            let inputs = join.children().into_iter().cloned().collect();
            Ok(Transformed::yes(
                first.with_new_children(inputs)?.build_exec()?,
            ))
        })?;
        Ok(shared.data)
    }
}
