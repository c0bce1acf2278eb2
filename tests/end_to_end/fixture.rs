//! Tables for tests, written by stock DataFusion.

use std::path::Path;

use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::Cluster;

/// Writes the rows of `query` to one Parquet file, with row groups of `group_rows`.
pub async fn write_parquet(path: &Path, query: &str, group_rows: usize) {
    let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let copy = format!(
        "COPY ({query}) TO '{}' OPTIONS ('format.max_row_group_size' '{group_rows}')",
        path.display()
    );
    stock.sql(&copy).await.unwrap().collect().await.unwrap();
}

pub fn create_table(name: &str, folder: &Path) -> String {
    let folder = folder.display();
    format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{folder}/'")
}

impl Cluster {
    /// Makes a table with one file for each of `queries`.
    pub async fn add_table(&self, name: &str, queries: impl IntoIterator<Item = String>) {
        let folder = self.path(name);
        for (index, query) in queries.into_iter().enumerate() {
            write_parquet(&folder.join(format!("{index}.parquet")), &query, 10_000).await;
        }
        self.session().await.run(&create_table(name, &folder)).await;
    }

    /// `parcels(id, depot, grams)` has 1000 rows in eight files; `depots(depot, town)` four in four.
    pub async fn with_parcels(self) -> Self {
        let parcel_files = (0..8).map(|file| parcels(file * 125 + 1, file * 125 + 125));
        self.add_table("parcels", parcel_files).await;
        let depots = [(0, "'Aix'"), (1, "'Bly'"), (2, "NULL"), (77, "'Cor'")];
        let depots = depots.map(|(depot, town)| format!("SELECT {depot} depot, {town}::text town"));
        self.add_table("depots", depots).await;
        self
    }
}

pub fn parcels(first: u32, last: u32) -> String {
    format!(
        "SELECT value id, value % 10 depot, value * 2 grams FROM generate_series({first}, {last})"
    )
}
