//! What DataFusion's wire form would lose or refuse, and how it is sent all the same.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::core::file_row_index;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal, lit};
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};

use crate::{Expr, Plan, scan};

/// The parts of one operator that travel beside DataFusion's message for it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Remainder {
    /// Grouping sets are sent as a flag for each key, so sets without any key would vanish.
    #[prost(uint64, optional, tag = 1)]
    keyless_sets: Option<u64>,
    /// Most operators have only 32 bits for a limit.
    #[prost(message, optional, tag = 2)]
    limit: Option<Limit>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Limit {
    #[prost(uint64, tag = 1)]
    skip: u64,
    #[prost(uint64, optional, tag = 2)]
    fetch: Option<u64>,
}

impl Remainder {
    /// With an operator that DataFusion can send in the place of `plan`.
    pub fn split(plan: &Plan) -> Result<(Plan, Self)> {
        let sets = plan.downcast_ref().map(AggregateExec::group_expr);
        let sets = sets.filter(|sets| sets.has_grouping_set() && sets.expr().is_empty());
        let limit = Limit {
            skip: plan.downcast_ref().map_or(0, GlobalLimitExec::skip) as u64,
            fetch: plan.fetch().map(|rows| rows as u64),
        };
        let is_wide = limit.skip.max(limit.fetch.unwrap_or(0)) > u64::from(u32::MAX);
        let remainder = Self {
            keyless_sets: sets.map(|sets| sets.groups().len() as u64),
            limit: is_wide.then_some(limit),
        };
        let sendable = match is_wide {
            true => limited(plan, 0, Some(1))?,
            false => Arc::clone(plan),
        };
        Ok((sendable, remainder))
    }

    pub fn restore(self, plan: Plan) -> Result<Plan> {
        if let Some(Limit { skip, fetch }) = self.limit {
            return limited(&plan, skip as usize, fetch.map(|rows| rows as usize));
        }
        match self.keyless_sets.zip(plan.downcast_ref()) {
            Some((count, aggregate)) => with_keyless_sets(aggregate, count as usize),
            None => Ok(plan),
        }
    }
}

fn limited(plan: &Plan, skip: usize, fetch: Option<usize>) -> Result<Plan> {
    if let Some(input) = plan.downcast_ref().map(GlobalLimitExec::input) {
        return Ok(Arc::new(GlobalLimitExec::new(
            Arc::clone(input),
            skip,
            fetch,
        )));
    }
    if let Some((input, rows)) = plan.downcast_ref().map(LocalLimitExec::input).zip(fetch) {
        return Ok(Arc::new(LocalLimitExec::new(Arc::clone(input), rows)));
    }
    plan.with_fetch(fetch)
        .ok_or_else(|| internal_datafusion_err!("{} takes no other limit", plan.name()))
}

fn with_keyless_sets(aggregate: &AggregateExec, count: usize) -> Result<Plan> {
    Ok(Arc::new(AggregateExec::try_new(
        *aggregate.mode(),
        PhysicalGroupBy::new(Vec::new(), Vec::new(), vec![Vec::new(); count], true),
        aggregate.aggr_expr().to_vec(),
        aggregate.filter_expr().to_vec(),
        Arc::clone(aggregate.input()),
        aggregate.input_schema(),
    )?))
}

/// The hidden column that `file_row_index()` has become, if `plan` is a scan with one.
pub fn row_index_column(plan: &Plan) -> Option<Column> {
    let table = scan::file_scan(plan)?.file_source.table_schema();
    let name = table.virtual_columns().first()?.name();
    Column::new_with_schema(name, table.table_schema()).ok()
}

/// An expression to send for `expr`, if it would not arrive as it is.
pub fn stand_in(expr: &Expr, row_index: Option<&Column>) -> Result<Option<Expr>> {
    // The column is left out of the scan's schema, and the call makes the receiver add it again.
    if row_index.is_some_and(|column| expr.downcast_ref() == Some(column)) {
        let (function, no_columns) = (file_row_index(), Schema::empty());
        let call = ScalarFunctionExpr::try_new(function, Vec::new(), &no_columns, Arc::default());
        return Ok(Some(Arc::new(call?)));
    }
    match expr.downcast_ref().map(Literal::value) {
        // It would arrive in 32 bits.
        Some(value) if value.data_type() == DataType::Float16 => {
            let wider = lit(value.cast_to(&DataType::Float32)?);
            Ok(Some(Arc::new(CastExpr::new(
                wider,
                DataType::Float16,
                None,
            ))))
        }
        _ => Ok(None),
    }
}

/// The literal that `expr` is a [`stand_in`] for, or else `expr`. Some functions take only literals.
pub fn original(expr: Expr) -> Result<Expr> {
    let cast = expr.downcast_ref::<CastExpr>();
    let cast = cast.filter(|cast| *cast.cast_type() == DataType::Float16);
    match cast
        .and_then(|cast| cast.expr().downcast_ref())
        .map(Literal::value)
    {
        Some(wider @ ScalarValue::Float32(_)) => Ok(lit(wider.cast_to(&DataType::Float16)?)),
        _ => Ok(expr),
    }
}
