//! The root of every stage: it routes rows to buckets and hands them to the shuffle store.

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

use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_proto::protobuf::{self, PhysicalPlanNode};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use prost::Message;

use crate::codec::{decode_schema, extension, only_child};
use crate::pack::Packer;
use crate::route::Routing;
use crate::sample::Sampler;
use crate::{Plan, batch_of};

/// Rows that one partition may hold back over all its buckets while it fills batches.
const BUFFERED_ROWS: usize = 256 * 1024;
const MIN_BATCH_ROWS: usize = 256;

/// Where one task's output goes.
pub trait ShuffleSink: fmt::Debug + Send + Sync {
    fn write(&self, bucket: usize, batch: RecordBatch) -> Result<()>;
    /// Takes one partition's sample, for [`crate::sample::ranges`].
    fn sample(&self, keys: RecordBatch) -> Result<()>;
}

/// Yields no rows: each partition ends when its input has been written.
#[derive(Debug, Clone)]
pub struct ShuffleWriteExec {
    input: Plan,
    routing: Routing,
    /// Its schema is the one that readers were planned with. The input's may be stricter about
    /// nulls, once subqueries have become literals.
    properties: Arc<PlanProperties>,
    /// Set on the executor.
    sink: Option<Arc<dyn ShuffleSink>>,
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
            sink: None,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn bind(&self, sink: Arc<dyn ShuffleSink>) -> Self {
        Self {
            sink: Some(sink),
            ..self.clone()
        }
    }

    pub fn buckets(&self) -> usize {
        let partitions = self.properties.partitioning.partition_count();
        self.routing.buckets().unwrap_or(partitions)
    }

    async fn write(self, partition: usize, context: Arc<TaskContext>) -> Result<()> {
        let Some(sink) = &self.sink else {
            return internal_err!("the shuffle write belongs to no task");
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let schema = self.schema();
        let router = self.routing.router(&schema)?;
        let mut routed = vec![Vec::new(); self.buckets()];
        let mut sampler = match &self.routing {
            Routing::Sample(ordering) => Some(Sampler::new(ordering.clone())),
            _ => None,
        };
        let batch_rows = (BUFFERED_ROWS / self.buckets())
            .max(MIN_BATCH_ROWS)
            .min(context.session_config().batch_size());
        let mut packers: Vec<Option<Packer>> = (0..self.buckets()).map(|_| None).collect();
        let store = |bucket: usize, packed: Vec<RecordBatch>| {
            packed
                .into_iter()
                .try_for_each(|batch| sink.write(bucket, batch))
        };

        let mut input = self.input.execute(partition, context)?;
        while let Some(batch) = input.try_next().await? {
            let _timer = metrics.elapsed_compute().timer();
            metrics.record_output(batch.num_rows());
            let (_, columns, rows) = batch.into_parts();
            let batch = batch_of(&schema, columns, rows)?;
            if let Some(sampler) = &mut sampler {
                sampler.push(&batch)?;
            }
            let new_packer = || Packer::new(Arc::clone(&schema), batch_rows);
            let Some(router) = &router else {
                store(
                    partition,
                    packers[partition]
                        .get_or_insert_with(new_packer)
                        .push(batch)?,
                )?;
                continue;
            };
            router.route(&batch, &mut routed)?;
            for (bucket, rows) in routed.iter_mut().enumerate().filter(|it| !it.1.is_empty()) {
                let packer = packers[bucket].get_or_insert_with(new_packer);
                store(bucket, packer.push_rows(&batch, rows)?)?;
                rows.clear();
            }
        }
        for (bucket, packer) in packers.into_iter().enumerate() {
            if let Some(packer) = packer {
                store(bucket, packer.finish()?)?;
            }
        }
        match sampler.map(Sampler::finish).transpose()?.flatten() {
            Some(keys) => sink.sample(keys),
            None => Ok(()),
        }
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
        Ok(Arc::new(Self {
            sink: self.sink.clone(),
            ..Self::new(input, self.schema(), self.routing.clone())
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let only_errors = stream::once(self.clone().write(partition, context))
            .filter_map(async |written| written.err().map(Err));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            only_errors,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn try_to_proto(&self, ctx: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        let Self {
            input,
            routing,
            properties: _,
            sink: _,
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
