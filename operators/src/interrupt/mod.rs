//! Lets a cancel reach operators that may compute for minutes on one batch of input.
//!
//! Dropping a task stops it only when it next yields. So joins are made to yield between the
//! batches that they give, and a loop that gives none tests a token as it evaluates.

mod window;
mod yielding;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use tokio_util::sync::CancellationToken;

pub use self::yielding::YieldingExec;
use crate::{Expr, Plan};

/// The only operators that this adds are [`YieldingExec`].
pub fn interruptible(plan: Plan, token: &CancellationToken) -> Result<Plan> {
    let guarded = |filter: Option<&JoinFilter>| {
        let filter = filter?;
        let test = Arc::new(Guarded(Arc::clone(filter.expression()), token.clone()));
        Some(JoinFilter::new(
            test,
            filter.column_indices().to_vec(),
            Arc::clone(filter.schema()),
        ))
    };
    let plan = plan.transform_up(|operator| {
        Ok(Transformed::yes(
            if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
                join.builder()
                    .with_filter(guarded(join.filter()))
                    .build_exec()?
            } else if let Some(join) = operator.downcast_ref::<NestedLoopJoinExec>() {
                let builder =
                    NestedLoopJoinExecBuilder::from(join).with_filter(guarded(join.filter()));
                Arc::new(YieldingExec(Arc::new(builder.build()?)))
            } else if operator.is::<CrossJoinExec>() || operator.is::<SortMergeJoinExec>() {
                Arc::new(YieldingExec(operator))
            } else {
                return window::interruptible(operator, token);
            },
        ))
    })?;
    Ok(plan.data)
}

#[derive(Debug, thiserror::Error)]
#[error("the task was cancelled")]
pub struct Interrupted;

fn check(token: &CancellationToken) -> Result<()> {
    match token.is_cancelled() {
        true => Err(DataFusionError::External(Box::new(Interrupted))),
        false => Ok(()),
    }
}

#[derive(Debug)]
struct Guarded(Expr, CancellationToken);

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl Eq for Guarded {}

impl Hash for Guarded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl PhysicalExpr for Guarded {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        check(&self.1)?;
        self.0.evaluate(batch)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self(Arc::clone(&children[0]), self.1.clone())))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
