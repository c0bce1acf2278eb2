//! Where data and state live: object stores, tables of files, and the scheduler's state folder.

mod file_table;
mod guarded_store;
mod locations;
mod redaction;
mod state;

use std::sync::Arc;

use datafusion::execution::object_store::{
    DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

pub use file_table::FileTable;
pub use locations::{Forbidden, Locations};
pub use redaction::Redacted;
pub use state::{StateFolder, replace_file};

/// Footers are read again by every task that does not find them here.
const METADATA_CACHE_BYTES: usize = 128 << 20;

/// The stores and caches that schedulers and executors read files through.
pub fn runtime(locations: &Arc<Locations>) -> RuntimeEnvBuilder {
    let stores = DefaultObjectStoreRegistry::new();
    let files = guarded_store::GuardedFiles::new(Arc::clone(locations));
    stores.register_store(ObjectStoreUrl::local_filesystem().as_ref(), Arc::new(files));
    RuntimeEnvBuilder::new()
        .with_object_store_registry(Arc::new(stores))
        // DataFusion would keep a folder's listing for ever, and so hide new files.
        .with_object_list_cache_limit(0)
        .with_metadata_cache_limit(METADATA_CACHE_BYTES)
}

pub type Table = Arc<dyn datafusion::catalog::TableProvider>;
