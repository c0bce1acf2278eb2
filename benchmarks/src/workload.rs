//! What a suite hands to the runner. As JSON it also reaches the baseline process and the peers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::answer_file;
use crate::check::{Expected, RowOrder};
use crate::machine::Machine;

/// Tables on disk, and queries whose right answers are on disk too. Paths are absolute.
#[derive(Debug, Serialize, Deserialize)]
pub struct Workload {
    pub suite: String,
    pub scale: f64,
    pub machine: Machine,
    pub folder: PathBuf,
    pub tables: Vec<Table>,
    /// Statements that register the tables with Volley or DataFusion.
    pub setup: Vec<String>,
    pub queries: Vec<Query>,
}

/// A folder of Parquet files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub folder: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    pub name: String,
    pub sql: String,
    pub order: RowOrder,
    /// An Arrow IPC file with the right answer, any rows that tie with its last at a LIMIT, and
    /// each row's ORDER BY keys.
    pub answer: PathBuf,
}

impl Workload {
    pub fn read(path: &Path) -> Result<Self> {
        let context = || format!("cannot read the workload {}", path.display());
        serde_json::from_slice(&fs::read(path).with_context(context)?).with_context(context)
    }

    pub fn query(&self, name: &str) -> Result<&Query> {
        self.queries
            .iter()
            .find(|query| query.name == name)
            .with_context(|| format!("the workload has no query named {name}"))
    }
}

impl Query {
    pub fn expected(&self) -> Result<Expected> {
        Expected::new(&answer_file::read(&self.answer)?, &self.order)
    }
}
