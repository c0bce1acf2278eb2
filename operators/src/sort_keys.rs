//! Sort keys as bytes that compare in the keys' order.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::float_semantics::normalize_floats;
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;

pub struct SortKeys {
    order: LexOrdering,
    converter: RowConverter,
}

impl SortKeys {
    pub fn new(order: &LexOrdering, schema: &Schema) -> Result<Self> {
        let fields = order.iter().map(|key| {
            let data_type = key.expr.data_type(schema)?;
            Ok(SortField::new_with_options(data_type, key.options))
        });
        Ok(Self {
            converter: RowConverter::new(fields.collect::<Result<_>>()?)?,
            order: order.clone(),
        })
    }

    pub fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns = self.order.iter().map(|key| {
            let values = key.expr.evaluate(batch)?.into_array(batch.num_rows())?;
            Ok(normalize_floats(&values))
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        Ok(self.converter.convert_columns(&columns)?)
    }
}
