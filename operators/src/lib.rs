//! Volley's physical operators, each with its serialisation beside it.
//!
//! Nothing here touches the network: the shuffle operators reach stored rows through
//! [`ShuffleSource`] and [`ShuffleSink`], which the executor implements.

pub mod codec;
pub mod expression;
pub mod ipc;
pub mod key_filter;
pub mod keys;
pub mod options;
mod pack;
pub mod parquet;
mod recursion;
mod route;
pub mod sample;
pub mod scan;
mod shuffle_read;
mod shuffle_write;
mod sort;
mod sort_keys;
mod stream;
mod top_per_group;
pub mod window;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

pub use route::{Routing, build_fingerprint};
pub use shuffle_read::{ReadMode, ShuffleReadExec, ShuffleSource};
pub use shuffle_write::{ShuffleSink, ShuffleWriteExec};
pub use sort::MemorySortExec;
pub use top_per_group::{Ties, TopPerGroupExec};

/// For every thread that handles plans: DataFusion recurses as deep as a query nests.
pub const STACK_BYTES: usize = 64 << 20;

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Expr = Arc<dyn PhysicalExpr>;

/// Every operator of `plan`, parents first. Task inputs and metrics are listed in this order.
pub fn operators(plan: &Plan) -> Vec<&Plan> {
    let mut listed = Vec::new();
    let mut pending = vec![plan];
    while let Some(operator) = pending.pop() {
        listed.push(operator);
        pending.extend(operator.children().into_iter().rev());
    }
    listed
}

/// The row count is given, because there may be no column to tell it.
fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options);
    Ok(batch?)
}

/// Share `index` of `count` near-equal, contiguous shares of `range`.
pub fn share_of(range: std::ops::Range<u32>, index: usize, count: usize) -> std::ops::Range<u32> {
    let edge = |index: usize| range.start + (range.len() * index / count) as u32;
    edge(index)..edge(index + 1)
}
