//! A sort of rows that fit in memory. If they turn out not to, DataFusion's spilling sort takes over.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;

use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::proto::{
    ExecutionPlanDecodeCtx, ExecutionPlanEncodeCtx, ExtensionPlanFromProto,
};
use datafusion::physical_plan::sorts::sort::SortExec;

use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use prost::Message;

use crate::codec::{SentOrdering, extension, only_child};
use crate::sort_keys::{SortKeys, sorted_rows};
use crate::spill::hold;
use crate::stream::{Batches, given_rows, yielding};
use crate::{Expr, Plan};

/// Keeps a column of text, and the keys, within 32-bit offsets.
const MAX_BYTES: usize = 256 << 20;
/// The rows, their keys, and the words that are sorted.
const COPIES: usize = 3;

/// Sorts each partition by itself.
#[derive(Debug, Clone)]
pub struct MemorySortExec {
    /// Lends its input, order and properties.
    stock: Arc<SortExec>,
    metrics: ExecutionPlanMetricsSet,
}

impl MemorySortExec {
    pub fn new(input: Plan, order: LexOrdering) -> Self {
        Self {
            stock: Arc::new(SortExec::new(order, input).with_preserve_partitioning(true)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    async fn sort(self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let memory = MemoryConsumer::new(self.name())
            .with_can_spill(true)
            .register(context.memory_pool());
        let mut input = self
            .stock
            .input()
            .execute(partition, Arc::clone(&context))?;
        let (schema, order) = (input.schema(), self.stock.expr());
        let mut counter = RecordBatchMemoryCounter::new();
        let cost = |batch: &_| {
            let bytes = counter.count_batch(batch);
            (counter.memory_usage() <= MAX_BYTES).then_some(bytes * COPIES)
        };
        let (mut batches, is_all) = hold(&mut input, &memory, cost).await?;
        if !is_all {
            let all = stream::iter(batches).map(Ok).chain(input);
            return spilling_sort(schema, all.boxed(), order, context);
        }

        let timer = metrics.elapsed_compute().timer();
        let all = concat_batches(&schema, &std::mem::take(&mut batches))?;
        // Keys that are computed, or repeat a long value, may be larger than the rows.
        let Ok(keys) = SortKeys::new(order, &schema).and_then(|keys| keys.of(&all)) else {
            return spilling_sort(schema, stream::iter([Ok(all)]).boxed(), order, context);
        };
        let rows = UInt32Array::from(sorted_rows(&keys));
        drop(timer);
        let batch_rows = context.session_config().batch_size();
        let batches = (0..rows.len()).step_by(batch_rows).map(move |start| {
            let (_timer, _held) = (metrics.elapsed_compute().timer(), &memory);
            let rows = rows.slice(start, batch_rows.min(rows.len() - start));
            Ok(take_record_batch(&all, &rows)?)
        });
        Ok(stream::iter(batches).boxed())
    }
}

/// DataFusion's sort of `batches`, which goes on disk where it must.
pub(crate) fn spilling_sort(
    schema: SchemaRef,
    batches: Batches,
    order: &LexOrdering,
    context: Arc<TaskContext>,
) -> Result<Batches> {
    let input = given_rows(schema, batches);
    Ok(SortExec::new(order.clone(), input)
        .execute(0, context)?
        .boxed())
}

impl DisplayAs for MemorySortExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MemorySortExec: [{}]", self.stock.expr())
    }
}

impl ExecutionPlan for MemorySortExec {
    fn name(&self) -> &str {
        "MemorySortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let order = self.stock.expr().clone();
        Ok(Arc::new(Self::new(only_child(children)?, order)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = self.clone().sort(partition, context).try_flatten_stream();
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(yielding(self.schema(), batches))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn try_to_proto(&self, ctx: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        let order = SentOrdering::encode(self.stock.expr(), ctx)?;
        ctx.extension_node::<Self>(order.encode_to_vec(), self.children())
            .map(Some)
    }
}

impl ExtensionPlanFromProto for MemorySortExec {
    const NAME: &'static str = "volley.memory_sort";

    fn try_from_proto(node: &PhysicalPlanNode, ctx: &ExecutionPlanDecodeCtx<'_>) -> Result<Plan> {
        let (order, inputs): (SentOrdering, _) = extension(node)?;
        let input = ctx.decode_required_child(inputs.first(), Self::NAME, "input")?;
        let order = order.decode(&input.schema(), ctx)?;
        Ok(Arc::new(Self::new(input, order)))
    }
}
