//! Zero and negative zero are equal, but DataFusion's windows and top-n tell them apart. Adding zero
//! to a key makes them one value.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use super::keeping_names;

pub fn tie_in_orders(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &node {
        LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) => {
            node.inputs()[0].schema().clone()
        }
        _ => return Ok(Transformed::no(node)),
    };
    let tie = |key: &mut Expr| -> Result<bool> {
        let data_type = key.get_type(&schema)?;
        if data_type.is_floating() {
            *key = key.clone() + lit(ScalarValue::new_zero(&data_type)?);
        }
        Ok(data_type.is_floating())
    };
    let tie_all = |keys: &mut dyn Iterator<Item = &mut Expr>| {
        let mut tied = false;
        for key in keys {
            tied |= tie(key)?;
        }
        Result::<_>::Ok(tied)
    };
    // How the last key breaks a tie makes no difference, unless rows are told that they tie.
    let tie_all_but_last =
        |keys: &mut [Sort]| tie_all(&mut keys.iter_mut().rev().skip(1).map(|key| &mut key.expr));
    if let LogicalPlan::Sort(sort) = &mut node {
        let tied = tie_all_but_last(&mut sort.expr)?;
        return Ok(Transformed::new_transformed(node, tied));
    }
    keeping_names(node, |expr| {
        expr.transform_up(|mut part| {
            let tied = match &mut part {
                Expr::WindowFunction(call) => {
                    let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                    tie_all(&mut call.params.partition_by.iter_mut().chain(order))?
                }
                Expr::AggregateFunction(call) => tie_all_but_last(&mut call.params.order_by)?,
                _ => false,
            };
            Ok(Transformed::new_transformed(part, tied))
        })
    })
}
