//! The values of a prepared statement's parameters.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array,
    RecordBatch, StringArray, UInt32Array, UInt64Array,
};

use crate::{Error, Result};

/// Values for a [`Prepared`](crate::Prepared) statement. A `RecordBatch` converts into them, each
/// column a parameter, and so does `()` for none.
///
/// ```
/// # use volley_client::Parameters;
/// let by_position = Parameters::new().with(3).with("it's").with(None::<f64>);
/// let by_name = Parameters::new().named("town", "Aix");
/// ```
#[derive(Debug, Clone, Default)]
pub struct Parameters(Vec<(String, ArrayRef)>);

impl Parameters {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the value of the next `?`, or of `$1`, `$2` and so on.
    pub fn with(self, value: impl Value) -> Self {
        let position = format!("${}", self.0.len() + 1);
        self.named(&position, value)
    }

    /// Adds the value of `$name`.
    pub fn named(mut self, name: &str, value: impl Value) -> Self {
        self.0.push((name.to_owned(), value.into_array()));
        self
    }

    pub(crate) fn rows(self) -> Result<Option<RecordBatch>> {
        let rows = (!self.0.is_empty()).then(|| RecordBatch::try_from_iter(self.0));
        rows.transpose().map_err(Error::options)
    }
}

impl From<()> for Parameters {
    fn from((): ()) -> Self {
        Self::new()
    }
}

impl From<RecordBatch> for Parameters {
    fn from(rows: RecordBatch) -> Self {
        let names = rows
            .schema_ref()
            .fields()
            .iter()
            .map(|it| it.name().clone());
        Self(names.zip(rows.columns().to_vec()).collect())
    }
}

/// What a parameter can be. For any other type, such as a date, pass an array of one element.
pub trait Value {
    /// The value as a column.
    fn into_array(self) -> ArrayRef;
}

impl Value for ArrayRef {
    fn into_array(self) -> ArrayRef {
        self
    }
}

macro_rules! values {
    ($($plain:ty => $array:ty),*) => {$(
        impl Value for Option<$plain> {
            fn into_array(self) -> ArrayRef {
                Arc::new(<$array>::from(vec![self]))
            }
        }

        impl Value for $plain {
            fn into_array(self) -> ArrayRef {
                Some(self).into_array()
            }
        }
    )*};
}

values!(
    bool => BooleanArray, i32 => Int32Array, i64 => Int64Array, u32 => UInt32Array,
    u64 => UInt64Array, f32 => Float32Array, f64 => Float64Array, &str => StringArray,
    String => StringArray, &[u8] => BinaryArray
);
