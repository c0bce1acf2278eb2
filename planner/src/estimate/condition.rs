//! The rows that a condition leaves.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use volley_operators::Expr;
use volley_operators::expression::{as_column, columns};

use super::Estimate;

const PATTERN_SHARE: f64 = 0.1;
const NULL_SHARE: f64 = 0.05;
const INEQUALITY_SHARE: f64 = 0.4;
const UNKNOWN_SHARE: f64 = 0.25;

impl Estimate {
    pub fn filtered(self, condition: &Expr) -> Self {
        if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
            if *binary.op() == Operator::And {
                return self.filtered(binary.left()).filtered(binary.right());
            }
            if let Some(bounded) = self.bounded(binary) {
                return bounded;
            }
        }
        let share = self.share(condition);
        let used = Vec::from_iter(columns(condition));
        match used.as_slice() {
            [column] => self.with_share_of_values(*column, share),
            _ => self.clone().resized(self.rows * share),
        }
    }

    /// A condition on one column keeps or drops all rows of each of its values.
    fn with_share_of_values(self, column: usize, share: f64) -> Self {
        let (distinct, rows) = (self.columns[column].distinct * share, self.rows * share);
        let mut kept = self.resized(rows);
        kept.columns[column].distinct = distinct.max(1.0);
        kept
    }

    /// For a column compared with a number. Its extent shrinks, so that two bounds make a range.
    fn bounded(&self, comparison: &BinaryExpr) -> Option<Self> {
        let column = as_column(comparison.left())?;
        let bound = number(comparison.right().downcast_ref::<Literal>()?.value())?;
        let (least, most) = self.columns[column].extent?;
        let (low, high) = match comparison.op() {
            Operator::Lt => (least, most.min(bound - 1.0)),
            Operator::LtEq => (least, most.min(bound)),
            Operator::Gt => (least.max(bound + 1.0), most),
            Operator::GtEq => (least.max(bound), most),
            _ => return None,
        };
        let share = (high - low + 1.0).max(0.0) / (most - least + 1.0).max(1.0);
        let mut kept = self.clone().with_share_of_values(column, share);
        kept.columns[column].extent = Some((low, high));
        Some(kept)
    }

    fn share(&self, condition: &Expr) -> f64 {
        let share_of = |part| self.clone().filtered(part).rows / self.rows.max(f64::MIN_POSITIVE);
        let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
        let share = if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            let equal = || 1.0 / self.values(left).distinct.max(self.values(right).distinct);
            match binary.op() {
                Operator::Or => 1.0 - (1.0 - share_of(left)) * (1.0 - share_of(right)),
                Operator::Eq | Operator::IsNotDistinctFrom => equal(),
                Operator::NotEq | Operator::IsDistinctFrom => 1.0 - equal().min(0.5),
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => INEQUALITY_SHARE,
                _ => UNKNOWN_SHARE,
            }
        } else if let Some(list) = condition.downcast_ref::<InListExpr>() {
            let listed = list.len() as f64 / self.values(list.expr()).distinct;
            unless(list.negated(), listed.min(1.0 - PATTERN_SHARE))
        } else if let Some(like) = condition.downcast_ref::<LikeExpr>() {
            unless(like.negated(), PATTERN_SHARE)
        } else if let Some(not) = condition.downcast_ref::<NotExpr>() {
            1.0 - share_of(not.arg())
        } else if condition.is::<IsNullExpr>() || condition.is::<IsNotNullExpr>() {
            unless(condition.is::<IsNotNullExpr>(), NULL_SHARE)
        } else {
            UNKNOWN_SHARE
        };
        share.clamp(0.0, 1.0)
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    match *value {
        Int8(value) => value.map(f64::from),
        Int16(value) => value.map(f64::from),
        Int32(value) | Date32(value) => value.map(f64::from),
        Int64(value)
        | TimestampSecond(value, _)
        | TimestampMillisecond(value, _)
        | TimestampMicrosecond(value, _)
        | TimestampNanosecond(value, _) => value.map(|value| value as f64),
        Decimal128(value, ..) => value.map(|value| value as f64),
        _ => None,
    }
}
