//! Floating-point statistics over a sliding frame.
//!
//! DataFusion subtracts each row that leaves the frame. The rounding error of a large value then
//! stays for the rest of the partition, and so does a NaN or an infinity. Here nothing is subtracted,
//! so a result depends only on the rows in its frame.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::as_float64_array;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

const PREFIX: &str = "sliding_";

/// A statistic of at least one row.
type Formula = fn(&Moments) -> Option<f64>;

/// By the name of DataFusion's aggregate, with which each agrees on when the result is NULL.
const FORMULAS: [(&str, Formula); 17] = [
    ("sum", |it| Some(it.sum_y)),
    ("avg", |it| Some(it.sum_y / it.count)),
    ("var", |it| it.of_sample(it.yy)),
    ("var_pop", |it| Some(it.of_population(it.yy))),
    ("stddev", |it| it.of_sample(it.yy).map(f64::sqrt)),
    ("stddev_pop", |it| Some(it.of_population(it.yy).sqrt())),
    ("covar_samp", |it| it.of_sample(it.xy)),
    ("covar_pop", |it| Some(it.xy / it.count)),
    ("corr", Moments::correlation),
    ("regr_slope", Moments::slope),
    ("regr_intercept", |it| {
        Some(it.mean_y - it.slope()? * it.mean_x)
    }),
    ("regr_r2", |it| {
        (it.yy != 0.0).then_some(it.slope()? * it.xy / it.yy)
    }),
    ("regr_avgx", |it| Some(it.mean_x)),
    ("regr_avgy", |it| Some(it.mean_y)),
    ("regr_sxx", |it| Some(it.xx)),
    ("regr_syy", |it| Some(it.yy)),
    ("regr_sxy", |it| Some(it.xy)),
];

pub(super) fn functions() -> impl Iterator<Item = Arc<AggregateUDF>> {
    static FUNCTIONS: LazyLock<[Arc<AggregateUDF>; FORMULAS.len()]> = LazyLock::new(|| {
        std::array::from_fn(|formula| {
            Arc::new(AggregateUDF::from(Statistic {
                name: format!("{PREFIX}{}", FORMULAS[formula].0),
                signature: Signature::variadic_any(Volatility::Immutable),
                formula,
            }))
        })
    });
    FUNCTIONS.iter().cloned()
}

/// What to call in the place of DataFusion's aggregate `name`, if its arguments are doubles.
pub fn replacement(name: &str) -> Option<Arc<AggregateUDF>> {
    functions().find(|function| function.name().strip_prefix(PREFIX) == Some(name))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Statistic {
    name: String,
    signature: Signature,
    /// An index into [`FORMULAS`].
    formula: usize,
}

impl AggregateUDFImpl for Statistic {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame {
            formula: FORMULAS[self.formula].1,
            older: Vec::new(),
            newer: Vec::new(),
            all_newer: Moments::default(),
        }))
    }
}

/// Of rows `(y, x)`. `xx`, `yy` and `xy` are sums of products of distances from the means.
#[derive(Debug, Default, Clone, Copy)]
struct Moments {
    count: f64,
    sum_y: f64,
    mean_y: f64,
    mean_x: f64,
    yy: f64,
    xx: f64,
    xy: f64,
}

impl Moments {
    fn of((y, x): (f64, f64)) -> Self {
        let spread = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        Self {
            count: 1.0,
            sum_y: y,
            mean_y: y,
            mean_x: x,
            yy: spread(y),
            xx: spread(x),
            xy: spread(y) + spread(x),
        }
    }

    fn merged(self, other: Self) -> Self {
        if self.count == 0.0 {
            return other;
        }
        if other.count == 0.0 {
            return self;
        }
        let count = self.count + other.count;
        let share = other.count / count;
        let weight = self.count * share;
        let (dy, dx) = (other.mean_y - self.mean_y, other.mean_x - self.mean_x);
        Self {
            count,
            sum_y: self.sum_y + other.sum_y,
            mean_y: self.mean_y + dy * share,
            mean_x: self.mean_x + dx * share,
            yy: self.yy + other.yy + dy * dy * weight,
            xx: self.xx + other.xx + dx * dx * weight,
            xy: self.xy + other.xy + dx * dy * weight,
        }
    }

    fn of_sample(&self, products: f64) -> Option<f64> {
        (self.count > 1.0).then(|| products / (self.count - 1.0))
    }

    fn of_population(&self, squares: f64) -> f64 {
        match self.count > 1.0 {
            true => squares / self.count,
            false => 0.0,
        }
    }

    fn slope(&self) -> Option<f64> {
        (self.count > 1.0 && self.xx != 0.0).then(|| self.xy / self.xx)
    }

    fn correlation(&self) -> Option<f64> {
        match (self.mean_y.is_nan(), self.mean_x.is_nan()) {
            (true, true) => Some(f64::NAN),
            (false, false) if self.count > 1.0 && self.yy != 0.0 && self.xx != 0.0 => {
                Some((self.xy / self.yy.sqrt() / self.xx.sqrt()).clamp(-1.0, 1.0))
            }
            _ => None,
        }
    }
}

/// A queue made of two stacks, so that each row costs a constant number of merges.
#[derive(Debug)]
struct Frame {
    formula: Formula,
    /// For each of the older rows, oldest last, the moments of it and all those listed before it.
    older: Vec<Moments>,
    newer: Vec<(f64, f64)>,
    all_newer: Moments,
}

impl Frame {
    fn oldest(&self) -> Moments {
        self.older.last().copied().unwrap_or_default()
    }
}

/// The rows without a NULL. The only argument of a function serves as both `y` and `x`.
fn rows(arguments: &[ArrayRef]) -> Result<impl Iterator<Item = (f64, f64)>> {
    let y = as_float64_array(&arguments[0])?;
    let x = as_float64_array(&arguments[arguments.len() - 1])?;
    let complete = (0..y.len()).filter(|&row| y.is_valid(row) && x.is_valid(row));
    Ok(complete.map(|row| (y.value(row), x.value(row))))
}

impl Accumulator for Frame {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for row in rows(arguments)? {
            self.newer.push(row);
            self.all_newer = self.all_newer.merged(Moments::of(row));
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in rows(arguments)? {
            if self.older.is_empty() {
                while let Some(row) = self.newer.pop() {
                    self.older.push(Moments::of(row).merged(self.oldest()));
                }
                self.all_newer = Moments::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = Some(self.oldest().merged(self.all_newer)).filter(|all| all.count > 0.0);
        Ok(all.as_ref().and_then(self.formula).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.older.capacity() * size_of::<Moments>()
            + self.newer.capacity() * size_of::<(f64, f64)>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame has no partial state")
    }
}
