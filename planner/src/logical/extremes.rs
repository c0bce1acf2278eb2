//! DataFusion cannot compare two values that have a list within a list or a struct. Its `min` and
//! `max` then keep the first value, so they are refused.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

pub fn check_comparable(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let checked = expr.apply(|part| {
        let (name, arguments) = match part {
            Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        if let ("min" | "max", [argument]) = (name, arguments.as_slice())
            && let Ok(data_type) = argument.get_type(schema)
            && !is_comparable(&data_type, true)
        {
            return not_impl_err!("{name} of {data_type}; use ORDER BY with LIMIT or row_number()");
        }
        Ok(TreeNodeRecursion::Continue)
    });
    checked.map(drop)
}

fn is_comparable(data_type: &DataType, is_outermost: bool) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|it| is_comparable(it.data_type(), false)),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            is_outermost && !item.data_type().is_nested()
        }
        other => is_outermost || !other.is_nested(),
    }
}
