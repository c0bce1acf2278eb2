//! The stream of an operator that takes batches one by one and has some left to give at the end.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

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
