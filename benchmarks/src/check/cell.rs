//! One value of a result, free of the Arrow type that an engine happened to choose.

use std::fmt;

use anyhow::Result;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float64Type};

/// Exact numbers are held in units of 10^-12, so that large sums compare to their last digit.
const SCALE: i8 = 12;
const UNITS_IN_ONE: i128 = 10_i128.pow(SCALE as u32);
const PRECISION: u8 = Decimal128Type::MAX_PRECISION;

/// What summing floats in another order may cost, relative to the sum.
const FLOAT_RELATIVE_ERROR: f64 = 1e-10;

/// How far a decimal or a float may be from the right one.
#[derive(Debug, Clone, Copy)]
pub struct Tolerance {
    pub millionths: u32,
}

impl Tolerance {
    /// Engines cut or round a quotient of decimals at the sixth place or later.
    pub const BETWEEN_ENGINES: Self = Self { millionths: 1 };

    fn units(self) -> u128 {
        u128::from(self.millionths) * UNITS_IN_ONE.unsigned_abs() / 1_000_000
    }
}

#[derive(Debug, Clone)]
pub enum Cell {
    Null,
    /// A whole number by its type, in the same units as a decimal.
    Integer(i128),
    Decimal(i128),
    Float(f64),
    /// Strings, and dates and anything else as Arrow prints them.
    Text(String),
}

pub type Row = Vec<Cell>;

impl Cell {
    /// Whether `actual` is right, given that `self` is.
    pub fn accepts(&self, actual: &Self, tolerance: Tolerance) -> bool {
        use Cell::{Decimal, Float, Integer, Null, Text};
        let close = |right: f64, actual: f64| {
            let allowed = to_float(tolerance.units().cast_signed());
            right == actual
                || (right.is_nan() && actual.is_nan())
                || (right.is_finite()
                    && (right - actual).abs() <= allowed + FLOAT_RELATIVE_ERROR * right.abs())
        };
        match (self, actual) {
            (Null, Null) => true,
            (Text(right), Text(actual)) => right == actual,
            (Integer(right), Integer(actual) | Decimal(actual)) => right == actual,
            (Integer(right), Float(actual)) => {
                actual.fract() == 0.0 && right / UNITS_IN_ONE == *actual as i128
            }
            (Decimal(right), Integer(actual) | Decimal(actual)) => {
                right.abs_diff(*actual) <= tolerance.units()
            }
            (Decimal(right), Float(actual)) => close(to_float(*right), *actual),
            (Float(right), Integer(actual) | Decimal(actual)) => close(*right, to_float(*actual)),
            (Float(right), Float(actual)) => close(*right, *actual),
            _ => false,
        }
    }
}

fn to_float(units: i128) -> f64 {
    units as f64 / UNITS_IN_ONE as f64
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "NULL"),
            Self::Integer(units) | Self::Decimal(units) => {
                let digits = Decimal128Type::format_decimal(*units, PRECISION, SCALE);
                write!(f, "{}", digits.trim_end_matches('0').trim_end_matches('.'))
            }
            Self::Float(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

pub fn rows_of(batch: &RecordBatch) -> Result<Vec<Row>> {
    let mut rows = vec![Row::new(); batch.num_rows()];
    for column in batch.columns() {
        for (row, cell) in rows.iter_mut().zip(cells_of(column)?) {
            row.push(cell);
        }
    }
    Ok(rows)
}

fn cells_of(column: &dyn Array) -> Result<Vec<Cell>> {
    // A value that does not fit must fail the check, not turn into NULL.
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let cast = |to: DataType| cast_with_options(column, &to, &strict);
    let exact = |cell: fn(i128) -> Cell| -> Result<Vec<Cell>> {
        let units = cast(DataType::Decimal128(PRECISION, SCALE))?;
        Ok(collect(units.as_primitive::<Decimal128Type>(), cell))
    };
    match column.data_type() {
        data_type if data_type.is_integer() => exact(Cell::Integer),
        data_type if data_type.is_decimal() => exact(Cell::Decimal),
        data_type if data_type.is_floating() => {
            let floats = cast(DataType::Float64)?;
            Ok(collect(floats.as_primitive::<Float64Type>(), Cell::Float))
        }
        _ => {
            let strings = cast(DataType::Utf8)?;
            let text = |text: &str| Cell::Text(text.to_owned());
            Ok(collect(strings.as_string::<i32>(), text))
        }
    }
}

fn collect<T>(values: impl IntoIterator<Item = Option<T>>, cell: impl Fn(T) -> Cell) -> Vec<Cell> {
    let values = values.into_iter();
    values
        .map(|value| value.map_or(Cell::Null, &cell))
        .collect()
}
