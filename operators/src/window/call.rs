//! One window function over one run of a sorted table, given what the other runs mean for it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{cast, partition};
use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::WindowUDFExpr;

/// Rows of other runs travel with each task, so there may only be so many.
const MAX_NEIGHBOURS: u64 = 10_000;

/// What a function needs to know of the other runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// How many rows there are, before the run and in all.
    RowNumber,
    Rank,
    PercentRank,
    CumulativeShare,
    Tiles(u64),
    /// How many distinct keys come before the run.
    DenseRank,
    /// This many rows on each side of the run.
    Neighbours(usize),
    /// The aggregate's state after all earlier rows.
    Running,
}

impl Kind {
    /// `None` if the function cannot be computed run by run.
    pub fn of(call: &dyn WindowExpr) -> Option<Self> {
        let frame = call.get_window_frame();
        let reach = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Some(0),
            WindowFrameBound::Preceding(rows) | WindowFrameBound::Following(rows) => count(rows),
        };
        let neighbours =
            |rows: u64| (rows <= MAX_NEIGHBOURS).then_some(Self::Neighbours(rows as usize));
        let in_frame = || match frame.units {
            WindowFrameUnits::Rows => {
                neighbours(reach(&frame.start_bound)?.max(reach(&frame.end_bound)?))
            }
            _ => None,
        };
        let Some(function) = built_in(call) else {
            let is_running =
                frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
            return if is_running {
                Some(Self::Running)
            } else {
                in_frame()
            };
        };
        let literal =
            |index: usize| count(function.args()[index].downcast_ref::<Literal>()?.value());
        match function.fun().name() {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            "percent_rank" => Some(Self::PercentRank),
            "cume_dist" => Some(Self::CumulativeShare),
            "ntile" => literal(0).filter(|&tiles| tiles > 0).map(Self::Tiles),
            "lag" | "lead" if function.ignore_nulls() => None,
            "lag" | "lead" if function.args().len() == 1 => neighbours(1),
            "lag" | "lead" => neighbours(literal(1)?),
            "first_value" | "last_value" | "nth_value" => in_frame(),
            _ => None,
        }
    }

    /// Whether the runs' row counts are not enough.
    pub fn needs_summaries(self) -> bool {
        matches!(self, Self::DenseRank | Self::Neighbours(_) | Self::Running)
    }
}

fn built_in(call: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?;
    standard.get_standard_func_expr().as_any().downcast_ref()
}

fn count(value: &ScalarValue) -> Option<u64> {
    match *value {
        ScalarValue::UInt64(count) => count,
        ScalarValue::Int64(count) => count?.try_into().ok(),
        _ => None,
    }
}

/// Where a run stands among all of them.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Position {
    #[prost(uint64, tag = 1)]
    pub rows_before: u64,
    #[prost(uint64, tag = 2)]
    pub keys_before: u64,
    #[prost(uint64, tag = 3)]
    pub all_rows: u64,
}

/// The stretches of rows with equal sort keys. None of them crosses runs.
pub fn peers(call: &dyn WindowExpr, run: &RecordBatch) -> Result<Vec<Range<usize>>> {
    let keys = call.order_by_columns(run)?.into_iter();
    let keys = keys.map(|key| normalize_floats(&key.values));
    Ok(partition(&Vec::from_iter(keys))?.ranges())
}

/// The values of a function that depends on a row's position alone.
pub fn rank(
    call: &dyn WindowExpr,
    kind: Kind,
    run: &RecordBatch,
    at: Position,
) -> Result<ArrayRef> {
    let Position {
        rows_before,
        keys_before,
        all_rows,
    } = at;
    let numbers = rows_before..rows_before + run.num_rows() as u64;
    let by_peers = |value: &dyn Fn(u64, Range<u64>) -> u64| -> Result<Vec<u64>> {
        let mut values = Vec::with_capacity(run.num_rows());
        for (index, Range { start, end }) in (keys_before..).zip(peers(call, run)?) {
            values.resize(
                end,
                value(index, rows_before + start as u64..rows_before + end as u64),
            );
        }
        Ok(values)
    };
    let shares = |counts: Vec<u64>, of: u64| -> ArrayRef {
        let shares = counts.into_iter().map(|it| it as f64 / of.max(1) as f64);
        Arc::new(Float64Array::from_iter_values(shares))
    };
    let counts = match kind {
        Kind::PercentRank => return Ok(shares(by_peers(&|_, rows| rows.start)?, all_rows - 1)),
        Kind::CumulativeShare => return Ok(shares(by_peers(&|_, rows| rows.end)?, all_rows)),
        Kind::Rank => by_peers(&|_, rows| rows.start + 1)?,
        Kind::DenseRank => by_peers(&|index, _| index + 1)?,
        Kind::Tiles(tiles) => numbers.map(|row| tile(row, all_rows, tiles) + 1).collect(),
        _ => numbers.map(|row| row + 1).collect(),
    };
    Ok(cast(&UInt64Array::from(counts), call.field()?.data_type())?)
}

/// The first tiles take one row more, until the rest divide evenly.
fn tile(row: u64, rows: u64, tiles: u64) -> u64 {
    let (size, larger) = (rows / tiles, rows % tiles);
    match row.checked_sub(larger * (size + 1)) {
        None => row / (size + 1),
        Some(past_larger) => larger + past_larger / size,
    }
}
