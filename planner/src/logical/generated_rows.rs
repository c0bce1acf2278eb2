//! A projection inside the scan of a series, or of a recursion's work table, could not be encoded.

use std::sync::Arc;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan};

pub fn unproject(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match node {
        LogicalPlan::TableScan(mut scan) if loses_its_projection(&scan)? => {
            let columns = scan.projected_schema.columns().into_iter();
            let whole =
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema());
            (scan.projection, scan.projected_schema) = (None, Arc::new(whole?));
            let scan = Arc::new(LogicalPlan::TableScan(scan));
            let projection = Projection::try_new(columns.map(Expr::Column).collect(), scan)?;
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn loses_its_projection(scan: &TableScan) -> Result<bool> {
    let table = source_as_provider(&scan.source)?;
    let drops_all = scan.projected_schema.fields().is_empty();
    Ok(table.is::<CteWorkTable>() || table.is::<GenerateSeriesTable>() && drops_all)
}
