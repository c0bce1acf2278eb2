//! The operator around a window. DataFusion's own two count none of the rows that they hold.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::rows::Disk;
use super::whole_partitions::WholePartitions;
use super::window_text::Text;
use crate::pack::used_bytes;
use crate::stream::{Batches, given};
use crate::window::window_exprs;
use crate::{Expr, Plan};

#[derive(Debug)]
pub struct SpillingWindowExec {
    stock: Plan,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingWindowExec {
    pub fn of(operator: &Plan) -> Option<Self> {
        window_exprs(operator).map(|_| Self::new(Arc::clone(operator)))
    }

    fn new(stock: Plan) -> Self {
        Self {
            stock,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// A window that gives each row once its frame is complete holds only those that still wait.
    fn streaming(
        &self,
        rows: Batches,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let memory = MemoryConsumer::new("One frame of a window, and its partition's text")
            .register(context.memory_pool());
        let waiting = Arc::new(AtomicUsize::new(0));
        let calls = window_exprs(&self.stock).unwrap_or_default();
        let text = Arc::new(Mutex::new(Text::new(calls, &self.children()[0].schema())));
        let (entered, entering) = (Arc::clone(&waiting), Arc::clone(&text));
        let rows = rows.map(move |batch| {
            let batch = batch?;
            let row_bytes = used_bytes(&batch)?.div_ceil(batch.num_rows().max(1));
            // Each batch is joined to a copy of the rows before it.
            let held = 2 * row_bytes * entered.fetch_add(batch.num_rows(), Relaxed);
            let (batch, kept) = entering.lock().enter(batch)?;
            memory.try_resize(held + kept)?;
            Ok(batch)
        });
        let input = given(self.children()[0], rows.boxed());
        let window = replace_children_if_necessary(Arc::clone(&self.stock), vec![input])?;
        let batches = window.execute(partition, context)?;
        for metric in window.metrics().unwrap_or_default() {
            self.metrics.register(metric);
        }
        let batches = batches.inspect_ok(move |batch| {
            waiting.fetch_sub(batch.num_rows(), Relaxed);
        });
        Ok(batches.map(move |batch| text.lock().leave(batch?)).boxed())
    }
}

impl DisplayAs for SpillingWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for SpillingWindowExec {
    fn name(&self) -> &str {
        "SpillingWindowExec"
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
        let stock = replace_children_if_necessary(Arc::clone(&self.stock), children)?;
        Ok(Arc::new(Self::new(stock)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.children()[0]
            .execute(partition, Arc::clone(&context))?
            .boxed();
        let batches = match Arc::downcast(Arc::clone(&self.stock) as _) {
            Ok(window) => {
                let metrics = SpillMetrics::new(&self.metrics, partition);
                let whole = WholePartitions {
                    window,
                    partition,
                    disk: Disk { context, metrics },
                    metrics: BaselineMetrics::new(&self.metrics, partition),
                };
                whole.run(rows)
            }
            Err(_) => self.streaming(rows, partition, context)?,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
