//! Hash tables and key filters of broadcast inputs, built once for all the tasks of a stage on this executor.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;

use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use parking_lot::Mutex;
use volley_operators::Plan;
use volley_operators::parquet::ParquetScanExec;

/// The broadcast joins and the scans of the stage's first task. Their copies share what they build.
#[derive(Default)]
pub struct BroadcastTables(Mutex<Vec<Plan>>);

impl BroadcastTables {
    /// `plan` with the tables that earlier tasks have built. In a divided stage every collected
    /// input is a broadcast one, and no join marks its rows, so a table holds nothing of a task.
    pub fn share(&self, plan: Plan) -> Result<Plan> {
        let mut firsts = self.0.lock();
        let mut index = 0;
        let shared = plan.transform_up(|operator| {
            let is_broadcast =
                |join: &HashJoinExec| join.mode == PartitionMode::CollectLeft && !join.null_aware;
            let scan = operator.downcast_ref::<ParquetScanExec>();
            if scan.is_none() && !operator.downcast_ref().is_some_and(is_broadcast) {
                return Ok(Transformed::no(operator));
            }
            let first = firsts.get(index).cloned();
            index += 1;
            let Some(first) = first else {
                firsts.push(Arc::clone(&operator));
                return Ok(Transformed::no(operator));
            };
            Ok(
                match (
                    scan.zip(first.downcast_ref()),
                    first.downcast_ref::<HashJoinExec>(),
                ) {
                    (Some((scan, first)), _) => {
                        Transformed::yes(Arc::new(scan.sharing_filters_with(first)) as Plan)
                    }
                    (_, Some(first)) => {
                        let inputs = operator.children().into_iter().cloned().collect();
                        Transformed::yes(first.builder().with_new_children(inputs)?.build_exec()?)
                    }
                    _ => Transformed::no(operator),
                },
            )
        })?;
        Ok(shared.data)
    }
}
