//! Between streams of batches and operators.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::{Expr, Plan};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An operator that takes batches one by one and has some left to give at the end.
pub trait Step: Send + 'static {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>>;
    fn finish(&mut self) -> Result<Vec<RecordBatch>>;
}

pub fn stepped(
    input: SendableRecordBatchStream,
    schema: SchemaRef,
    mut step: impl Step,
    metrics: BaselineMetrics,
) -> SendableRecordBatchStream {
    let batches = input.map_ok(Some).chain(stream::iter([Ok(None)]));
    let batches = batches.map(move |batch| -> Result<_> {
        let _timer = metrics.elapsed_compute().timer();
        let mut outputs = match batch? {
            Some(batch) => step.push(batch)?,
            None => step.finish()?,
        };
        outputs.retain(|batch| batch.num_rows() > 0);
        metrics.record_output(outputs.iter().map(RecordBatch::num_rows).sum());
        Ok(stream::iter(outputs).map(Ok))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.try_flatten()))
}

/// Yields to the runtime now and then, after a batch. DataFusion's own does so before it polls, and
/// 128 of those on top of each other use up Tokio's budget without ever reaching a leaf.
pub fn yielding(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> SendableRecordBatchStream {
    let batches = batches.then(|batch| tokio::task::consume_budget().map(|()| batch));
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// A leaf that stands in for `input`. It gives `batches`, once, as whichever partition is asked for.
pub fn given(input: &Plan, batches: Batches) -> Plan {
    Arc::new(Given(
        Arc::clone(input.properties()),
        Mutex::new(Some(batches)),
    ))
}

/// As [`given`], for one partition in no known order.
pub fn given_rows(schema: SchemaRef, batches: Batches) -> Plan {
    given(&(Arc::new(EmptyExec::new(schema)) as Plan), batches)
}

struct Given(Arc<PlanProperties>, Mutex<Option<Batches>>);

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Given {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Given {
    fn name(&self) -> &str {
        "Given"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.0
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self
            .1
            .lock()
            .take()
            .ok_or_else(|| internal_datafusion_err!("read twice"))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
