//! A streaming window keeps the text of every row until its partition ends, because joining batches
//! of views keeps all their buffers. So text that it does not read goes around it, and the rest is
//! counted.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::window::WindowExpr;
use itertools::Itertools;

use crate::pack::used_bytes;
use crate::window::running;
use crate::{Expr, batch_of, expression};

pub struct Text {
    /// Columns that the window does not read, each with its rows that have not come out yet.
    bypassed: Vec<(usize, VecDeque<ArrayRef>)>,
    read: Vec<usize>,
    keys: Vec<Expr>,
    /// The latest partition, and the bytes that it has kept.
    partition: (Vec<ScalarValue>, usize),
}

/// The columns that a window function reads, apart from its partition's keys.
pub fn columns_read(call: &dyn WindowExpr) -> BTreeSet<usize> {
    let all = call.all_expressions();
    let all = all
        .args
        .iter()
        .chain(&all.order_by_exprs)
        .chain(running::filter(call));
    all.flat_map(expression::columns).collect()
}

impl Text {
    pub fn new(calls: &[Arc<dyn WindowExpr>], schema: &Schema) -> Self {
        let keys = Vec::from_iter(calls.iter().flat_map(|call| call.partition_by()).cloned());
        let mut used =
            BTreeSet::from_iter(calls.iter().flat_map(|call| columns_read(call.as_ref())));
        used.extend(keys.iter().flat_map(expression::columns));
        let types = schema.fields().iter().map(|field| field.data_type());
        let views = types.positions(|it| matches!(it, DataType::Utf8View | DataType::BinaryView));
        let (read, unread): (_, Vec<_>) = views.partition(|column| used.contains(column));
        Self {
            bypassed: unread.into_iter().map(|it| (it, VecDeque::new())).collect(),
            read,
            keys,
            partition: (Vec::new(), 0),
        }
    }

    /// `batch` with blanks for the unread text, and about how much text the window then keeps.
    pub fn enter(&mut self, batch: RecordBatch) -> Result<(RecordBatch, usize)> {
        let rows = batch.num_rows();
        if rows > 0 && !self.read.is_empty() {
            let last = batch.slice(rows - 1, 1);
            let key =
                |key: &Expr| ScalarValue::try_from_array(&key.evaluate(&last)?.into_array(1)?, 0);
            let keys = self.keys.iter().map(key).try_collect()?;
            if self.partition.0 != keys {
                self.partition = (keys, 0);
            }
            let views = rows * self.read.len() * size_of::<u128>();
            self.partition.1 += used_bytes(&batch.project(&self.read)?)? - views;
        }
        let (schema, mut columns, _) = batch.into_parts();
        for (column, waiting) in &mut self.bypassed {
            let blanks = StringViewArray::from_iter_values(std::iter::repeat_n("", rows));
            let blanks = cast(&blanks, columns[*column].data_type())?;
            waiting.push_back(std::mem::replace(&mut columns[*column], blanks));
        }
        Ok((batch_of(&schema, columns, rows)?, self.partition.1))
    }

    /// Puts the text back into the next rows that the window gives.
    pub fn leave(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let (schema, mut columns, rows) = batch.into_parts();
        for (column, waiting) in self.bypassed.iter_mut().filter(|_| rows > 0) {
            let (mut pieces, mut wanted) = (Vec::new(), rows);
            while wanted > 0 {
                let next = waiting.pop_front();
                let next = next.ok_or_else(|| internal_datafusion_err!("a window added rows"))?;
                let taken = wanted.min(next.len());
                if taken < next.len() {
                    waiting.push_front(next.slice(taken, next.len() - taken));
                }
                pieces.push(next.slice(0, taken));
                wanted -= taken;
            }
            columns[*column] = concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?;
        }
        batch_of(&schema, columns, rows)
    }
}
