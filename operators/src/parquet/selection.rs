//! The rows of one row group that have passed its conditions so far.

use std::ops::Range;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};

#[derive(Debug, Clone)]
pub struct Selection {
    total: usize,
    /// Ascending row numbers; `None` for all rows.
    picked: Option<ScalarBuffer<u32>>,
}

impl Selection {
    pub fn all(total: usize) -> Self {
        let picked = None;
        Self { total, picked }
    }

    /// The subset with these row numbers.
    pub fn narrowed(&self, rows: Vec<u32>) -> Self {
        Self {
            total: self.total,
            picked: (rows.len() < self.total).then(|| rows.into()),
        }
    }

    pub fn len(&self) -> usize {
        self.picked.as_ref().map_or(self.total, ScalarBuffer::len)
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn touches(&self, rows: Range<usize>) -> bool {
        self.picked.as_ref().is_none_or(|picked| {
            let first = picked.partition_point(|&row| (row as usize) < rows.start);
            picked
                .get(first)
                .is_some_and(|&row| (row as usize) < rows.end)
        })
    }

    /// `None` if every row is selected.
    pub fn mask(&self) -> Option<BooleanBuffer> {
        let picked = self.picked.as_ref()?;
        let mut mask = BooleanBufferBuilder::new(self.total);
        mask.append_n(self.total, false);
        picked
            .iter()
            .for_each(|&row| mask.set_bit(row as usize, true));
        Some(mask.finish())
    }

    /// Of a value for each row, those of the selected rows at `positions`.
    pub fn gather(&self, values: &ScalarBuffer<u32>, positions: Range<usize>) -> ScalarBuffer<u32> {
        match &self.picked {
            None => values.slice(positions.start, positions.len()),
            Some(picked) => {
                let values: &[u32] = values;
                Vec::from_iter(picked[positions].iter().map(|&row| values[row as usize])).into()
            }
        }
    }

    /// Adds to `kept` the selected rows, from position `start` on, whose bit is set.
    pub fn keep(&self, start: usize, passed: &BooleanBuffer, kept: &mut Vec<u32>) {
        kept.reserve(passed.count_set_bits());
        let positions = passed.set_indices().map(|position| start + position);
        match &self.picked {
            None => kept.extend(positions.map(|row| row as u32)),
            Some(picked) => kept.extend(positions.map(|position| picked[position])),
        }
    }

    /// The selected rows whose key passes.
    pub fn with_keys_in(&self, keys: &[u32], passes: &[bool]) -> Self {
        let mut kept = vec![0; self.len()];
        let mut count = 0;
        // Every row is written and only a passing one is kept, so there is no branch to mispredict.
        let mut offer = |row: u32, key: u32| {
            kept[count] = row;
            count += usize::from(passes[key as usize]);
        };
        match &self.picked {
            None => (0..).zip(keys).for_each(|(row, &key)| offer(row, key)),
            Some(picked) => picked
                .iter()
                .for_each(|&row| offer(row, keys[row as usize])),
        }
        kept.truncate(count);
        self.narrowed(kept)
    }
}
