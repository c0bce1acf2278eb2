//! A window whose functions need all rows of a `PARTITION BY` value before they give the first.
//!
//! DataFusion's operator would hold its whole input, so it is handed a few partitions at a time. A
//! partition that does not fit goes to disk, and is read once for each function and once more to be
//! given out.

use std::pin::Pin;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches, partition};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, common};
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::rows::{Disk, Spilled, hold};
use super::window_text::columns_read;
use crate::pack::{copied, used_bytes};
use crate::stream::{Batches, given};
use crate::window::running;
use crate::{Plan, batch_of};

/// The rows, their copy in one batch, and the results.
const COPIES: usize = 3;

/// Rows of one partition, or several whole partitions; and whether the first row begins one.
type Pieces = Peekable<BoxStream<'static, Result<(RecordBatch, bool)>>>;

pub struct WholePartitions {
    pub window: Arc<WindowAggExec>,
    pub partition: usize,
    pub disk: Disk,
    pub metrics: BaselineMetrics,
}

impl WholePartitions {
    pub fn run(self, rows: Batches) -> Batches {
        let (metrics, pieces) = (self.metrics.clone(), self.pieces(rows));
        let groups = stream::try_unfold((self, pieces), |(this, mut pieces)| async move {
            let Some((first, _)) = pieces.try_next().await? else {
                return Result::<_>::Ok(None);
            };
            let batches = this.compute(first, &mut pieces).await?;
            Ok(Some((batches, (this, pieces))))
        });
        let batches = groups.try_flatten();
        batches
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()))
            .boxed()
    }

    /// Cuts each batch where its first and its last partition begin.
    fn pieces(&self, rows: Batches) -> Pieces {
        let keys = self.window.window_expr()[0].partition_by().to_vec();
        let mut previous: Option<Vec<ArrayRef>> = None;
        let rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let pieces = rows.map(move |batch| -> Result<_> {
            let (batch, mut values) = (batch?, Vec::new());
            let rows = batch.num_rows();
            let own = evaluate_expressions_to_arrays(&keys, &batch)?;
            let lasts = Vec::from_iter(own.iter().map(|key| key.slice(rows - 1, 1)));
            let before = previous.replace(lasts).unwrap_or_else(|| own.clone());
            for (before, own) in std::iter::zip(before, own) {
                values.push(normalize_floats(&concat(&[&before.slice(0, 1), &own])?));
            }
            let ranges = if keys.is_empty() {
                Vec::new()
            } else {
                partition(&values)?.ranges()
            };
            let starts = Vec::from_iter(ranges.iter().skip(1).map(|range| range.start - 1));
            let cuts = [Some(&0), starts.first(), starts.last(), Some(&rows)];
            let pieces = cuts.into_iter().flatten().dedup().tuple_windows();
            let pieces = pieces.map(|(&start, &end)| {
                Ok((
                    batch.slice(start, end - start),
                    start > 0 || starts.first() == Some(&0),
                ))
            });
            Ok(stream::iter(Vec::from_iter(pieces)))
        });
        pieces.try_flatten().boxed().peekable()
    }

    /// The results for `first` and for the pieces that go on with its last partition.
    async fn compute(&self, first: RecordBatch, pieces: &mut Pieces) -> Result<Batches> {
        let rest = stream::unfold(pieces, |pieces| async move {
            let goes_on = Pin::new(&mut *pieces).next_if(|piece| !matches!(piece, Ok((_, true))));
            Some((goes_on.await?.map(|(batch, _)| batch), pieces))
        });
        let mut rows = stream::iter([Ok(first)]).chain(rest).fuse().boxed();
        let memory = MemoryConsumer::new("Window").with_can_spill(true);
        let memory = memory.register(self.disk.context.memory_pool());
        let cost = |batch: &_| Some(used_bytes(batch).ok()? * COPIES);
        let (mut held, mut is_all) = hold(&mut rows, &memory, cost).await?;
        // One piece may hold several partitions, and is in memory already.
        if !is_all && held.len() == 1 {
            held.extend(rows.try_next().await?);
            is_all = held.len() == 1;
        }
        let held = stream::iter(held).map(Ok);
        if is_all {
            return self.in_memory(held.boxed(), memory).await;
        }
        drop(memory);
        let spilled = self
            .disk
            .write(self.window.input().schema(), held.chain(rows), None);
        self.on_disk(&spilled.await?[0]).await
    }

    async fn in_memory(&self, rows: Batches, memory: MemoryReservation) -> Result<Batches> {
        let _timer = self.metrics.elapsed_compute().timer();
        let input = vec![given(self.window.input(), rows)];
        let window = replace_children_if_necessary(Arc::clone(&self.window) as Plan, input)?;
        let computed = window.execute(self.partition, Arc::clone(&self.disk.context))?;
        let batch_rows = self.disk.context.session_config().batch_size();
        let batches = common::collect(computed)
            .await?
            .into_iter()
            .flat_map(move |all| {
                let (_held, starts) = (&memory, (0..all.num_rows()).step_by(batch_rows));
                starts
                    .map(move |start| Ok(all.slice(start, batch_rows.min(all.num_rows() - start))))
            });
        Ok(stream::iter(batches).boxed())
    }

    async fn on_disk(&self, rows: &Spilled) -> Result<Batches> {
        let memory = MemoryConsumer::new("The arguments of one partition of a window");
        let memory = memory.register(self.disk.context.memory_pool());
        let mut results = Vec::new();
        for call in self.window.window_expr() {
            results.push(match over_all_rows(call.as_ref(), rows).await? {
                Some(value) => value,
                None => ColumnarValue::Array(from_own_columns(call.as_ref(), rows, &memory).await?),
            });
        }
        let (schema, mut start) = (self.window.schema(), 0);
        let batches = rows.read().map(move |batch| {
            let (_held, (_, mut columns, rows)) = (&memory, batch?.into_parts());
            for result in &results {
                columns.push(match result {
                    ColumnarValue::Array(values) => values.slice(start, rows),
                    ColumnarValue::Scalar(value) => value.to_array_of_size(rows)?,
                });
            }
            start += rows;
            batch_of(&schema, columns, rows)
        });
        Ok(batches.boxed())
    }
}

/// The one value of an aggregate whose frame is the whole partition.
async fn over_all_rows(call: &dyn WindowExpr, rows: &Spilled) -> Result<Option<ColumnarValue>> {
    let frame = call.get_window_frame();
    let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    if !is_whole || running::aggregate(call).is_none() {
        return Ok(None);
    }
    let (mut accumulator, mut batches) = (running::accumulator(call)?, rows.read());
    while let Some(batch) = batches.try_next().await? {
        running::accumulate(call, accumulator.as_mut(), &batch)?;
    }
    Ok(Some(ColumnarValue::Scalar(accumulator.evaluate()?)))
}

/// Any other function's values, computed with only the columns that it reads in memory.
async fn from_own_columns(
    call: &dyn WindowExpr,
    rows: &Spilled,
    memory: &MemoryReservation,
) -> Result<ArrayRef> {
    let read = columns_read(call);
    let working = memory.new_empty();
    let narrowed = rows.read().map(|batch| {
        let (schema, columns, rows) = batch?.into_parts();
        // The others keep their places, so that the expressions need not change.
        let columns = schema.fields().iter().zip(columns).enumerate();
        let (fields, columns): (Vec<_>, _) = columns
            .map(|(index, (field, column))| match read.contains(&index) {
                true => (Arc::clone(field), column),
                false => (
                    Field::new(field.name(), DataType::Null, true).into(),
                    Arc::new(NullArray::new(rows)) as ArrayRef,
                ),
            })
            .unzip();
        let batch = batch_of(&Arc::new(Schema::new(fields)), columns, rows)?;
        let batch = copied(&batch, 0..rows as u32)?;
        working.try_grow(used_bytes(&batch)? * COPIES)?;
        Result::<_>::Ok(batch)
    });
    let batches: Vec<RecordBatch> = narrowed.try_collect().await?;
    let values = call.evaluate(&concat_batches(&batches[0].schema(), &batches)?)?;
    memory.grow(values.get_array_memory_size());
    Ok(values)
}
