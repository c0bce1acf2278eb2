//! Rows that an operator sets aside: in memory while they fit, or on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::pack::Scatter;
use crate::route::Router;
use crate::stream::Batches;

/// The parts that rows are divided into at a time.
const PARTS: usize = 16;

/// Takes batches while `memory` grants the `cost` of each, and one more. Says whether they were all.
pub async fn hold(
    input: &mut (impl Stream<Item = Result<RecordBatch>> + Unpin),
    memory: &MemoryReservation,
    mut cost: impl FnMut(&RecordBatch) -> Option<usize>,
) -> Result<(Vec<RecordBatch>, bool)> {
    let mut held = Vec::new();
    while let Some(batch) = input.try_next().await? {
        let fits = cost(&batch).is_some_and(|bytes| memory.try_grow(bytes).is_ok());
        held.push(batch);
        if !fits {
            return Ok((held, false));
        }
    }
    Ok((held, true))
}

/// Where one partition of one operator spills.
#[derive(Clone)]
pub struct Disk {
    pub context: Arc<TaskContext>,
    pub metrics: SpillMetrics,
}

#[derive(Clone)]
pub struct Spilled {
    manager: SpillManager,
    file: Option<Arc<dyn SpillFile>>,
    pub rows: usize,
}

impl Disk {
    /// One file for each part that `router` makes, or without it one for all.
    pub async fn write(
        &self,
        schema: SchemaRef,
        mut input: impl Stream<Item = Result<RecordBatch>> + Unpin,
        router: Option<Router>,
    ) -> Result<Vec<Spilled>> {
        let count = if router.is_some() { PARTS } else { 1 };
        let manager = SpillManager::new(self.context.runtime_env(), self.metrics.clone(), schema);
        let parts = (0..count).map(|_| Ok((manager.create_in_progress_file("spilling")?, 0)));
        let mut parts: Vec<_> = parts.collect::<Result<_>>()?;
        let mut append = |packed: Vec<(usize, RecordBatch)>| {
            packed.into_iter().try_for_each(|(part, batch)| {
                parts[part].1 += batch.num_rows();
                parts[part].0.append_batch(&batch).map(drop)
            })
        };
        let mut scatter = Scatter::new(router, count, &self.context);
        while let Some(batch) = input.try_next().await? {
            append(scatter.push(&batch)?)?;
        }
        append(scatter.finish()?)?;
        let finished = parts.into_iter().map(|(mut file, rows)| {
            Ok(Spilled {
                manager: manager.clone(),
                file: file.finish()?,
                rows,
            })
        });
        finished.collect()
    }
}

impl Spilled {
    pub fn bytes(&self) -> Option<u64> {
        self.file.as_ref()?.size()
    }

    /// The rows in the order that they were written, as often as they are wanted.
    pub fn read(&self) -> Batches {
        let Self { manager, file, .. } = self.clone();
        let open = async move {
            let batches = file.map(|file| manager.read_spill_as_stream_unbuffered(file, None));
            Ok(stream::iter(batches.transpose()?).flatten())
        };
        open.try_flatten_stream().boxed()
    }
}
