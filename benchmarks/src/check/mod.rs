//! Decides whether a result is a right answer.
//!
//! The right rows fall into runs that tie on the ORDER BY keys. A result must fill each run's
//! positions with distinct rows of that run, in any order. A LIMIT may end inside the last run,
//! which is why a right answer lists that run in full.

mod cell;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

pub use self::cell::Tolerance;
use self::cell::{Row, rows_of};

/// A query's outermost ORDER BY and LIMIT.
#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
pub struct RowOrder {
    /// How many keys there are. With none, every order is right.
    pub keys: usize,
    pub limit: Option<usize>,
}

impl RowOrder {
    /// A right answer has the result's columns and then one for each key, since a query may
    /// order by values that it does not show.
    pub fn result_columns(&self, answer: &RecordBatch) -> Result<usize> {
        let columns = answer.num_columns().checked_sub(self.keys);
        columns.context("the right answer lacks its ORDER BY keys")
    }
}

/// The right answer to one query.
pub struct Expected {
    columns: Vec<String>,
    /// Each has the values of `columns` and then its keys.
    rows: Vec<Row>,
    /// How many rows a result has, which is fewer than `rows` when a LIMIT cuts through a tie.
    row_count: usize,
    tolerance: Tolerance,
}

impl Expected {
    pub fn new(answer: &RecordBatch, order: &RowOrder) -> Result<Self> {
        let fields = &answer.schema_ref().fields()[..order.result_columns(answer)?];
        Ok(Self {
            columns: fields.iter().map(|f| f.name().clone()).collect(),
            rows: rows_of(answer)?,
            row_count: answer.num_rows().min(order.limit.unwrap_or(usize::MAX)),
            tolerance: Tolerance::BETWEEN_ENGINES,
        })
    }

    pub fn with_tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// How many of the leading rows may appear in a result.
    pub fn eligible_rows(&self) -> usize {
        let mut eligible = 0;
        for tie in self.ties() {
            if eligible >= self.row_count {
                break;
            }
            eligible += tie.len();
        }
        eligible
    }

    /// Columns are compared by position, since engines name expressions as they like.
    pub fn check(&self, result: &[RecordBatch]) -> Result<()> {
        let mut rows = Vec::new();
        for batch in result {
            let (expected, got) = (self.columns.len(), batch.num_columns());
            ensure!(got == expected, "expected {expected} columns, got {got}");
            rows.extend(rows_of(batch)?);
        }
        let (expected, got) = (self.row_count, rows.len());
        ensure!(got == expected, "expected {expected} rows, got {got}");

        let mut numbered_rows = rows.iter().zip(1..);
        for tie in self.ties() {
            let mut unseen: VecDeque<_> = tie.iter().collect();
            for (row, number) in numbered_rows.by_ref().take(tie.len()) {
                let is_row = |right: &&Row| self.wrong_columns(right, row).next().is_none();
                let Some(position) = unseen.iter().position(is_row) else {
                    bail!("row {number}, {}", self.describe_mismatch(&unseen, row));
                };
                unseen.remove(position);
            }
        }
        Ok(())
    }

    fn ties(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| {
            let mut keys = self.columns.len()..a.len();
            keys.all(|key| a[key].accepts(&b[key], Tolerance::BETWEEN_ENGINES))
        })
    }

    fn wrong_columns(&self, right: &Row, actual: &Row) -> impl Iterator<Item = usize> {
        (0..self.columns.len())
            .filter(|&column| !right[column].accepts(&actual[column], self.tolerance))
    }

    /// Compares with the nearest candidate, which is most likely the row that the engine meant.
    fn describe_mismatch(&self, candidates: &VecDeque<&Row>, actual: &Row) -> String {
        let nearest = candidates
            .iter()
            .min_by_key(|right| self.wrong_columns(right, actual).count());
        let differences = nearest.into_iter().flat_map(|right| {
            self.wrong_columns(right, actual).map(|column| {
                let (name, right, got) = (&self.columns[column], &right[column], &actual[column]);
                format!("column {name}: expected {right}, got {got}")
            })
        });
        differences.collect::<Vec<_>>().join("; ")
    }
}
