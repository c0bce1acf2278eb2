//! The operator around a hash join that may spill.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};

use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};

use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryFutureExt};
use tokio::sync::OnceCell;

use super::hash_join::{Joiner, Table};
use super::rows::Disk;
use crate::sort::spilling_sort;
use crate::stream::{Batches, given_rows, yielding};
use crate::{Expr, Plan};

#[derive(Clone)]
pub struct SpillingJoinExec {
    stock: Arc<HashJoinExec>,
    /// Of a build side that all partitions take whole.
    table: Arc<OnceCell<Arc<Table>>>,
    spills: ExecutionPlanMetricsSet,
}

impl SpillingJoinExec {
    /// `None` if partitions would have to agree on which rows of a shared table found a match.
    pub(super) fn of(operator: &Plan) -> Option<Self> {
        let join = Arc::downcast::<HashJoinExec>(Arc::clone(operator) as _).ok()?;
        let stands_alone = join.mode == PartitionMode::Partitioned
            || crate::ignores_table_matches(join.join_type)
            || join.right().output_partitioning().partition_count() == 1;
        stands_alone.then(|| Self::new(join))
    }

    fn new(stock: Arc<HashJoinExec>) -> Self {
        Self {
            stock,
            table: Arc::default(),
            spills: ExecutionPlanMetricsSet::new(),
        }
    }

    /// With the table of `first`, the same join in another task, if that is of a broadcast input.
    pub fn sharing_table_with(&self, first: &Self) -> Result<Plan> {
        if self.stock.mode != PartitionMode::CollectLeft {
            return Ok(Arc::new(self.clone()));
        }
        let inputs = self.children().into_iter().cloned().collect();
        // The filter stays this task's own, since it stops when its task is cancelled.
        let stock = first
            .stock
            .builder()
            .with_filter(self.stock.filter().cloned());
        Ok(Arc::new(Self {
            table: Arc::clone(&first.table),
            ..Self::new(Arc::new(stock.with_new_children(inputs)?.build()?))
        }))
    }

    async fn join(self, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let joiner = Joiner {
            join: Arc::clone(&self.stock),
            partition,
            disk: Disk {
                context: Arc::clone(&context),
                metrics: SpillMetrics::new(&self.spills, partition),
            },
            depth: 0,
        };
        let rows = |input: &Plan, partition| input.execute(partition, Arc::clone(&context));
        let build = async |partition| {
            let rows = rows(self.stock.left(), partition)?.boxed();
            joiner.build(rows).await.map(Arc::new)
        };
        let table = match self.stock.mode {
            PartitionMode::CollectLeft => {
                Arc::clone(self.table.get_or_try_init(|| build(0)).await?)
            }
            _ => build(partition).await?,
        };
        let has_spilled = table.has_spilled();
        let mut joined = joiner
            .probe(table, rows(self.stock.right(), partition)?.boxed())
            .await?;
        // The plan counts on an order and a limit that held only within each part.
        if has_spilled && let Some(order) = self.properties().output_ordering() {
            joined = spilling_sort(self.schema(), joined, order, Arc::clone(&context))?;
        }
        if has_spilled && let Some(rows) = self.stock.fetch() {
            let limit = LocalLimitExec::new(given_rows(self.schema(), joined), rows);
            joined = limit.execute(0, context)?.boxed();
        }
        Ok(joined)
    }
}

impl fmt::Debug for SpillingJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt(f)
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        "SpillingJoinExec"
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

    /// Each round of a recursion comes through here, and must build its table anew.
    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let stock = self
            .stock
            .builder()
            .reset_state()
            .with_new_children(children)?;
        Ok(Arc::new(Self::new(Arc::new(stock.build()?))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let joined = self.clone().join(partition, context).try_flatten_stream();
        // One probe batch may give rows for minutes, and a cancel must not wait for that.
        Ok(yielding(self.schema(), joined))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.stock.metrics()?;
        metrics.extend(self.spills.clone_inner());
        Some(metrics)
    }
}
