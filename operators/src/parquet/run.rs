//! One partition of a scan: it waits for its key filters, then fetches a row group ahead of decoding.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::conjunction;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder};
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::files::{RowGroup, in_file};
use super::hybrid::corrupt;
use super::read::{Condition, Reader};
use super::{JoinKeys, ParquetScanExec};
use crate::key_filter::KeyFilter;
use crate::{Expr, expression, share_of};

/// The one being decoded next, and one on its way.
const FETCHED_ROW_GROUPS: usize = 2;

impl JoinKeys {
    async fn filter(&self, context: &Arc<TaskContext>) -> Result<Arc<KeyFilter>> {
        let build = || async {
            let batches = self.keys.execute(0, Arc::clone(context))?;
            let keys = batches.map_ok(|batch| Arc::clone(batch.column(0)));
            let memory = MemoryConsumer::new("KeyFilter").register(context.memory_pool());
            // The keys are held only until the filter, which is smaller, is built.
            let keys = keys.inspect_ok(|keys| memory.grow(keys.get_array_memory_size()));
            let keys: Vec<_> = keys.try_collect().await?;
            let filter = KeyFilter::build(self.keys.schema().field(0).data_type(), &keys)?;
            Ok(Arc::new(filter.counted_by(memory)))
        };
        self.filter.get_or_try_init(build).await.cloned()
    }
}

impl ParquetScanExec {
    pub(super) async fn run(
        self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let counter = |name| MetricBuilder::new(&self.metrics).counter(name, partition);
        let metrics = Arc::new(BaselineMetrics::new(&self.metrics, partition));
        let runtime = context.runtime_env();
        let pieces = share_of(
            0..self.share.pieces.len() as u32,
            partition,
            self.partitions,
        );
        let pieces = pieces.start as usize..pieces.end as usize;
        let mut groups = self.share.open(pieces, &self.table, &runtime).await?;

        let mut conditions: Vec<_> = merged(&self.conditions)
            .map(|expr| Condition::of_expr(expr, &self.table))
            .try_collect()?;
        let filters = self.join_keys.iter().map(|keys| keys.filter(&context));
        for (keys, filter) in self.join_keys.iter().zip(try_join_all(filters).await?) {
            let before = groups.len();
            groups.retain(|(group, _)| {
                let extent = self.table.extent(group, keys.column);
                extent.is_none_or(|extent| filter.overlaps(&extent))
            });
            counter("row_groups_dropped_by_runtime_filters").add(before - groups.len());
            conditions.push(Condition::of_keys(filter, keys.column, keys.optional));
        }
        let mut reader = Reader {
            table: Arc::clone(&self.table),
            conditions,
            hints: self.hints.clone(),
            range_column: self.ranges.as_ref().map(|(column, _)| *column),
            projection: self.projection.clone(),
            schema: self.schema(),
            batch_rows: context.session_config().batch_size(),
            dropped_by_keys: counter("rows_dropped_by_runtime_filters"),
        };

        let store = runtime.object_store(&self.table.store)?;
        let fetched = stream::iter(groups).map(move |(group, keys)| {
            let store = Arc::clone(&store);
            async move { (fetch(store.as_ref(), &group).await, group, keys) }
        });
        let bytes_scanned = counter("bytes_scanned");
        let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let batches = fetched.buffered(FETCHED_ROW_GROUPS);
        let batches = batches.map(move |(chunks, group, keys)| {
            let _timer = metrics.elapsed_compute().timer();
            // A scan cannot do with less, so it makes the others spill.
            memory.resize(bytes_to_read(&group));
            let mut batches = decoding(&group, || {
                let chunks = chunks?;
                bytes_scanned.add(chunks.iter().map(Bytes::len).sum());
                reader.read(&group, chunks, keys)
            })?;
            let metrics = Arc::clone(&metrics);
            Result::<_>::Ok(stream::iter(std::iter::from_fn(move || {
                let _timer = metrics.elapsed_compute().timer();
                let batch = decoding(&group, || batches.next().transpose()).transpose()?;
                Some(batch.inspect(|batch| metrics.record_output(batch.num_rows())))
            })))
        });
        Ok(batches.try_flatten())
    }
}

/// The group's columns decompressed, and those of the groups that are fetched.
fn bytes_to_read(group: &RowGroup) -> usize {
    let chunks = (0..group.file.origins.len()).filter_map(|column| group.chunk(column));
    let bytes =
        chunks.map(|it| it.uncompressed_size() + it.compressed_size() * FETCHED_ROW_GROUPS as i64);
    bytes.sum::<i64>().try_into().unwrap_or(0)
}

/// Makes any failure name the file. The `parquet` crate panics on some damaged pages.
fn decoding<T>(group: &RowGroup, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let decoded = catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(corrupt()));
    decoded.map_err(|error| in_file(&group.file.entry, error))
}

/// Conditions on the same columns become one, so that those are decoded and tested once.
fn merged(conditions: &[Expr]) -> impl Iterator<Item = Expr> {
    let (fallible, safe): (Vec<_>, Vec<_>) =
        conditions.iter().cloned().partition(expression::may_fail);
    let safe = safe.into_iter().sorted_by_cached_key(expression::columns);
    let safe = safe.chunk_by(expression::columns);
    let safe = Vec::from_iter(safe.into_iter().map(|(_, alike)| conjunction(alike)));
    safe.into_iter().chain(fallible)
}

/// The bytes of each of the scan's columns; none for one that the file does not store.
async fn fetch(store: &dyn ObjectStore, group: &RowGroup) -> Result<Vec<Bytes>> {
    let chunks = (0..group.file.origins.len()).map(|column| group.chunk(column));
    let ranges = chunks.clone().flatten().map(|chunk| chunk.byte_range());
    let ranges = Vec::from_iter(ranges.map(|(start, length)| start..start + length));
    let path = &group.file.entry.object_meta.location;
    let mut fetched = store.get_ranges(path, &ranges).await?.into_iter();
    let chunks = chunks.map(|chunk| chunk.and_then(|_| fetched.next()).unwrap_or_default());
    Ok(chunks.collect())
}
