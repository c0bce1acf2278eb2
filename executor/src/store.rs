//! The shuffle store: task outputs in memory while a budget lasts, and on disk beyond it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use volley_operators::ipc;
use volley_proto::fetch::Part;
use volley_proto::{AttemptId, Fetch, QueryId};

use crate::fault::Fault;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug)]
pub struct Store {
    outputs: Mutex<BTreeMap<AttemptId, Arc<TaskOutput>>>,
    space: Arc<Space>,
}

#[derive(Debug)]
struct Space {
    folder: PathBuf,
    memory_budget: u64,
    in_memory: AtomicU64,
    on_disk: AtomicU64,
}

impl Store {
    pub fn open(folder: &Path, memory_budget: u64) -> io::Result<Self> {
        // Better to learn now than at the first spill that the folder is read-only.
        std::fs::create_dir_all(folder)?;
        tempfile::tempfile_in(folder)?;
        let space = Space {
            folder: folder.to_owned(),
            memory_budget,
            in_memory: AtomicU64::new(0),
            on_disk: AtomicU64::new(0),
        };
        Ok(Self {
            outputs: Mutex::default(),
            space: Arc::new(space),
        })
    }

    /// An empty output, which nobody can fetch until it is committed.
    pub fn begin(&self, schema: SchemaRef) -> TaskOutput {
        TaskOutput {
            schema,
            buckets: Vec::new(),
            rows: 0,
            memory_bytes: 0,
            disk_bytes: 0,
            file: None,
            space: Arc::clone(&self.space),
        }
    }

    pub fn commit(&self, id: AttemptId, output: Arc<TaskOutput>) {
        self.outputs.lock().insert(id, output);
    }

    pub fn discard(&self, id: &AttemptId) {
        self.outputs.lock().remove(id);
    }

    /// Takes out the outputs of the chosen queries. They are freed with their last reader.
    pub fn release(&self, chosen: impl Fn(QueryId) -> bool) -> Vec<Arc<TaskOutput>> {
        let mut outputs = self.outputs.lock();
        let released = outputs.extract_if(.., |id, _| chosen(id.query));
        released.map(|(_, output)| output).collect()
    }

    /// The rows of the parts, which are of one stage, in order.
    pub fn read(&self, Fetch { parts, columns }: &Fetch) -> Result<(SchemaRef, Batches)> {
        let missing = || exec_datafusion_err!("the executor does not hold that output");
        let outputs = self.outputs.lock();
        let mut schema = None;
        let mut streams = Vec::new();
        for Part { id, buckets } in parts {
            let output = id.and_then(|id| outputs.get(&id)).ok_or_else(missing)?;
            let buckets = buckets.ok_or_else(missing)?;
            schema.get_or_insert_with(|| Arc::clone(&output.schema));
            streams.push(output.read(buckets.start as usize..buckets.end as usize));
        }
        let schema = schema.ok_or_else(missing)?;
        let batches = stream::iter(streams).flatten();
        if columns.is_empty() {
            return Ok((schema, batches.boxed()));
        }
        let columns = Vec::from_iter(columns.iter().map(|&column| column as usize));
        let schema = Arc::new(schema.project(&columns)?);
        let batches = batches.map(move |batch| Ok(batch?.project(&columns)?));
        Ok((schema, batches.boxed()))
    }

    pub fn memory_bytes(&self) -> u64 {
        self.space.in_memory.load(Relaxed)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.space.on_disk.load(Relaxed)
    }
}

/// The rows that one attempt of one task wrote, by bucket.
#[derive(Debug)]
pub struct TaskOutput {
    pub schema: SchemaRef,
    buckets: Vec<Bucket>,
    pub rows: u64,
    memory_bytes: u64,
    pub disk_bytes: u64,
    /// It has no name, so it is gone with the process however that ends.
    file: Option<File>,
    space: Arc<Space>,
}

#[derive(Debug, Default)]
struct Bucket {
    chunks: Vec<Chunk>,
    bytes: u64,
}

#[derive(Debug, Clone)]
enum Chunk {
    InMemory(RecordBatch),
    /// These bytes of the file, an Arrow IPC stream.
    Spilled(Range<u64>),
}

impl TaskOutput {
    pub fn write(&mut self, bucket: usize, batch: RecordBatch) -> Result<()> {
        let bytes = batch.get_array_memory_size() as u64;
        self.rows += batch.num_rows() as u64;
        let budget = self.space.memory_budget;
        let grown = |held: u64| Some(held + bytes).filter(|&held| held <= budget);
        let chunk = if self
            .space
            .in_memory
            .fetch_update(Relaxed, Relaxed, grown)
            .is_ok()
        {
            self.memory_bytes += bytes;
            Chunk::InMemory(batch)
        } else {
            let encoded = ipc::encode(&self.schema, &[batch])?;
            Chunk::Spilled(self.append(&encoded).map_err(Fault::Disk)?)
        };
        if self.buckets.len() <= bucket {
            self.buckets.resize_with(bucket + 1, Bucket::default);
        }
        self.buckets[bucket].chunks.push(chunk);
        self.buckets[bucket].bytes += bytes;
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.space.folder)?),
        };
        file.write_all(bytes)?;
        let start = self.disk_bytes;
        self.disk_bytes += bytes.len() as u64;
        self.space.on_disk.fetch_add(bytes.len() as u64, Relaxed);
        Ok(start..self.disk_bytes)
    }

    pub fn bucket_bytes(&self, bucket: usize) -> u64 {
        self.buckets.get(bucket).map_or(0, |bucket| bucket.bytes)
    }

    pub fn read(self: &Arc<Self>, buckets: Range<usize>) -> Batches {
        let buckets = self.buckets.iter().take(buckets.end).skip(buckets.start);
        let chunks: Vec<Chunk> = buckets.flat_map(|bucket| bucket.chunks.clone()).collect();
        let output = Arc::clone(self);
        let load = move |chunk| {
            let output = Arc::clone(&output);
            async move {
                let batches = match chunk {
                    Chunk::InMemory(batch) => vec![batch],
                    Chunk::Spilled(bytes) => {
                        tokio::task::spawn_blocking(move || output.read_spilled(bytes))
                            .await
                            .map_err(io::Error::from)??
                    }
                };
                Result::<_>::Ok(stream::iter(batches).map(Result::<_>::Ok))
            }
        };
        stream::iter(chunks).then(load).try_flatten().boxed()
    }

    fn read_spilled(&self, range: Range<u64>) -> Result<Vec<RecordBatch>> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.map_err(io::Error::from)?
            .read_exact_at(&mut bytes, range.start)?;
        ipc::decode(&bytes)
    }
}

impl Drop for TaskOutput {
    fn drop(&mut self) {
        self.space.in_memory.fetch_sub(self.memory_bytes, Relaxed);
        self.space.on_disk.fetch_sub(self.disk_bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array};

    use super::*;

    #[tokio::test]
    async fn rows_past_the_budget_spill_keep_their_order_and_are_freed() {
        let batch = |value: i64| {
            let values = Arc::new(Int64Array::from(vec![value; 1000])) as ArrayRef;
            RecordBatch::try_from_iter([("n", values)]).unwrap()
        };
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), 20_000).unwrap();
        let mut output = store.begin(batch(0).schema());
        for value in 0..6 {
            output.write(value as usize % 3, batch(value)).unwrap();
        }
        assert!((16_000..=20_000).contains(&store.memory_bytes()));
        assert!(store.disk_bytes() >= 32_000);

        let read: Vec<_> = Arc::new(output).read(1..9).try_collect().await.unwrap();
        assert_eq!(read, [1, 4, 2, 5].map(batch));
        assert_eq!((store.memory_bytes(), store.disk_bytes()), (0, 0));
    }
}
