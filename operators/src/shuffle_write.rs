//! The root of every stage: it routes rows to the buckets of the shuffle store.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, Partitioning, PhysicalExpr, RangePartitioning,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::proto::{
    ExecutionPlanDecodeCtx, ExecutionPlanEncodeCtx, ExtensionPlanFromProto,
};

use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_proto::protobuf::{self, PhysicalPlanNode};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use prost::Message;

use crate::codec::{decode_schema, extension, only_child};
use crate::pack::Scatter;
use crate::route::Routing;
use crate::sample::Sampler;
use crate::{Plan, batch_of};

pub enum Written {
    /// A batch of this bucket.
    Rows(usize, RecordBatch),
    /// A partition's sample, for [`crate::sample::ranges`].
    Sample(RecordBatch),
}

/// It runs through [`Self::write`], because a batch alone would not say which bucket it is for.
#[derive(Debug, Clone)]
pub struct ShuffleWriteExec {
    input: Plan,
    routing: Routing,
    /// Its schema is the one that readers were planned with. The input's may be stricter about
    /// nulls, once subqueries have become literals.
    properties: Arc<PlanProperties>,

    metrics: ExecutionPlanMetricsSet,
}

impl ShuffleWriteExec {
    pub fn new(input: Plan, schema: SchemaRef, routing: Routing) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            input,
            routing,
            properties: Arc::new(properties),

            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn buckets(&self) -> usize {
        let partitions = self.properties.partitioning.partition_count();
        self.routing.buckets().unwrap_or(partitions)
    }

    pub fn write(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<Written>>> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let schema = self.schema();
        let router = self.routing.router(&schema)?;
        let kept_in = router.is_none().then_some(partition);
        let mut scatter = Scatter::new(router, self.routing.buckets().unwrap_or(1), &context);
        let mut sampler = match &self.routing {
            Routing::Sample(ordering) => Some(Sampler::new(ordering.clone())),
            _ => None,
        };
        let input = self.input.execute(partition, context)?;
        let input = input.map_ok(Some).chain(stream::iter([Ok(None)]));
        let written = input.map(move |batch| -> Result<_> {
            let _timer = metrics.elapsed_compute().timer();
            let (packed, sample) = match batch? {
                Some(batch) => {
                    let (_, columns, rows) = batch.into_parts();
                    metrics.record_output(rows);
                    let batch = batch_of(&schema, columns, rows)?;
                    sampler.iter_mut().try_for_each(|it| it.push(&batch))?;
                    (scatter.push(&batch)?, None)
                }
                None => (
                    scatter.finish()?,
                    sampler.take().map(Sampler::finish).transpose()?,
                ),
            };
            let rows = packed
                .into_iter()
                .map(move |(bucket, batch)| Written::Rows(kept_in.unwrap_or(bucket), batch));
            Ok(stream::iter(rows.chain(sample.flatten().map(Written::Sample))).map(Ok))
        });
        Ok(written.try_flatten().boxed())
    }
}

impl DisplayAs for ShuffleWriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ShuffleWriteExec")?;
        match &self.routing {
            Routing::Keep => Ok(()),
            Routing::Sample(ordering) => write!(f, ": sample=[{ordering}]"),
            Routing::Hash(keys, buckets) => {
                write!(f, ": hash=[{}], buckets={buckets}", keys.iter().join(", "))
            }
            Routing::Range(ranges) => write!(f, ": range=[{}]", ranges.ordering()),
        }
    }
}

impl ExecutionPlan for ShuffleWriteExec {
    fn name(&self) -> &str {
        "ShuffleWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let sort_keys = |ordering: &LexOrdering| {
            let keys = ordering.iter();
            keys.map(|key| Arc::clone(&key.expr)).collect()
        };
        let keys: Vec<_> = match &self.routing {
            Routing::Keep => Vec::new(),
            Routing::Sample(ordering) => sort_keys(ordering),
            Routing::Hash(keys, _) => keys.clone(),
            Routing::Range(ranges) => sort_keys(ranges.ordering()),
        };
        datafusion::physical_plan::execution_plan::apply_expression_roots(&keys, visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let input = only_child(children)?;
        Ok(Arc::new(Self::new(
            input,
            self.schema(),
            self.routing.clone(),
        )))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a shuffle write is the root of a task")
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn try_to_proto(&self, ctx: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        let Self {
            input,
            routing,
            properties: _,

            metrics: _,
        } = self;
        let (partitioning, sample) = match routing {
            // One range with no bounds carries just the ordering.
            Routing::Sample(ordering) => {
                let ranges = RangePartitioning::try_new(ordering.clone(), Vec::new())?;
                (Some(Partitioning::Range(ranges)), true)
            }
            _ => (routing.partitioning(), false),
        };
        let node = Node {
            schema: self.schema().as_ref().try_into()?,
            partitioning: partitioning
                .map(|partitioning| partitioning.try_to_proto(&ctx.expr_ctx()))
                .transpose()?,
            sample,
        };
        ctx.extension_node::<Self>(node.encode_to_vec(), vec![input])
            .map(Some)
    }
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(message, required, tag = 1)]
    schema: protobuf::Schema,
    #[prost(message, optional, tag = 2)]
    partitioning: Option<protobuf::Partitioning>,
    #[prost(bool, tag = 3)]
    sample: bool,
}

impl ExtensionPlanFromProto for ShuffleWriteExec {
    const NAME: &'static str = "volley.shuffle_write";

    fn try_from_proto(node: &PhysicalPlanNode, ctx: &ExecutionPlanDecodeCtx<'_>) -> Result<Plan> {
        let (
            Node {
                schema,
                partitioning,
                sample,
            },
            inputs,
        ) = extension(node)?;
        let input = ctx.decode_required_child(inputs.first(), Self::NAME, "input")?;
        let schema = decode_schema(&schema)?;
        let partitioning = partitioning
            .map(|node| Partitioning::try_from_proto(&node, &ctx.expr_ctx(&schema)))
            .transpose()?;
        let routing = match partitioning.flatten() {
            None => Routing::Keep,
            Some(Partitioning::Range(ranges)) if sample => {
                Routing::Sample(ranges.ordering().clone())
            }
            Some(Partitioning::Range(ranges)) => Routing::Range(ranges),
            Some(Partitioning::Hash(keys, buckets)) => Routing::Hash(keys, buckets),
            Some(other) => return Err(internal_datafusion_err!("no exchange is {other}")),
        };
        Ok(Arc::new(Self::new(input, schema, routing)))
    }
}
