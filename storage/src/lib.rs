//! Where data and state live: object stores, tables of files, and the scheduler's state folder.

mod file_table;
mod state;

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;

pub use file_table::FileTable;
pub use state::StateFolder;

/// Footers are read again by every task that does not find them here.
const METADATA_CACHE_BYTES: usize = 128 << 20;

/// The stores and caches that schedulers and executors read files through.
pub fn runtime() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new()
        // DataFusion would keep a folder's listing for ever, and so hide new files.
        .with_object_list_cache_limit(0)
        .with_metadata_cache_limit(METADATA_CACHE_BYTES)
}

pub type Table = Arc<dyn datafusion::catalog::TableProvider>;
