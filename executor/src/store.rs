//! The shuffle store: task outputs in memory while a budget lasts, and on disk beyond it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use volley_operators::ipc;
use volley_proto::fetch::Part;
use volley_proto::{AttemptId, Fetch, QueryId, Stripe};

use crate::disk::{Block, WorkFile};
use crate::fault::Fault;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Outputs that linger get memory only while the budget is used less than one part in this many.
const LINGERING_DIVISOR: u64 = 4;

pub struct Store {
    outputs: Mutex<BTreeMap<AttemptId, Arc<TaskOutput>>>,
    budget: Arc<Budget>,
}

struct Budget {
    limit: u64,
    used: AtomicU64,
}

impl Store {
    pub fn new(memory_bytes: u64) -> Self {
        let budget = Budget {
            limit: memory_bytes,
            used: AtomicU64::new(0),
        };
        Self {
            outputs: Mutex::default(),
            budget: Arc::new(budget),
        }
    }

    /// What does not fit in memory will go to `file`, which a task's partitions share.
    pub fn begin(&self, buckets: usize, file: Arc<WorkFile>, lingers: bool) -> PartitionOutput {
        PartitionOutput {
            limit: self.budget.limit / if lingers { LINGERING_DIVISOR } else { 1 },
            buckets: vec![Bucket::default(); buckets],
            rows: 0,
            bytes: 0,
            memory_bytes: 0,
            budget: Arc::clone(&self.budget),
            file,
            rest: Mutex::default(),
        }
    }

    pub fn commit(&self, id: AttemptId, output: TaskOutput) {
        self.outputs.lock().insert(id, Arc::new(output));
    }

    /// Takes an output out. It is freed with its last reader.
    pub fn discard(&self, id: &AttemptId) -> Option<Arc<TaskOutput>> {
        self.outputs.lock().remove(id)
    }

    /// As [`Self::discard`], for all outputs of the chosen queries.
    pub fn release(&self, chosen: impl Fn(QueryId) -> bool) -> Vec<Arc<TaskOutput>> {
        let mut outputs = self.outputs.lock();
        let released = outputs.extract_if(.., |id, _| chosen(id.query));
        released.map(|(_, output)| output).collect()
    }

    /// The columns and rows of each part.
    pub fn read(&self, fetch: &Fetch) -> Result<Vec<(SchemaRef, Batches)>> {
        let columns = Vec::from_iter(fetch.columns.iter().map(|&column| column as usize));
        let read = |Part { id, buckets }: &Part| {
            let output = id.and_then(|id| self.outputs.lock().get(&id).cloned());
            let output = output.ok_or(Fault::NoSuchOutput)?;
            let buckets = buckets
                .iter()
                .flat_map(|range| range.start as usize..range.end as usize);
            let batches = output.read(buckets, fetch.stripe);
            if columns.is_empty() {
                return Ok((Arc::clone(&output.schema), batches));
            }
            let (schema, columns) = (output.schema.project(&columns)?, columns.clone());
            let batches = batches.map(move |batch| Ok(batch?.project(&columns)?));
            Ok((Arc::new(schema), batches.boxed()))
        };
        fetch.parts.iter().map(read).collect()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.budget.used.load(Relaxed)
    }
}

/// The rows that one attempt of one task wrote.
pub struct TaskOutput {
    pub schema: SchemaRef,
    pub partitions: Vec<Arc<PartitionOutput>>,
}

pub struct PartitionOutput {
    buckets: Vec<Bucket>,
    pub rows: u64,
    pub bytes: u64,
    memory_bytes: u64,
    /// Up to which use of the budget it takes memory.
    limit: u64,
    budget: Arc<Budget>,
    file: Arc<WorkFile>,
    /// The rest of a bucket, computed as it is read and so read once only.
    rest: Mutex<Option<(usize, Option<Batches>)>>,
}

#[derive(Default, Clone)]
struct Bucket {
    chunks: Vec<Chunk>,
    bytes: u64,
}

#[derive(Clone)]
enum Chunk {
    InMemory(RecordBatch),
    /// An Arrow IPC stream.
    Spilled(Block),
}

impl PartitionOutput {
    pub fn write(&mut self, bucket: usize, batch: RecordBatch) -> Result<()> {
        let bytes = batch.get_array_memory_size() as u64;
        self.rows += batch.num_rows() as u64;
        self.bytes += bytes;
        let grown = |used: u64| Some(used + bytes).filter(|&used| used <= self.limit);
        let chunk = match self.budget.used.fetch_update(Relaxed, Relaxed, grown) {
            Ok(_) => {
                self.memory_bytes += bytes;
                Chunk::InMemory(batch)
            }
            Err(_) => Chunk::Spilled(self.file.append(&ipc::encode(&batch.schema(), &[batch])?)?),
        };
        self.buckets[bucket].chunks.push(chunk);
        self.buckets[bucket].bytes += bytes;
        Ok(())
    }

    pub fn continue_with(&mut self, bucket: usize, rest: Batches) {
        *self.rest.get_mut() = Some((bucket, Some(rest)));
    }

    fn take_rest(&self, bucket: usize) -> Option<Batches> {
        let mut rest = self.rest.lock();
        let (_, rest) = rest
            .as_mut()
            .filter(|(unfinished, _)| *unfinished == bucket)?;
        let read_before = || stream::iter([Err(Fault::NoSuchOutput.into())]).boxed();
        Some(rest.take().unwrap_or_else(read_before))
    }

    async fn load(self: Arc<Self>, bucket: usize, chunk: usize) -> Result<Vec<RecordBatch>> {
        match &self.buckets[bucket].chunks[chunk] {
            Chunk::InMemory(batch) => Ok(vec![batch.clone()]),
            Chunk::Spilled(block) => ipc::decode(&Arc::clone(&self.file).read(*block).await?),
        }
    }
}

impl Drop for PartitionOutput {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.memory_bytes, Relaxed);
    }
}

impl TaskOutput {
    pub fn bucket_bytes(&self, bucket: usize) -> u64 {
        self.partitions
            .iter()
            .map(|it| it.buckets[bucket].bytes)
            .sum()
    }

    /// Bucket by bucket, and then partition by partition, however their work was interleaved.
    pub fn read(&self, buckets: impl Iterator<Item = usize>, stripe: Option<Stripe>) -> Batches {
        let Stripe { index, count } = stripe.unwrap_or(Stripe { index: 0, count: 1 });
        let known = self.partitions.first().map_or(0, |it| it.buckets.len());
        let buckets = Vec::from_iter(buckets.take_while(|&bucket| bucket < known));
        let pieces = itertools::iproduct!(buckets, self.partitions.clone());
        let batches = stream::iter(pieces).flat_map(move |(bucket, output)| {
            let rest = output.take_rest(bucket);
            let chunks = index as usize..output.buckets[bucket].chunks.len();
            let chunks = stream::iter(chunks.step_by(count.max(1) as usize));
            let loaded = chunks.then(move |chunk| Arc::clone(&output).load(bucket, chunk));
            let batches = loaded
                .map_ok(|batches| stream::iter(batches).map(Ok))
                .try_flatten();
            batches.chain(stream::iter(rest).flatten())
        });
        batches.boxed()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array};

    use super::*;
    use crate::disk::WorkFolder;

    #[tokio::test]
    async fn rows_past_the_budget_spill_keep_their_order_and_are_freed() {
        let batch = |value: i64| {
            let values = Arc::new(Int64Array::from(vec![value; 1000])) as ArrayRef;
            RecordBatch::try_from_iter([("n", values)]).unwrap()
        };
        let folder = tempfile::tempdir().unwrap();
        let folder = WorkFolder::open(folder.path()).unwrap();
        let store = Store::new(20_000);
        let mut written = store.begin(3, folder.file(), false);
        for value in 0..6 {
            written.write(value as usize % 3, batch(value)).unwrap();
        }
        assert!((16_000..=20_000).contains(&store.memory_bytes()));
        assert!(folder.bytes() >= 32_000);

        let output = TaskOutput {
            schema: batch(0).schema(),
            partitions: vec![Arc::new(written)],
        };
        let read = |stripe| output.read(1..9, stripe).try_collect::<Vec<_>>();
        assert_eq!(read(None).await.unwrap(), [1, 4, 2, 5].map(batch));
        let second_half = Some(Stripe { index: 1, count: 2 });
        assert_eq!(read(second_half).await.unwrap(), [4, 5].map(batch));
        drop(output);
        assert_eq!((store.memory_bytes(), folder.bytes()), (0, 0));
    }
}
