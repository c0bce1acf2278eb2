//! Sizes of rows that have not been produced yet. They steer choices, never answers.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Statistics;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use volley_operators::{Plan, operators, scan};

/// A view and a short text behind it.
const VARIABLE_WIDTH: usize = 32;
/// For a leaf that says nothing of itself, such as a series.
const UNKNOWN_LEAF_BYTES: u64 = 64 << 20;

pub fn statistics(plan: &Plan) -> Arc<Statistics> {
    StatisticsContext::new()
        .compute(plan.as_ref(), &StatisticsArgs::new())
        .unwrap_or_else(|_| Arc::new(Statistics::new_unknown(&plan.schema())))
}

/// The bytes that the rows of `plan` would take in memory.
pub fn bytes(plan: &Plan) -> u64 {
    if let Some(&rows) = statistics(plan).num_rows.get_value() {
        return (rows as u64).saturating_mul(row_width(&plan.schema()));
    }
    if plan.children().is_empty() {
        return scan::file_scan(plan).map_or(UNKNOWN_LEAF_BYTES, scan::file_bytes);
    }
    let leaves = operators(plan).into_iter();
    let leaves = leaves.filter(|operator| operator.children().is_empty());
    leaves.map(bytes).fold(0, u64::saturating_add)
}

fn row_width(schema: &Schema) -> u64 {
    let widths = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Boolean | DataType::Null => 1,
        other => other.primitive_width().unwrap_or(VARIABLE_WIDTH),
    });
    widths.sum::<usize>().max(1) as u64
}
