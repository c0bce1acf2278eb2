//! Sort keys as bytes that compare in the keys' order, and sorting by them.

use datafusion::arrow::array::{Array, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::SplitPoint;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;

/// Keys are looked at this many bytes at a time, as one number.
const WINDOW: usize = 16;
/// Fewer rows are compared directly.
const MIN_PACKED_ROWS: usize = 24;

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

    /// No key is the beginning of another.
    pub fn of(&self, batch: &RecordBatch) -> Result<BinaryArray> {
        let columns = self.order.iter().map(|key| {
            let values = key.expr.evaluate(batch)?.into_array(batch.num_rows())?;
            Ok(normalize_floats(&values))
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        Ok(self
            .converter
            .convert_columns(&columns)?
            .try_into_binary()?)
    }

    pub fn of_point(&self, point: &SplitPoint) -> Result<Vec<u8>> {
        let columns = point
            .values()
            .iter()
            .map(|it| Ok(normalize_floats(&it.to_array()?)));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        Ok(self
            .converter
            .convert_columns(&columns)?
            .row(0)
            .data()
            .to_vec())
    }
}

/// The bytes of `key` from `start` on, as a number that compares as they do.
#[inline]
pub fn window(keys: &BinaryArray, row: usize, start: usize) -> u128 {
    let offsets = keys.value_offsets();
    let (start, end) = (offsets[row] as usize + start, offsets[row + 1] as usize);
    let rest = keys.value_data().get(start..).unwrap_or_default();
    let own_bits = !(u128::MAX.unbounded_shr(8 * end.saturating_sub(start).min(WINDOW) as u32));
    rest.first_chunk()
        .map_or_else(|| padded(rest), |bytes| u128::from_be_bytes(*bytes))
        & own_bits
}

pub fn padded(key: &[u8]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|at| *key.get(at).unwrap_or(&0)))
}

/// The row numbers in the order of their keys.
///
/// Most bits of real keys are the same in all rows. The first of those that differ are packed into
/// one word with the row's number, and words sort several times faster than byte strings. Rows whose
/// words tie are then sorted by their next bits.
pub fn sorted_rows(keys: &BinaryArray) -> Vec<u32> {
    let row_bits = u64::BITS - (keys.len() as u64).leading_zeros();
    let row = |word: u64| (word & ((1 << row_bits) - 1)) as usize;
    let mut words = Vec::from_iter(0..keys.len() as u64);
    // Stretches of rows whose keys are equal up to some byte.
    let mut ties = vec![(0..keys.len(), 0)];
    while let Some((stretch, start)) = ties.pop() {
        let (offset, words) = (stretch.start, &mut words[stretch]);
        if words.len() < MIN_PACKED_ROWS {
            words.sort_unstable_by_key(|&word| keys.value(row(word)));
            continue;
        }
        let first = window(keys, row(words[0]), start);
        let differing = words.iter().map(|&it| window(keys, row(it), start) ^ first);
        let (fields, bytes) = fields(differing.fold(0, |all, bits| all | bits), 64 - row_bits);
        if !fields.is_empty() {
            for word in words.iter_mut() {
                let window = window(keys, row(*word), start);
                let packed = fields.iter().fold(0, |packed, &(shift, width)| {
                    packed << width | (window >> shift) as u64 & ((1 << width) - 1)
                });
                *word = packed << row_bits | row(*word) as u64;
            }
            words.sort_unstable();
        }
        let mut next = offset;
        for tied in words.chunk_by(|one, other| fields.is_empty() || (one ^ other) >> row_bits == 0)
        {
            if tied.len() > 1 && keys.value(row(tied[0])).len() > start + bytes {
                ties.push((next..next + tied.len(), start + bytes));
            }
            next += tied.len();
        }
    }
    words.into_iter().map(|word| row(word) as u32).collect()
}

/// The shift and width of each stretch of bits to pack, and how many bytes of the window they settle.
fn fields(differing: u128, mut room: u32) -> (Vec<(u32, u32)>, usize) {
    let mut fields: Vec<(u32, u32)> = Vec::new();
    for (index, byte) in differing.to_be_bytes().into_iter().enumerate() {
        let (shift, width) = (8 * (WINDOW - 1 - index) as u32, 8 - byte.leading_zeros());
        let Some(left) = room.checked_sub(width) else {
            return (fields, index);
        };
        room = left;
        match fields.last_mut() {
            Some(last) if last.0 == shift + width => *last = (shift, last.1 + width),
            _ => fields.extend((width > 0).then_some((shift, width))),
        }
    }
    (fields, WINDOW)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array, StringArray};
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::Column;
    use itertools::Itertools;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn packed_words_sort_as_the_keys_do() {
        for seed in 0..60 {
            let mut random = SmallRng::seed_from_u64(seed);
            let (rows, span) = (
                random.random_range(0..900),
                1i64 << random.random_range(0..63),
            );
            let mut some = |span: i64| {
                random
                    .random_bool(0.95)
                    .then(|| random.random_range(-span..span))
            };
            let text = |n: i64| format!("{}{n}", "prefix ".repeat(n.rem_euclid(7) as usize));
            let mut columns: [ArrayRef; 3] = [
                Arc::new(StringArray::from_iter((0..rows).map(|_| some(4).map(text)))),
                Arc::new(Int64Array::from_iter((0..rows).map(|_| some(3)))),
                Arc::new(Int64Array::from_iter((0..rows).map(|_| some(span)))),
            ];
            columns.rotate_left(seed as usize % 3);
            let batch = RecordBatch::try_from_iter(columns.map(|it| ("key", it))).unwrap();
            let key = |index| PhysicalSortExpr::new_default(Arc::new(Column::new("key", index)));
            let order = LexOrdering::from([key(0).desc(), key(1), key(2)]);
            let keys = SortKeys::new(&order, &batch.schema())
                .unwrap()
                .of(&batch)
                .unwrap();
            let sorted = sorted_rows(&keys);
            assert!(sorted.iter().copied().sorted().eq(0..rows), "seed {seed}");
            assert!(
                sorted.is_sorted_by_key(|&row| keys.value(row as usize)),
                "seed {seed}"
            );
        }
    }
}
