//! Drops rows that cannot be among the first few of their group, before they are exchanged or sorted.

use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BinaryArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Schema;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use datafusion::physical_plan::execution_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::proto::{
    ExecutionPlanDecodeCtx, ExecutionPlanEncodeCtx, ExtensionPlanFromProto,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use itertools::Itertools;
use prost::Message;

use crate::codec::{SentOrdering, extension, only_child};
use crate::pack::compact;
use crate::sort_keys::SortKeys;
use crate::stream::{Step, stepped};
use crate::{Expr, Plan};

/// Past this, the rows held so far are passed on and the search starts afresh.
const MAX_HELD_BYTES: usize = 128 << 20;
/// A group's heap, and one key in it.
const GROUP_BYTES: usize = 96;

/// What becomes of rows that tie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Ties {
    /// Any of them may be dropped, as for `row_number()`.
    Broken = 0,
    /// All stay, as for `rank()`.
    Kept = 1,
    /// All stay and count as one, as for `dense_rank()`.
    Merged = 2,
}

/// Each partition gives at least the rows that are among its `count` first in their group.
#[derive(Debug, Clone)]
pub struct TopPerGroupExec {
    input: Plan,
    pub keys: Vec<Expr>,
    order: LexOrdering,
    count: usize,
    ties: Ties,
    metrics: ExecutionPlanMetricsSet,
}

impl TopPerGroupExec {
    pub fn new(input: Plan, keys: Vec<Expr>, order: LexOrdering, count: usize, ties: Ties) -> Self {
        Self {
            input,
            keys,
            order,
            count: count.max(1),
            ties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }
}

struct Search {
    plan: TopPerGroupExec,
    sort_keys: SortKeys,
    /// `None` without keys, when all rows are one group.
    groups: Option<Box<dyn GroupValues>>,
    /// For each group its best keys so far, the worst of them on top.
    best: Vec<BinaryHeap<Vec<u8>>>,
    /// Rows that were among the best when they came, with their groups.
    held: Vec<(RecordBatch, Vec<usize>)>,
    held_bytes: usize,
    rows_seen: usize,
    /// Set once most rows turn out to stay.
    given_up: bool,
    memory: MemoryReservation,
}

impl Search {
    /// Whether the row belongs to the best so far, which then count it.
    fn offer(&mut self, group: usize, key: &[u8]) -> bool {
        let best = &mut self.best[group];
        let is_full = best.len() == self.plan.count;
        if let Some(worst) = best
            .peek()
            .filter(|worst| is_full && key >= worst.as_slice())
        {
            return self.plan.ties != Ties::Broken && key == worst;
        }
        if self.plan.ties == Ties::Merged && best.iter().any(|known| known == key) {
            return true;
        }
        let mut entry = is_full.then(|| best.pop()).flatten().unwrap_or_default();
        key.clone_into(&mut entry);
        best.push(entry);
        true
    }

    /// Those `candidates` of the rows that no later row has beaten.
    fn unbeaten(
        &self,
        (batch, groups): (&RecordBatch, &[usize]),
        keys: &BinaryArray,
        candidate: impl Fn(usize) -> bool,
    ) -> Result<(RecordBatch, Vec<usize>)> {
        let stays = BooleanBuffer::collect_bool(groups.len(), |row| {
            let worst = || self.best[groups[row]].peek();
            candidate(row) && worst().is_some_and(|worst| keys.value(row) <= worst.as_slice())
        });
        let groups = stays.set_indices().map(|row| groups[row]).collect();
        let batch = filter_record_batch(batch, &BooleanArray::new(stays, None))?;
        Ok((compact(batch)?, groups))
    }
}

impl Step for Search {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        if self.given_up {
            return Ok(vec![batch]);
        }
        let mut groups = vec![0; batch.num_rows()];
        if let Some(known) = &mut self.groups {
            let keys = evaluate_expressions_to_arrays(&self.plan.keys, &batch)?;
            known.intern(&keys, &mut groups)?;
        }
        let group_count = self.groups.as_ref().map_or(1, |known| known.len());
        self.best.resize_with(group_count, BinaryHeap::new);
        let keys = self.sort_keys.of(&batch)?;
        let offered = BooleanBuffer::collect_bool(groups.len(), |row| {
            self.offer(groups[row], keys.value(row))
        });
        self.rows_seen += batch.num_rows();
        if offered.count_set_bits() > 0 {
            let kept = self.unbeaten((&batch, &groups), &keys, |row| offered.value(row))?;
            self.held_bytes += kept.0.get_array_memory_size() + kept.1.len() * GROUP_BYTES;
            self.held.push(kept);
        }
        let bytes = self.held_bytes + self.groups.as_ref().map_or(0, |known| known.size());
        match bytes <= MAX_HELD_BYTES && self.memory.try_resize(bytes).is_ok() {
            true => Ok(Vec::new()),
            false => self.finish(),
        }
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        let held = std::mem::take(&mut self.held).into_iter();
        let kept = held.map(|(batch, groups)| {
            let keys = self.sort_keys.of(&batch)?;
            Ok(self.unbeaten((&batch, &groups), &keys, |_| true)?.0)
        });
        let kept: Vec<_> = kept.collect::<Result<_>>()?;
        self.given_up = kept.iter().map(RecordBatch::num_rows).sum::<usize>() * 2 > self.rows_seen;
        if let Some(known) = &mut self.groups {
            known.clear_shrink(0);
        }
        (self.best, self.held_bytes, self.rows_seen) = (Vec::new(), 0, 0);
        self.memory.free();
        Ok(kept)
    }
}

impl DisplayAs for TopPerGroupExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (keys, Self { order, count, .. }) = (self.keys.iter().join(", "), self);
        write!(
            f,
            "TopPerGroupExec: first {count} by [{order}] of each [{keys}]"
        )
    }
}

impl ExecutionPlan for TopPerGroupExec {
    fn name(&self) -> &str {
        "TopPerGroupExec"
    }

    /// The rows that stay keep their order and partition.
    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let sort_keys = self.order.iter().map(|key| &key.expr);
        apply_expression_roots(self.keys.iter().chain(sort_keys), visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let input = only_child(children)?;
        Ok(Arc::new(Self {
            input,
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let fields = self.keys.iter().map(|key| key.return_field(&schema));
        let keys = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let groups =
            (!self.keys.is_empty()).then(|| new_group_values(keys, &GroupClustering::None));
        let search = Search {
            plan: self.clone(),
            sort_keys: SortKeys::new(&self.order, &schema)?,
            groups: groups.transpose()?,
            best: Vec::new(),
            held: Vec::new(),
            held_bytes: 0,
            rows_seen: 0,
            given_up: false,
            memory: MemoryConsumer::new(self.name()).register(context.memory_pool()),
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let input = self.input.execute(partition, context)?;
        Ok(stepped(input, schema, search, metrics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn try_to_proto(&self, ctx: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        let Self {
            input,
            keys,
            order,
            count,
            ties,
            metrics: _,
        } = self;
        let node = Node {
            keys: ctx.encode_expressions(keys)?,
            order: SentOrdering::encode(order, ctx)?,
            count: *count as u64,
            ties: *ties as i32,
        };
        ctx.extension_node::<Self>(node.encode_to_vec(), vec![input])
            .map(Some)
    }
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(message, repeated, tag = 1)]
    keys: Vec<PhysicalExprNode>,
    #[prost(message, required, tag = 2)]
    order: SentOrdering,
    #[prost(uint64, tag = 3)]
    count: u64,
    #[prost(int32, tag = 4)]
    ties: i32,
}

impl ExtensionPlanFromProto for TopPerGroupExec {
    const NAME: &'static str = "volley.top_per_group";

    fn try_from_proto(node: &PhysicalPlanNode, ctx: &ExecutionPlanDecodeCtx<'_>) -> Result<Plan> {
        let (node, inputs): (Node, _) = extension(node)?;
        let input = ctx.decode_required_child(inputs.first(), Self::NAME, "input")?;
        let schema = input.schema();
        let keys = node.keys.iter().map(|key| ctx.decode_expr(key, &schema));
        let (keys, order) = (keys.try_collect()?, node.order.decode(&schema, ctx)?);
        let ties =
            Ties::try_from(node.ties).map_err(|error| internal_datafusion_err!("{error}"))?;
        Ok(Arc::new(Self::new(
            input,
            keys,
            order,
            node.count as usize,
            ties,
        )))
    }
}
