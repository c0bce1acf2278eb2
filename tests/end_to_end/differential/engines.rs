//! Stock DataFusion, the embedded engine and a cluster, each of which answers in rows of JSON.

use arrow::array::RecordBatch;
use arrow::json::{WriterBuilder, writer::JsonArray};
use datafusion::prelude::{SessionConfig, SessionContext};
use serde_json::Value;

use super::tables;
use crate::harness::{Cluster, PATIENCE, volley};
use crate::layouts::Layout;

#[derive(Debug, Clone, Copy)]
pub enum Engine {
    Embedded,
    Cluster,
}

pub struct Engines {
    stock: SessionContext,
    cluster: Cluster,
    tables: Vec<String>,
}

impl Engines {
    pub async fn start() -> Self {
        let mut cluster = Cluster::start(1).await;
        cluster.add_executor(&["--cores", "2"]).await;
        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let tables = tables::write(&cluster).await;
        for create in &tables {
            cluster.session().await.run(create).await;
            stock.sql(create).await.unwrap();
        }
        Self {
            stock,
            cluster,
            tables,
        }
    }

    pub async fn stock_answer(&self, sql: &str) -> Vec<String> {
        let batches = async { self.stock.sql(sql).await?.collect().await }.await;
        rows(&json(&batches.unwrap_or_else(|error| {
            panic!("stock DataFusion: {sql}\n{error}")
        })))
    }

    pub async fn answers(
        &self,
        engine: Engine,
        layout: &Layout,
        queries: &[&str],
    ) -> Vec<Vec<String>> {
        let answers = match engine {
            Engine::Embedded => self.embedded(layout, queries).await,
            Engine::Cluster => {
                let session = self.cluster.session_with(layout).await;
                let mut answers = Vec::new();
                for sql in queries {
                    answers.push(json(&session.batches(sql).await));
                }
                answers
            }
        };
        answers.iter().map(|answer| rows(answer)).collect()
    }

    async fn embedded(&self, layout: &Layout, queries: &[&str]) -> Vec<String> {
        let script = self.cluster.path("script.sql");
        let statements = [self.tables.join(";"), layout.join(";"), queries.join(";")];
        std::fs::write(&script, statements.join(";")).unwrap();
        let mut command = tokio::process::Command::from(volley());
        command
            .args(["sql", "--format", "json", "--file"])
            .arg(script);
        let output = command.kill_on_drop(true).output();
        let patience = PATIENCE * (queries.len() as u32).div_ceil(20).max(1);
        let output = tokio::time::timeout(patience, output)
            .await
            .unwrap()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        if let Some(failed) = queries.get(printed.matches('\n').count()) {
            panic!("embedded with {layout:?}: {failed}\n{errors}");
        }
        printed.lines().map(str::to_owned).collect()
    }
}

/// As `volley sql --format json` prints it.
fn json(batches: &[RecordBatch]) -> String {
    let builder = WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, JsonArray>(Vec::new());
    writer.write_batches(&Vec::from_iter(batches)).unwrap();
    writer.finish().unwrap();
    String::from_utf8(writer.into_inner()).unwrap()
}

/// Without the columns' names, which differ where stock DataFusion gets another spelling.
fn rows(json: &str) -> Vec<String> {
    let rows: Vec<serde_json::Map<String, Value>> = serde_json::from_str(json).unwrap();
    let rows = rows.into_iter();
    rows.map(|row| Value::from_iter(row.into_values()).to_string())
        .collect()
}
