//! Placing a window that has an order and no partitions: each task takes one range of the order.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::AsArray;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use volley_operators::window::{Calls, RunWindowExec};
use volley_operators::{Plan, ReadMode, ipc};

use super::{Fragment, Spread};

use crate::cut::{Cutter, Exchange, Stored};

/// A run is held whole, and may take one part in this many of a core's share of memory.
const RUN_MEMORY_PARTS: u64 = 4;

impl Cutter<'_> {
    pub(super) async fn place_global_window(
        &self,
        window: &Plan,
        calls: Calls,
        input: Fragment,
    ) -> Result<Fragment> {
        let keys = calls
            .calls
            .iter()
            .take(1)
            .flat_map(|(call, _)| call.order_by());
        let order = LexOrdering::new(keys.cloned());
        let order = order.ok_or_else(|| internal_datafusion_err!("the window has no order"))?;
        let ranges = self.in_ranges(input, &order).await?;
        if ranges.spread == Spread::One || !self.each_range_fits(&ranges) {
            return self.place_in_one_task(window, vec![ranges]).await;
        }
        // A run that is sorted again after a loss must still begin and end as its neighbours were told.
        let mut total_order = order;
        total_order.extend(
            calls
                .read_from_neighbours()
                .map(PhysicalSortExpr::new_default),
        );
        let runs = self
            .store(ranges.sorted(total_order, None), Exchange::Runs)
            .await?;
        let pass = |summarises, contexts| {
            let input = runs.read(ReadMode::Tasks).plan;
            let pass = RunWindowExec::new(input, calls.clone(), summarises, contexts)?;
            Result::<_>::Ok(Fragment::of(Arc::new(pass), Spread::Any))
        };
        let mut summaries = Vec::new();
        if calls.need_summaries() {
            let first_pass = pass(true, Vec::new())?;
            summaries = each_tasks_value(&*self.store(first_pass, Exchange::Scalar).await?)?;
        }
        summaries.resize(runs.tasks as usize, Bytes::new());
        let outputs = runs.finished.iter().flat_map(|stage| &stage.outputs);
        let described = Vec::from_iter(outputs.map(|run| run.rows).zip(summaries));
        pass(false, calls.contexts(&described)?)
    }

    /// Equal keys are never parted, so a frequent one can make a range that only a spilling sort takes.
    fn each_range_fits(&self, ranges: &Fragment) -> bool {
        let room = self.capacity().memory_per_core() / RUN_MEMORY_PARTS;
        let stored = self.stored_as(ranges);
        stored.is_some_and(|it| it.bucket_bytes.iter().all(|&bytes| bytes <= room))
    }
}

/// Empty for a task that gave no row.
fn each_tasks_value(stored: &Stored) -> Result<Vec<Bytes>> {
    let outputs = stored.finished.iter().flat_map(|stage| &stage.outputs);
    let values = outputs.map(|output| {
        let rows = ipc::decode(output.inline_rows.as_deref().unwrap_or_default())?;
        let value = rows
            .first()
            .map(|row| row.column(0).as_binary::<i32>().value(0));
        Ok(Bytes::copy_from_slice(value.unwrap_or_default()))
    });
    values.collect()
}
