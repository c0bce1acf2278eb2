//! A window over a whole sorted table, computed on all executors.
//!
//! The table is stored as sorted runs, one for each task, with equal keys in one run. A first pass
//! summarises each run; from the summaries each gets a context, with which the second pass computes
//! its rows' values as if it saw the whole table.

mod call;
mod context;
pub(crate) mod running;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{BinaryArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, apply_expression_roots,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::proto::{
    ExecutionPlanDecodeCtx, ExecutionPlanEncodeCtx, ExtensionPlanFromProto,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::windows::{
    decode_physical_window_expr, encode_physical_window_expr,
};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_proto::protobuf::{PhysicalPlanNode, PhysicalWindowExprNode};
use itertools::Itertools;
use prost::Message;

pub use self::call::Kind;
pub use self::context::Calls;
use self::context::Context;
use crate::codec::{decode_message, extension, only_child};
use crate::stream::{Step, stepped};
use crate::{Expr, Plan};

/// The window functions of `operator`, if it is a window.
pub fn window_exprs(operator: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = operator
        .downcast_ref()
        .map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| operator.downcast_ref().map(WindowAggExec::window_expr))
}

#[derive(Debug, Clone)]
pub struct RunWindowExec {
    input: Plan,
    calls: Calls,
    /// Whether this is the first pass, which gives one row with the run's summary.
    summarises: bool,
    /// The planner has one for each run, and a task its own.
    pub contexts: Vec<Bytes>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RunWindowExec {
    pub fn new(input: Plan, calls: Calls, summarises: bool, contexts: Vec<Bytes>) -> Result<Self> {
        let mut fields = input.schema().fields().to_vec();
        for (call, _) in &calls.calls {
            fields.push(call.field()?);
        }
        if summarises {
            fields = vec![Arc::new(Field::new("summary", DataType::Binary, false))];
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Self {
            input,
            calls,
            summarises,
            contexts,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn bind(&self, context: Bytes) -> Self {
        let contexts = vec![context];
        Self {
            contexts,
            ..self.clone()
        }
    }
}

struct Run {
    calls: Calls,
    /// `None` in the first pass.
    context: Option<Context>,
    schema: SchemaRef,
    batch_rows: usize,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Step for Run {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.memory.try_grow(batch.get_array_memory_size())?;
        self.batches.push(batch);
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        let Some(first) = self.batches.first() else {
            return Ok(Vec::new());
        };
        let run = concat_batches(&first.schema(), &std::mem::take(&mut self.batches))?;
        let columns = match &self.context {
            Some(context) => [run.columns(), &self.calls.evaluate(&run, context)?].concat(),
            None => vec![Arc::new(BinaryArray::from_iter_values([self
                .calls
                .summarise(&run)?])) as _],
        };
        let all = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        let starts = (0..all.num_rows()).step_by(self.batch_rows);
        let batch = |start: usize| all.slice(start, self.batch_rows.min(all.num_rows() - start));
        Ok(starts.map(batch).collect())
    }
}

impl DisplayAs for RunWindowExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let pass = if self.summarises { "summary for " } else { "" };
        let calls = self.calls.calls.iter().map(|(call, _)| call.name());
        write!(f, "RunWindowExec: {pass}[{}]", calls.format(", "))
    }
}

impl ExecutionPlan for RunWindowExec {
    fn name(&self) -> &str {
        "RunWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let arguments = self
            .calls
            .calls
            .iter()
            .flat_map(|(call, _)| call.expressions());
        apply_expression_roots(&arguments.collect_vec(), visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let Self {
            calls,
            summarises,
            contexts,
            ..
        } = Arc::unwrap_or_clone(self);
        Ok(Arc::new(Self::new(
            only_child(children)?,
            calls,
            summarises,
            contexts,
        )?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let own_context = self.contexts.first().filter(|_| !self.summarises);
        let run = Run {
            calls: self.calls.clone(),
            context: own_context.map(|it| decode_message(it)).transpose()?,
            schema: self.schema(),
            batch_rows: context.session_config().batch_size(),
            batches: Vec::new(),
            memory: MemoryConsumer::new(self.name()).register(context.memory_pool()),
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let input = self.input.execute(partition, context)?;
        Ok(stepped(input, self.schema(), run, metrics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn try_to_proto(&self, ctx: &ExecutionPlanEncodeCtx<'_>) -> Result<Option<PhysicalPlanNode>> {
        let Self {
            input,
            calls,
            summarises,
            contexts: _,
            properties: _,
            metrics: _,
        } = self;
        let calls = calls.calls.iter();
        let node = Node {
            calls: calls
                .map(|(call, _)| encode_physical_window_expr(call, ctx))
                .try_collect()?,
            summarises: *summarises,
        };
        ctx.extension_node::<Self>(node.encode_to_vec(), vec![input])
            .map(Some)
    }
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(message, repeated, tag = 1)]
    calls: Vec<PhysicalWindowExprNode>,
    #[prost(bool, tag = 2)]
    summarises: bool,
}

impl ExtensionPlanFromProto for RunWindowExec {
    const NAME: &'static str = "volley.run_window";

    fn try_from_proto(node: &PhysicalPlanNode, ctx: &ExecutionPlanDecodeCtx<'_>) -> Result<Plan> {
        let (Node { calls, summarises }, inputs) = extension(node)?;
        let input = ctx.decode_required_child(inputs.first(), Self::NAME, "input")?;
        let schema = input.schema();
        let calls = calls
            .iter()
            .map(|call| decode_physical_window_expr(call, ctx, &schema));
        let calls = Calls::of(&calls.collect::<Result<Vec<_>>>()?, schema)
            .ok_or_else(|| internal_datafusion_err!("the window cannot be computed in runs"))?;
        Ok(Arc::new(Self::new(input, calls, summarises, Vec::new())?))
    }
}
