//! One attempt of one task: the stage's plan, decoded afresh, with all its partitions run at once.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned};
use futures::TryStreamExt;
use parking_lot::Mutex;
use volley_operators::{Plan, ShuffleSink, ShuffleWriteExec, codec, ipc, operators, options, scan};
use volley_proto::{ExecutorId, Input, Output, StagePlan};

use crate::bind::bind_leaves;
use crate::broadcast::BroadcastTables;
use crate::store::TaskOutput;
use crate::{Executor, metrics};

pub struct Task {
    pub stage: Arc<StagePlan>,
    pub inputs: Vec<Input>,
    /// `None` in a stage of one task.
    pub tables: Option<Arc<BroadcastTables>>,
    pub this_executor: ExecutorId,
    pub executor: Arc<Executor>,
}

/// The report of a task, and its rows unless they are in the report.
pub type Done = (Output, Option<Arc<TaskOutput>>);

impl Task {
    pub async fn run(self) -> Result<Done> {
        let inline_bytes = self.stage.inline_bytes;
        let store = Arc::clone(&self.executor.store);
        let (plan, context) = self.plan()?;
        let Some(write) = plan.downcast_ref::<ShuffleWriteExec>() else {
            return internal_err!("a stage ends in {}", plan.name());
        };
        let buckets = write.buckets();
        let sink = Arc::new(Sink {
            output: Mutex::new(Some(store.begin(write.schema()))),
            samples: Mutex::default(),
        });
        let plan: Plan = Arc::new(write.bind(Arc::clone(&sink) as Arc<dyn ShuffleSink>));
        let before = metrics::read(&plan);
        collect_partitioned(Arc::clone(&plan), context).await?;

        let output = Arc::new(sink.output.lock().take().ok_or_else(already_committed)?);
        let mut report = Output {
            rows: output.rows,
            bucket_bytes: (0..buckets).map(|it| output.bucket_bytes(it)).collect(),
            spilled_bytes: output.disk_bytes,
            inline_rows: None,
            samples: std::mem::take(&mut sink.samples.lock()),
            metrics: metrics::since(&before, &plan),
        };
        if inline_bytes.is_some_and(|limit| report.bucket_bytes.iter().sum::<u64>() <= limit) {
            let rows: Vec<_> = output.read(0..buckets).try_collect().await?;
            report.inline_rows = Some(ipc::encode(&output.schema, &rows)?.into());
            return Ok((report, None));
        }
        Ok((report, Some(output)))
    }

    fn plan(self) -> Result<(Plan, Arc<TaskContext>)> {
        let executor = &self.executor;
        let state = options::apply(&executor.base, &self.stage.options)?;
        let context = state.task_ctx();
        let partitions = if self.stage.wide {
            executor.cores.get()
        } else {
            1
        };
        let plan = codec::decode(&self.stage.operators, &context)?;
        let mut plan = bind_leaves(plan, self.inputs, partitions, self.this_executor, executor)?;
        if let Some(tables) = &self.tables {
            plan = tables.share(plan)?;
        }
        // A top-n tightens its scan's filter as it runs, which only works inside a task. A join's
        // filter would take the partitions for DataFusion's own; runtime filters do its work.
        let mut options = ConfigOptions::clone(state.config_options());
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        // DataFusion's scan would test such a filter against statistics that leave out NaN.
        if operators(&plan)
            .into_iter()
            .all(|it| scan::file_scan(it).is_none())
        {
            plan = FilterPushdown::new_post_optimization().optimize(plan, &options)?;
        }
        Ok((plan, context))
    }
}

#[derive(Debug)]
struct Sink {
    output: Mutex<Option<TaskOutput>>,
    samples: Mutex<Vec<Bytes>>,
}

fn already_committed() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("the task's output is already committed")
}

impl ShuffleSink for Sink {
    fn write(&self, bucket: usize, batch: RecordBatch) -> Result<()> {
        let mut output = self.output.lock();
        let output = output.as_mut().ok_or_else(already_committed)?;
        output.write(bucket, batch)
    }

    fn sample(&self, keys: RecordBatch) -> Result<()> {
        let encoded = ipc::encode(&keys.schema(), &[keys])?;
        self.samples.lock().push(encoded.into());
        Ok(())
    }
}
