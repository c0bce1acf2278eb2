//! Makes batches fit to keep and to send: full, bounded in bytes, and holding only their own data.

use std::sync::Arc;

use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, UInt32Array, make_array,
};
use datafusion::arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::arrow::datatypes::{ByteViewType, DataType, SchemaRef};
use datafusion::error::Result;

use crate::batch_of;

/// Well below the 16 MiB message limit of ADBC, which is sent these batches as they are.
const MAX_BATCH_BYTES: usize = 3 << 20;

/// Collects the rows of one bucket.
pub(crate) struct Packer(BatchCoalescer);

impl Packer {
    pub fn new(schema: SchemaRef, batch_rows: usize) -> Self {
        Self(BatchCoalescer::new(schema, batch_rows))
    }

    /// Adds rows and returns the batches that they complete.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.0.push_batch(batch)?;
        self.completed()
    }

    /// As [`Self::push`], of only these rows.
    pub fn push_rows(&mut self, batch: &RecordBatch, rows: &[u32]) -> Result<Vec<RecordBatch>> {
        if rows.len() == batch.num_rows() {
            return self.push(batch.clone());
        }
        let rows = UInt32Array::from(rows.to_vec());
        self.0.push_batch_with_indices(batch.clone(), &rows)?;
        self.completed()
    }

    pub fn finish(mut self) -> Result<Vec<RecordBatch>> {
        self.0.finish_buffered_batch()?;
        self.completed()
    }

    fn completed(&mut self) -> Result<Vec<RecordBatch>> {
        let mut packed = Vec::new();
        while let Some(batch) = self.0.next_completed_batch() {
            halve_until_bounded(compact(batch)?, &mut packed)?;
        }
        Ok(packed)
    }
}

fn halve_until_bounded(batch: RecordBatch, packed: &mut Vec<RecordBatch>) -> Result<()> {
    let rows = batch.num_rows() as u32;
    if rows == 1 || batch.get_array_memory_size() <= MAX_BATCH_BYTES {
        packed.push(batch);
        return Ok(());
    }
    for half in [0..rows / 2, rows / 2..rows] {
        // A copy, because a slice would keep the whole batch's buffers.
        let half = take_record_batch(&batch, &UInt32Array::from_iter_values(half))?;
        halve_until_bounded(compact(half)?, packed)?;
    }
    Ok(())
}

/// Drops what a batch refers to and does not use. IPC writes every buffer of a string view and
/// every value of a dictionary, so a few rows could otherwise cost a whole Parquet page.
pub(crate) fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let columns = columns
        .into_iter()
        .map(|column| {
            let mut column = compact_array(column)?;
            column.shrink_to_fit();
            Ok(column)
        })
        .collect::<Result<_>>()?;
    batch_of(&schema, columns, rows)
}

fn compact_array(array: ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Utf8View => Ok(compact_views(array.as_string_view()).unwrap_or(array)),
        DataType::BinaryView => Ok(compact_views(array.as_binary_view()).unwrap_or(array)),
        DataType::Dictionary(..) => {
            compact_children(garbage_collect_any_dictionary(array.as_any_dictionary())?)
        }
        nested if nested.is_nested() => compact_children(array),
        _ => Ok(array),
    }
}

fn compact_views<T: ByteViewType + ?Sized>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
    let held: usize = views.data_buffers().iter().map(|b| b.capacity()).sum();
    let worth_a_copy = held > 0 && held > views.total_buffer_bytes_used() * 5 / 4;
    worth_a_copy.then(|| Arc::new(views.gc()) as ArrayRef)
}

fn compact_children(array: ArrayRef) -> Result<ArrayRef> {
    let data = array.to_data();
    let children = data
        .child_data()
        .iter()
        .map(|child| Ok(compact_array(make_array(child.clone()))?.to_data()))
        .collect::<Result<_>>()?;
    Ok(make_array(
        data.into_builder().child_data(children).build()?,
    ))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{StringViewArray, StructArray};
    use datafusion::arrow::compute::concat_batches;

    use super::*;

    fn pack(batch: &RecordBatch) -> Vec<RecordBatch> {
        let mut packer = Packer::new(batch.schema(), 8192);
        let mut packed = packer.push(batch.clone()).unwrap();
        packed.extend(packer.finish().unwrap());
        assert_eq!(&concat_batches(&batch.schema(), &packed).unwrap(), batch);
        packed
    }

    fn texts(rows: usize, width: usize) -> ArrayRef {
        let texts = (0..rows).map(|row| format!("{row:0width$}"));
        Arc::new(StringViewArray::from_iter_values(texts))
    }

    #[test]
    fn a_few_rows_do_not_keep_their_neighbours_text() {
        let nested = StructArray::try_from(vec![("text", texts(5000, 100))]).unwrap();
        let columns = [("flat", texts(5000, 100)), ("nested", Arc::new(nested))];
        let few = RecordBatch::try_from_iter(columns).unwrap().slice(70, 10);
        let sent = crate::ipc::encode(&few.schema(), &pack(&few)).unwrap();
        assert!(sent.len() < 5000, "{} bytes for 2000 of text", sent.len());
    }

    #[test]
    fn wide_rows_are_cut_by_bytes() {
        let packed = pack(&RecordBatch::try_from_iter([("text", texts(1000, 20_000))]).unwrap());
        let largest = packed.iter().map(RecordBatch::get_array_memory_size).max();
        assert!(largest.unwrap() <= MAX_BATCH_BYTES);
    }
}
