//! Files in the work folder, for the shuffle store and for operators that spill.
//!
//! A file has no name, so it is gone with the process however that ends. Every block is checked when
//! it is read back, since damage would otherwise pass for rows.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;

use crate::fault::Fault;

/// A merge holds one block of each of its files.
const OPERATOR_BLOCK_BYTES: usize = 128 << 10;

#[derive(Debug, Clone)]
pub struct WorkFolder {
    path: Arc<PathBuf>,
    bytes: Arc<AtomicU64>,
}

impl WorkFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Better to learn now than at the first spill that the folder is read-only.
        std::fs::create_dir_all(path)?;
        tempfile::tempfile_in(path)?;
        Ok(Self {
            path: Arc::new(path.to_owned()),
            bytes: Arc::default(),
        })
    }

    /// Nothing is opened until the first block is written.
    pub fn file(&self) -> Arc<WorkFile> {
        Arc::new(WorkFile {
            folder: self.clone(),
            file: Mutex::default(),
            bytes: AtomicU64::new(0),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

#[derive(Debug)]
pub struct WorkFile {
    folder: WorkFolder,
    file: Mutex<Option<Arc<File>>>,
    bytes: AtomicU64,
}

#[derive(Debug, Clone, Copy)]
pub struct Block {
    start: u64,
    length: usize,
    checksum: u32,
}

impl WorkFile {
    fn opened(&self) -> io::Result<Arc<File>> {
        Ok(Arc::clone(match &mut *self.file.lock() {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile_in(&*self.folder.path)?)),
        }))
    }

    pub fn append(&self, bytes: &[u8]) -> Result<Block> {
        let start = self.bytes.fetch_add(bytes.len() as u64, Relaxed);
        self.folder.bytes.fetch_add(bytes.len() as u64, Relaxed);
        let written = self
            .opened()
            .and_then(|file| file.write_all_at(bytes, start));
        written.map_err(Fault::Write)?;
        Ok(Block {
            start,
            length: bytes.len(),
            checksum: crc32fast::hash(bytes),
        })
    }

    pub async fn read(self: Arc<Self>, block: Block) -> Result<Bytes> {
        let read = tokio::task::spawn_blocking(move || {
            let mut bytes = vec![0; block.length];
            self.opened()?.read_exact_at(&mut bytes, block.start)?;
            match crc32fast::hash(&bytes) == block.checksum {
                true => Ok(bytes.into()),
                false => Err(io::Error::other("its checksum is wrong")),
            }
        });
        Ok(read
            .await
            .map_err(io::Error::from)
            .flatten()
            .map_err(Fault::Read)?)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

impl Drop for WorkFile {
    fn drop(&mut self) {
        self.folder.bytes.fetch_sub(self.bytes(), Relaxed);
    }
}

impl TempFileFactory for WorkFolder {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(OperatorFile {
            file: self.file(),
            blocks: Arc::default(),
        }))
    }
}

/// A work file as one run of bytes, which is how DataFusion's operators take it.
#[derive(Clone)]
struct OperatorFile {
    file: Arc<WorkFile>,
    blocks: Arc<Mutex<Vec<Block>>>,
}

impl SpillFile for OperatorFile {
    fn size(&self) -> Option<u64> {
        Some(self.file.bytes())
    }

    /// It also gives blocks that are written meanwhile.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let Self { file, blocks } = self.clone();
        let blocks = (0..).map_while(move |index| blocks.lock().get(index).copied());
        Ok(stream::iter(blocks)
            .then(move |block| Arc::clone(&file).read(block))
            .boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let buffered = io::BufWriter::with_capacity(OPERATOR_BLOCK_BYTES, self.clone());
        Ok(Box::new(Writer(buffered)))
    }
}

impl Write for OperatorFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(OPERATOR_BLOCK_BYTES)];
        let block = self.file.append(bytes).map_err(io::Error::other)?;
        self.blocks.lock().push(block);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Writer(io::BufWriter<OperatorFile>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        self.flush().map_err(DataFusionError::from)
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use volley_proto::report::Outcome;

    use super::*;
    use crate::fault::outcome;

    #[tokio::test]
    async fn one_changed_byte_is_the_executors_fault_and_never_data() {
        let folder = tempfile::tempdir().unwrap();
        let folder = WorkFolder::open(folder.path()).unwrap();
        let spilled = OperatorFile {
            file: folder.file(),
            blocks: Arc::default(),
        };
        let bytes = Vec::from_iter((0..300_000u32).map(|it| (it % 251) as u8));
        let mut writer = spilled.open_writer().unwrap();
        writer.write_all(&bytes).unwrap();
        writer.finish().unwrap();
        let read = || spilled.read_stream().unwrap().try_collect::<Vec<_>>();
        assert_eq!(read().await.unwrap().concat(), bytes);

        spilled
            .file
            .opened()
            .unwrap()
            .write_all_at(&[255], 200_000)
            .unwrap();
        let error = read().await.unwrap_err();
        assert!(matches!(outcome(&error), Outcome::ExecutorError(it) if it.contains("checksum")));
        drop((spilled, writer));
        assert_eq!(folder.bytes(), 0);
    }
}
