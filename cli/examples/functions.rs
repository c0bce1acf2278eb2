//! The `volley` command with two SQL functions of its own: `shout(text)` and `geometric_mean(number)`.

use std::process::ExitCode;
use std::sync::Arc;

use volley::Volley;
use volley::datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use volley::datafusion::arrow::datatypes::DataType::{Float64, Utf8};
use volley::datafusion::arrow::datatypes::Float64Type;
use volley::datafusion::common::{Result, ScalarValue};
use volley::datafusion::logical_expr::Volatility::Immutable;
use volley::datafusion::logical_expr::{Accumulator, ColumnarValue, create_udaf, create_udf};

fn main() -> ExitCode {
    let shout = create_udf("shout", vec![Utf8], Utf8, Immutable, Arc::new(shout));
    let geometric_mean = create_udaf(
        "geometric_mean",
        vec![Float64],
        Arc::new(Float64),
        Immutable,
        Arc::new(|_| Ok(Box::<GeometricMean>::default())),
        Arc::new(vec![Float64, Float64]),
    );
    Volley::new()
        .with_scalar_function(shout)
        .with_aggregate_function(geometric_mean)
        .main()
}

fn shout(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arguments = ColumnarValue::values_to_arrays(arguments)?;
    let texts = arguments[0].as_string::<i32>().iter();
    let loud = texts.map(|text| Some(text?.to_uppercase() + "!"));
    Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(loud))))
}

/// Each task keeps one for each group. Their states are then sent on, and merged.
#[derive(Debug, Default)]
struct GeometricMean {
    logarithms: f64,
    count: f64,
}

fn numbers(column: &ArrayRef) -> impl Iterator<Item = f64> {
    column.as_primitive::<Float64Type>().iter().flatten()
}

impl Accumulator for GeometricMean {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for number in numbers(&arguments[0]) {
            self.logarithms += number.ln();
            self.count += 1.0;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.logarithms.into(), self.count.into()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.logarithms += numbers(&states[0]).sum::<f64>();
        self.count += numbers(&states[1]).sum::<f64>();
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.count > 0.0)
            .then(|| (self.logarithms / self.count).exp())
            .into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
