//! The statements that set a session up.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::workload::Table;

/// Registers the tables in `schema` and makes it the session's default. A cluster's catalog is
/// shared by all its clients, so a benchmark keeps to a schema of its own.
pub fn register_tables(schema: &str, tables: &[Table]) -> Result<Vec<String>> {
    let mut statements = vec![format!("CREATE SCHEMA IF NOT EXISTS {schema}")];
    for Table { name, folder } in tables {
        let folder = folder
            .to_str()
            .with_context(|| format!("the path {} is not UTF-8", folder.display()))?;
        let location = literal(&format!("{folder}/"));
        statements.push(format!(
            "CREATE OR REPLACE EXTERNAL TABLE {schema}.{name} STORED AS PARQUET LOCATION {location}"
        ));
    }
    statements.push(set("datafusion.catalog.default_schema", schema));
    Ok(statements)
}

/// A session setting, written `name=value` on the command line.
#[derive(Debug, Clone, Serialize)]
pub struct Setting {
    name: String,
    value: String,
}

impl Setting {
    pub fn statement(&self) -> String {
        set(&self.name, &self.value)
    }
}

impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').context("expected name=value")?;
        let name = name.trim();
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
        ensure!(
            !name.is_empty() && name.chars().all(allowed),
            "{name:?} is not the name of a setting"
        );
        Ok(Self {
            name: name.to_owned(),
            value: value.trim().to_owned(),
        })
    }
}

fn set(name: &str, value: &str) -> String {
    format!("SET {name} = {}", literal(value))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_in_a_path_is_escaped() {
        let tables = [Table {
            name: "t".into(),
            folder: "/o'brien/t".into(),
        }];
        let statements = register_tables("s", &tables).unwrap();
        assert!(statements[1].ends_with("s.t STORED AS PARQUET LOCATION '/o''brien/t/'"));
    }

    #[test]
    fn a_setting_needs_a_name_and_a_value() {
        let setting: Setting = "volley.broadcast_bytes=0".parse().unwrap();
        assert_eq!(setting.statement(), "SET volley.broadcast_bytes = '0'");
        for text in ["volley.broadcast_bytes", "=0", "two words=0"] {
            assert!(text.parse::<Setting>().is_err(), "{text}");
        }
    }
}
