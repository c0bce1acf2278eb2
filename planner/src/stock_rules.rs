//! The rules that DataFusion's physical planner runs: only those that hold however the plan is
//! later divided.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::limited_distinct_aggregation::LimitedDistinctAggregation;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use volley_operators::{Plan, operators};

pub fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    vec![
        Arc::new(AnswerFromStatistics),
        Arc::new(LimitedDistinctAggregation::new()),
        Arc::new(FilterPushdown::new()),
        Arc::new(HideFromChecks),
    ]
}

/// Counts and extremes from file statistics, unless the query has an aggregate of floating point:
/// statistics leave out NaN.
#[derive(Debug)]
struct AnswerFromStatistics;

impl PhysicalOptimizerRule for AnswerFromStatistics {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let aggregates = operators(&plan)
            .into_iter()
            .filter_map(|it| it.downcast_ref());
        let mut calls = aggregates.flat_map(AggregateExec::aggr_expr);
        match calls.any(|call| call.field().data_type().is_floating()) {
            true => Ok(plan),
            false => AggregateStatistics::new().optimize(plan, options),
        }
    }

    fn name(&self) -> &str {
        "answer_from_statistics"
    }

    fn schema_check(&self) -> bool {
        AggregateStatistics::new().schema_check()
    }
}

/// DataFusion refuses a finished plan whose inputs are not yet partitioned and sorted as their
/// operators need. Placement does that later, so the last rule hides the plan inside a leaf.
#[derive(Debug)]
struct HideFromChecks;

impl PhysicalOptimizerRule for HideFromChecks {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(Arc::new(Hidden(plan)))
    }

    fn name(&self) -> &str {
        "hide_from_checks"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub struct Hidden(pub Plan);

impl DisplayAs for Hidden {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Hidden {
    fn name(&self) -> &str {
        "Hidden"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a plan must be placed before it runs")
    }
}
