//! Which expressions must not be moved below a join. They would meet the rows that it drops, and
//! `1 / n` or a cast of text may be valid only for those that it keeps.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr, Literal};
use volley_operators::Expr;
use volley_operators::expression::columns;

/// Functions that are usual in joins, and take any value of their first argument.
const TOTAL_FUNCTIONS: [&str; 8] = [
    "btrim",
    "concat",
    "date_part",
    "get_field",
    "lower",
    "nullif",
    "substr",
    "upper",
];

/// A number too large for a decimal does not count: hardly any join with arithmetic could then move.
pub fn is_hazard(expr: &Expr, input: &Schema) -> bool {
    if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        return unguarded_parts(case).any(|part| is_hazard(part, input));
    }
    let is_partial = if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let from = cast.expr().data_type(input);
        !from.is_ok_and(|from| always_fits(&from, cast.cast_type()))
    } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        !TOTAL_FUNCTIONS.contains(&call.name())
    } else {
        expr.downcast_ref().is_some_and(may_divide_by_zero)
    };
    is_partial || expr.children().iter().any(|part| is_hazard(part, input))
}

/// A result whose column is tested, as in `WHEN n > 0 THEN 1 / n`, relies on no join.
fn unguarded_parts(case: &CaseExpr) -> impl Iterator<Item = &Expr> {
    let branches = case.when_then_expr().iter();
    let tests = branches.clone().map(|(test, _)| test).chain(case.expr());
    let tested: BTreeSet<_> = tests.clone().flat_map(columns).collect();
    let results = branches.map(|(_, result)| result).chain(case.else_expr());
    tests.chain(results.filter(move |result| columns(result).is_disjoint(&tested)))
}

fn may_divide_by_zero(operation: &BinaryExpr) -> bool {
    let divisor = operation.right().downcast_ref().map(Literal::value);
    let is_not_zero = |value: &ScalarValue| {
        ScalarValue::new_zero(&value.data_type()).is_ok_and(|it| it != *value)
    };
    matches!(operation.op(), Operator::Divide | Operator::Modulo)
        && !divisor.is_some_and(is_not_zero)
}

fn always_fits(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Dictionary(_, values), _) => always_fits(values, to),
        (_, DataType::Dictionary(_, values)) => always_fits(from, values),
        _ if to.is_string() => from.is_string() || from.is_numeric(),
        _ if to.is_floating() || to.is_decimal() => from.is_numeric(),
        _ => CastExpr::check_bigger_cast(to, from),
    }
}
