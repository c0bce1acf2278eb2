//! The shell's backslash commands.

use anyhow::{Result, anyhow};
use clap::ValueEnum;

use crate::sql::output::Format;

pub const HELP: &str = r"\d                      List the tables and views
\d NAME                 Show the columns of a table, a view or a 'path'
\dn                     List the schemas
\i FILE                 Run the statements in a file
\format table|csv|json  Choose how results print
\timing                 Show or hide each statement's time
\q                      Quit

Tab completes names, Up and Ctrl-R recall earlier entries, and Ctrl-C cancels a query.";

pub const NAMES: [&str; 7] = [r"\d", r"\dn", r"\i", r"\format", r"\timing", r"\q", r"\?"];

const TABLES: &str = "SELECT table_schema AS schema, table_name AS name, \
    CASE table_type WHEN 'VIEW' THEN 'view' ELSE 'table' END AS type \
    FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1, 2";
const SCHEMAS: &str = "SELECT schema_name AS schema FROM information_schema.schemata ORDER BY 1";

pub enum Command {
    Quit,
    Help,
    Query(String),
    Format(Format),
    Timing,
    Include(String),
}

impl Command {
    /// `None` if the entry is SQL.
    pub fn parse(entry: &str) -> Option<Result<Self>> {
        let entry = entry.trim().trim_end_matches(';');
        let (name, argument) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
        Some(match (name.to_lowercase().as_str(), argument.trim()) {
            (r"\q" | "quit" | "exit", "") => Ok(Self::Quit),
            (r"\?" | r"\h" | "help", "") => Ok(Self::Help),
            (r"\d" | r"\dt", "") => Ok(Self::Query(TABLES.to_owned())),
            (r"\d", table) => Ok(Self::Query(format!("DESCRIBE {table}"))),
            (r"\dn", "") => Ok(Self::Query(SCHEMAS.to_owned())),
            (r"\timing", "") => Ok(Self::Timing),
            (r"\i", path) if !path.is_empty() => {
                Ok(Self::Include(path.trim_matches('\'').to_owned()))
            }
            (r"\format", format) => Format::from_str(format, true)
                .map(Self::Format)
                .map_err(|_| anyhow!(r"\format takes table, csv or json")),
            _ if name.starts_with('\\') => {
                Err(anyhow!(r"no command is written {entry}; \? lists them"))
            }
            _ => return None,
        })
    }
}
