//! Result types that every driver reads: JDBC knows no views, dictionaries or narrow decimals.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::projection::ProjectionExec;
use volley_operators::Plan;

pub fn client_schema(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(client_field).collect::<Vec<_>>())
}

/// `plan` with its columns cast to the types of [`client_schema`].
pub(crate) fn for_client(plan: Plan) -> Result<Plan> {
    let schema = plan.schema();
    let wanted = client_schema(&schema);
    if wanted.fields() == schema.fields() {
        return Ok(plan);
    }
    let columns = wanted.fields().iter().enumerate().map(|(index, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), index));
        if field.data_type() != schema.field(index).data_type() {
            column = Arc::new(CastExpr::new(column, field.data_type().clone(), None));
        }
        (column, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
}

fn client_field(field: &FieldRef) -> FieldRef {
    let data_type = client_type(field.data_type());
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn client_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8View => Utf8,
        BinaryView => Binary,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Dictionary(_, values) => client_type(values),
        RunEndEncoded(_, values) => client_type(values.data_type()),
        List(item) | ListView(item) => List(client_field(item)),
        LargeList(item) | LargeListView(item) => LargeList(client_field(item)),
        FixedSizeList(item, length) => FixedSizeList(client_field(item), *length),
        Map(entries, sorted) => Map(client_field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(client_field).collect()),
        other => other.clone(),
    }
}
