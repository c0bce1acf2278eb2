//! Hash tables and key filters of broadcast inputs, built once for all the tasks of a stage on this executor.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;

use parking_lot::Mutex;
use volley_operators::Plan;
use volley_operators::parquet::ParquetScanExec;
use volley_operators::spill::SpillingJoinExec;

/// The joins and the scans of the stage's first task. Their copies share what they build.
#[derive(Default)]
pub struct BroadcastTables(Mutex<Vec<Plan>>);

impl BroadcastTables {
    /// `plan` with the tables that earlier tasks have built. In a divided stage every collected
    /// input is a broadcast one, and no join marks its rows, so a table holds nothing of a task.
    pub fn share(&self, plan: Plan) -> Result<Plan> {
        let mut firsts = self.0.lock();
        let mut index = 0;
        let shared = plan.transform_up(|operator| {
            if !operator.is::<ParquetScanExec>() && !operator.is::<SpillingJoinExec>() {
                return Ok(Transformed::no(operator));
            }
            index += 1;
            let Some(first) = firsts.get(index - 1) else {
                firsts.push(Arc::clone(&operator));
                return Ok(Transformed::no(operator));
            };
            if let Some((scan, first)) = operator
                .downcast_ref::<ParquetScanExec>()
                .zip(first.downcast_ref())
            {
                return Ok(Transformed::yes(
                    Arc::new(scan.sharing_filters_with(first)) as Plan
                ));
            }
            match operator
                .downcast_ref::<SpillingJoinExec>()
                .zip(first.downcast_ref())
            {
                Some((join, first)) => join.sharing_table_with(first).map(Transformed::yes),
                None => Ok(Transformed::no(operator)),
            }
        })?;
        Ok(shared.data)
    }
}
