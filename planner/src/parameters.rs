//! The parameters of a prepared statement: `$1` or `?` by position, `$name` by name.

use std::collections::HashMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use crate::client_schema;

const MAX_PARAMETERS: usize = 65_535;

fn position(placeholder: &str) -> Option<usize> {
    placeholder[1..].parse::<usize>().ok()?.checked_sub(1)
}

/// One field for each parameter, with a type that JDBC can bind.
pub fn schema(plan: &LogicalPlan) -> Result<Schema> {
    let types = plan.get_parameter_types()?;
    let numbered = types.keys().filter_map(|name| position(name)).max();
    let numbered = numbered.map_or(0, |last| last + 1);
    if numbered > MAX_PARAMETERS {
        return plan_err!("a statement may have at most {MAX_PARAMETERS} parameters");
    }
    let named = types.keys().filter(|name| position(name).is_none());
    let names = (1..=numbered).map(|number| format!("${number}"));
    let fields = names.chain(named.sorted().cloned()).map(|name| {
        let data_type = match types.get(&name).cloned().flatten() {
            // JDBC writes milliseconds whatever the field says.
            Some(DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Millisecond, zone),
            None | Some(DataType::Null) => DataType::Utf8,
            Some(inferred) => inferred,
        };
        Field::new(name, data_type, true)
    });
    Ok(client_schema(&Schema::new(Vec::from_iter(fields))))
}

/// `plan` with the one row of `values` as literals. They keep their own types and are coerced like
/// any literal, because a cast to the inferred type could round them.
pub fn bind(plan: LogicalPlan, values: &[RecordBatch]) -> Result<LogicalPlan> {
    let expected = schema(&plan)?.fields;
    let given = values.first().map_or(0, RecordBatch::num_columns);
    if given != expected.len() {
        let expected = expected.len();
        return plan_err!("the statement has {expected} parameters, and {given} were bound");
    }
    if expected.is_empty() {
        return Ok(plan);
    }
    let filled = values.iter().filter(|batch| batch.num_rows() > 0);
    let Some(row) = filled.exactly_one().ok().filter(|it| it.num_rows() == 1) else {
        return plan_err!("a query takes exactly one row of parameters");
    };
    let mut literals = HashMap::new();
    for field in &expected {
        let name = field.name();
        let column = match position(name) {
            Some(position) => Some(row.column(position)),
            None => row.column_by_name(&name[1..]).or(row.column_by_name(name)),
        };
        let column = column.ok_or_else(|| plan_datafusion_err!("{name} was not bound"))?;
        literals.insert(
            name[1..].to_owned(),
            ScalarValue::try_from_array(column, 0)?,
        );
    }
    plan.with_param_values(literals)
}
