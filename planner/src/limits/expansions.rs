//! DataFusion copies the plan of a view or CTE wherever it is named, so CTEs that each use the one
//! before twice would fill the memory before there was a plan to check.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::{EXPANSIONS, check_plan};

/// Checks each view or CTE of one statement before it is copied, and counts the terms copied.
#[derive(Debug, Default)]
pub struct Expansions(AtomicUsize);

impl RelationPlanner for Expansions {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table {
            name, args: None, ..
        } = &relation
        {
            let name = context.object_name_to_table_reference(name.clone())?;
            let terms = match context.get_cte(&name) {
                Some(cte) => check_plan(cte)?,
                None => {
                    let table = context.context_provider().get_table_source(name).ok();
                    let view = table.as_ref().and_then(|table| table.get_logical_plan());
                    view.map_or(Ok(0), |view| check_plan(&view))?
                }
            };
            EXPANSIONS.check(self.0.fetch_add(terms, Ordering::Relaxed) + terms)?;
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}
