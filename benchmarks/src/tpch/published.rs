//! Holds the right answers at scale 1 to those that the TPC publishes.
//!
//! The published ones are too coarse to judge an engine alone: they are rounded to two places and
//! padded with spaces, and query 11 has lost digits. So they confirm DataFusion's answers, and
//! every timed run is then compared with those in full.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::div;
use arrow::datatypes::FieldRef;
use tpchgen::q_and_a::answers_sf1;

use crate::answer_file;
use crate::check::{Expected, Tolerance};
use crate::workload::Query;

pub const SCALE: f64 = 1.0;

pub fn confirm(number: i32, query: &Query) -> Result<()> {
    let computed = answer_file::read(&query.answer)?;
    let text = answers_sf1::answer(number).with_context(|| format!("no answer {number}"))?;
    let fields = computed.schema_ref().fields();
    let published = parse(text, &fields[..query.order.result_columns(&computed)?])?;
    Expected::new(&as_published(number, &computed)?, &query.order)?
        .with_tolerance(tolerance(number))
        .check(&[published])
        .with_context(|| {
            let path = query.answer.display();
            format!("{path} differs from the published answer to {}", query.name)
        })
}

fn tolerance(number: i32) -> Tolerance {
    let millionths = match number {
        // Published as 348406.02, where exact arithmetic gives 348406.054.
        17 => 40_000,
        _ => 5_000,
    };
    Tolerance { millionths }
}

/// Reads a heading and then rows of padded values between bars.
fn parse(text: &str, fields: &[FieldRef]) -> Result<RecordBatch> {
    let mut columns = Vec::<(&String, ArrayRef)>::new();
    for (index, field) in fields.iter().enumerate() {
        let rows = text.trim().lines().skip(1);
        let values: StringArray = rows
            .map(|row| row.split('|').nth(index).map(str::trim))
            .collect();
        columns.push((field.name(), cast(&values, field.data_type())?));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Drops from a full answer what the published form does not show.
fn as_published(number: i32, answer: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = answer.columns().to_vec();
    for column in &mut columns {
        if let Some(strings) = column.as_string_opt::<i32>() {
            let trimmed = strings.iter().map(|text| text.map(str::trim));
            *column = Arc::new(trimmed.collect::<StringArray>());
        }
    }
    if let (11, Some(part_keys)) = (number, columns.first_mut()) {
        // The part keys lack their last two digits: 129760 appears as 1297.
        *part_keys = div(part_keys, &Int64Array::new_scalar(100))?;
    }
    Ok(RecordBatch::try_new(answer.schema(), columns)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;

    use super::*;
    use crate::check::RowOrder;

    fn confirms_revenue_change(revenue: f64) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let query = Query {
            name: "q06".into(),
            sql: String::new(),
            order: RowOrder {
                keys: 0,
                limit: None,
            },
            answer: folder.path().join("q06.arrow"),
        };
        let column: ArrayRef = Arc::new(Float64Array::from(vec![revenue]));
        let answer = RecordBatch::try_from_iter([("revenue", column)]).unwrap();
        answer_file::write(&query.answer, &answer).unwrap();
        confirm(6, &query).is_ok()
    }

    #[test]
    fn an_answer_must_round_to_the_published_one() {
        assert!(confirms_revenue_change(123_141_078.228_3));
        assert!(!confirms_revenue_change(123_141_078.26));
    }
}
