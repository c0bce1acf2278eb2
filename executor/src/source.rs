//! Reading a task's share of an earlier stage: from the store here, or with one call to each peer.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use prost::Message;
use volley_net::{Peers, status_cause};
use volley_operators::{ShuffleSource, share_of};
use volley_proto::fetch::Part;
use volley_proto::{BucketRange, ExecutorId, Fetch, InputLost, Location, ShuffleInput, StageId};

use crate::fault::Fault;
use crate::store::{Batches, Store};

#[derive(Debug)]
pub struct Source {
    pub stage: StageId,
    pub input: ShuffleInput,
    pub partitions: usize,
    pub this_executor: ExecutorId,
    pub store: Arc<Store>,
    pub peers: Arc<Peers>,
}

impl ShuffleSource for Source {
    fn open(
        &self,
        partition: usize,
        columns: Option<&[usize]>,
        schema: SchemaRef,
    ) -> SendableRecordBatchStream {
        let columns = Vec::from_iter(columns.into_iter().flatten().map(|&it| it as u32));
        let outputs = &self.input.outputs;
        let batches = if self.input.ordered {
            let runs = outputs.chunk_by(|one, next| one.executor == next.executor);
            let runs = runs.filter_map(|run| self.read(&Vec::from_iter(run), partition, &columns));
            stream::iter(Vec::from_iter(runs)).flatten().boxed()
        } else {
            let mut by_executor: BTreeMap<ExecutorId, Vec<&Location>> = BTreeMap::new();
            for output in outputs {
                by_executor.entry(output.executor).or_default().push(output);
            }
            let each = by_executor.values();
            stream::select_all(each.filter_map(|outputs| self.read(outputs, partition, &columns)))
                .boxed()
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

impl Source {
    /// The partition's buckets of `outputs`, which one executor holds; `None` if it has none.
    fn read(&self, outputs: &[&Location], partition: usize, columns: &[u32]) -> Option<Batches> {
        let parts = outputs.iter().filter_map(|output| {
            let of_task = self.input.buckets;
            let of_task = of_task.map_or(0..output.buckets, |range| range.start..range.end);
            let share = share_of(of_task, partition, self.partitions);
            let (start, end) = (share.start, share.end);
            (start < end).then_some(Part {
                id: output.id,
                buckets: Some(BucketRange { start, end }),
            })
        });
        let parts: Vec<Part> = parts.collect();
        let holder = outputs.first().filter(|_| !parts.is_empty())?;
        let fetch = Fetch {
            parts,
            columns: columns.to_vec(),
        };
        let (stage, executor, url) = (self.stage, holder.executor, holder.url.clone());
        let lost = move |cause: String| {
            DataFusionError::from(Fault::InputLost(InputLost {
                stage,
                executor,
                cause,
            }))
        };
        if executor == self.this_executor {
            let store = Arc::clone(&self.store);
            let batches = async move { store.read(&fetch).map(|(_, batches)| batches) };
            let batches = batches.try_flatten_stream();
            return Some(
                batches
                    .map_err(move |error| lost(error.to_string()))
                    .boxed(),
            );
        }
        let peers = Arc::clone(&self.peers);
        let frames = async move { peers.fetch(&url, fetch.encode_to_vec()).await };
        let frames = frames.try_flatten_stream().map_err(FlightError::from);
        let batches = FlightRecordBatchStream::new_from_flight_data(frames);
        let batches = batches.map_err(move |error| match error {
            FlightError::Tonic(status) => lost(status_cause(&status)),
            other => lost(other.to_string()),
        });
        Some(batches.boxed())
    }
}
