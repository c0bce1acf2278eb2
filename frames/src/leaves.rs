//! What stands in a plan for something that travels beside it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, plan_err};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;

/// A query that only the cluster can run.
#[derive(Debug)]
pub struct RemoteQuery {
    pub sql: String,
    pub schema: SchemaRef,
}

#[async_trait]
impl TableProvider for RemoteQuery {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("a local DataFrame uses one of the cluster; pass it to Client::adopt")
    }
}

/// The lower part of a plan. Unlike a table, it keeps the qualifiers of its columns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Part(pub Arc<LogicalPlan>);

impl Part {
    pub fn node(plan: Arc<LogicalPlan>) -> Extension {
        let node = Arc::new(Self(plan));
        Extension { node }
    }

    pub fn of(step: &LogicalPlan) -> Option<&Self> {
        match step {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

impl UserDefinedLogicalNodeCore for Part {
    fn name(&self) -> &str {
        "Part"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
