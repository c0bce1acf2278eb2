//! An outer join is an inner one if a join above it matches on a column that it would pad with NULL.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use volley_operators::Plan;
use volley_operators::expression::as_column;

use super::{Join, LEFT, RIGHT};
use crate::lineage;

pub fn without_needless_padding(plan: Plan) -> Result<Plan> {
    let rewritten = plan.transform_down(|operator| {
        let Some(join) = Join::of(&operator) else {
            return Ok(Transformed::no(operator));
        };
        let mut inputs = [LEFT, RIGHT].map(|side| Arc::clone(join.input(side)));
        for side in [LEFT, RIGHT]
            .into_iter()
            .filter(|&it| join.ignores_unmatched(it))
        {
            for column in join.keys(side).iter().filter_map(as_column) {
                inputs[side] = without_padding_in(&inputs[side], column)?;
            }
        }
        replace_children_if_necessary(Arc::clone(&operator), inputs.into()).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

/// `plan`, of whose rows only those are wanted in which `column` is not NULL.
fn without_padding_in(plan: &Plan, column: usize) -> Result<Plan> {
    if let Some((join, hashed)) = Join::of(plan).zip(plan.downcast_ref::<HashJoinExec>())
        && let (JoinType::Left, JoinSide::Right) | (JoinType::Right, JoinSide::Left) =
            (join.join_type, join.outputs()[column].side)
    {
        return hashed.builder().with_type(JoinType::Inner).build_exec();
    }
    let mut inputs = Vec::from_iter(plan.children().into_iter().cloned());
    // A group would lose only some of its rows with a NULL key, and might then fail to compute.
    if !lineage::works_on_groups(plan) {
        for (input, column) in lineage::sources(plan, column) {
            inputs[input] = without_padding_in(&inputs[input], column)?;
        }
    }
    replace_children_if_necessary(Arc::clone(plan), inputs)
}
