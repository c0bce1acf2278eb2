//! One bit pattern for every NaN. Arrow compares floats by their bits, so a NaN with the sign set,
//! which is what x86 makes of `0.0 / 0.0`, would differ from other NaNs and sort below all numbers.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, make_array};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, FieldRef, Float16Type, Float32Type, Float64Type,
};
use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::has_float_leaf;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// Copies nothing if `array` is flat and has no NaN.
pub fn canonical(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float16 => replaced::<Float16Type>(array, Half::is_nan, Half::NAN),
        DataType::Float32 => replaced::<Float32Type>(array, f32::is_nan, f32::NAN),
        DataType::Float64 => replaced::<Float64Type>(array, f64::is_nan, f64::NAN),
        nested if has_float_leaf(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter().cloned().map(make_array);
            let children = children.map(|child| Ok(canonical(child)?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

fn replaced<T: ArrowPrimitiveType>(
    array: ArrayRef,
    is_nan: impl Fn(T::Native) -> bool,
    nan: T::Native,
) -> ArrayRef {
    let floats = array.as_primitive::<T>();
    // Without an early exit, the search is vectorised.
    let values = floats.values().iter();
    match values.fold(false, |found, &value| found | is_nan(value)) {
        true => Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })),
        false => array,
    }
}

/// [`canonical`] as a function in a plan.
pub fn function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        let signature = Signature::any(1, Volatility::Immutable);
        Arc::new(CanonicalNan(signature).into())
    });
    Arc::clone(&FUNCTION)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CanonicalNan(Signature);

impl ScalarUDFImpl for CanonicalNan {
    fn name(&self) -> &str {
        "canonical_nan"
    }

    /// Like a cast, it leaves a column's name alone.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&args.arg_fields[0]))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Array(array) => canonical(Arc::clone(array))?.into(),
            ColumnarValue::Scalar(value) => {
                ScalarValue::try_from_array(&canonical(value.to_array()?)?, 0)?.into()
            }
        })
    }
}
