//! The keys that one input of a join holds, in a form that a scan of the other can test quickly.

use std::ops::RangeInclusive;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::RandomState;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;

use crate::keys::{integers, is_integer};

/// A bitmap is exact and needs no hashing, so it may take this many bits for each key, and some.
const BITMAP_BITS_PER_KEY: u64 = 256;
const FREE_BITMAP_BITS: u64 = 1 << 23;
const MAX_BITMAP_BITS: u64 = 1 << 30;
/// About one false match in two hundred.
const BLOOM_BITS_PER_KEY: usize = 16;

/// Passes every key that it was built from, few others, and never NULL. Its answer depends on the
/// key alone, so it keeps or drops a group whole.
#[derive(Debug)]
pub struct KeyFilter {
    /// Of integer keys.
    extent: Option<RangeInclusive<i64>>,
    /// One bit for each number of the extent, or else a Bloom filter that has a key's bits in one word.
    words: Vec<u64>,
    is_bitmap: bool,
    memory: Option<MemoryReservation>,
}

impl KeyFilter {
    /// Floating point is left out, because its equal values differ in their bits.
    pub fn supports(data_type: &DataType) -> bool {
        use DataType::*;
        is_integer(data_type) || matches!(data_type, Utf8 | Utf8View | Decimal128(..))
    }

    pub fn build(data_type: &DataType, keys: &[ArrayRef]) -> Result<Self> {
        let count: usize = keys.iter().map(|keys| keys.len()).sum();
        let bloom = |extent| Self {
            extent,
            words: vec![0; (count * BLOOM_BITS_PER_KEY / 64).next_power_of_two()],
            is_bitmap: false,
            memory: None,
        };
        if !is_integer(data_type) {
            let mut filter = bloom(None);
            for keys in keys {
                hashes(keys)?
                    .into_iter()
                    .for_each(|hash| filter.insert(hash));
            }
            return Ok(filter);
        }
        let keys: Vec<_> = keys.iter().map(|keys| integers(keys)).try_collect()?;
        let least = keys.iter().filter_map(|keys| min(keys)).min();
        let most = keys.iter().filter_map(|keys| max(keys)).max();
        let (least, most) = least.zip(most).unwrap_or((0, 0));
        let (span, extent) = (most.abs_diff(least), Some(least..=most));
        let affordable = FREE_BITMAP_BITS + count as u64 * BITMAP_BITS_PER_KEY;
        let mut filter = match span < affordable.min(MAX_BITMAP_BITS) {
            true => Self {
                extent,
                words: vec![0; span as usize / 64 + 1],
                is_bitmap: true,
                memory: None,
            },
            false => bloom(extent),
        };
        for keys in &keys {
            keys.iter()
                .flatten()
                .for_each(|key| match filter.is_bitmap {
                    true => {
                        let bit = key.abs_diff(least);
                        filter.words[bit as usize / 64] |= 1 << (bit % 64);
                    }
                    false => filter.insert(mix(key)),
                });
        }
        Ok(filter)
    }

    /// The filter, with its size in `memory` for as long as it lives.
    pub fn counted_by(mut self, memory: MemoryReservation) -> Self {
        self.memory
            .insert(memory)
            .resize(size_of_val(self.words.as_slice()));
        self
    }

    fn place(&self, hash: u64) -> (usize, u64) {
        let bit = |shift: u32| 1 << (hash >> shift & 63);
        let word = (hash >> 24) as usize & (self.words.len() - 1);
        (word, bit(0) | bit(6) | bit(12) | bit(18))
    }

    fn insert(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.words[word] |= bits;
    }

    fn has_hash(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.words[word] & bits == bits
    }

    /// Whether it could pass some integer of `keys`.
    pub fn overlaps(&self, keys: &RangeInclusive<i64>) -> bool {
        let Some(extent) = &self.extent else {
            return true;
        };
        let (first, last) = (
            keys.start().max(extent.start()),
            keys.end().min(extent.end()),
        );
        let word = |key: &i64| key.abs_diff(*extent.start()) as usize / 64;
        first <= last
            && (!self.is_bitmap
                || self.words[word(first)..=word(last)]
                    .iter()
                    .any(|&it| it != 0))
    }

    pub fn test(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        let passed = match &self.extent {
            None => {
                let hashes = hashes(keys)?;
                BooleanBuffer::collect_bool(keys.len(), |row| self.has_hash(hashes[row]))
            }
            Some(extent) if self.is_bitmap => test_each(integers(keys)?.values(), |key| {
                let bit = key.wrapping_sub(*extent.start()) as u64;
                let word = self.words.get((bit / 64) as usize).copied().unwrap_or(0);
                word >> (bit % 64) & 1 == 1
            }),
            Some(extent) => test_each(integers(keys)?.values(), |key| {
                (*extent.start() <= key) & (key <= *extent.end()) & self.has_hash(mix(key))
            }),
        };
        Ok(match keys.nulls() {
            Some(valid) => &passed & valid.inner(),
            None => passed,
        })
    }
}

fn test_each(keys: &[i64], passes: impl Fn(i64) -> bool) -> BooleanBuffer {
    let words = keys.chunks(64).map(|keys| {
        let from_last = keys.iter().rev();
        from_last.fold(0u64, |word, &key| word << 1 | u64::from(passes(key)))
    });
    BooleanBuffer::new(Vec::from_iter(words).into(), 0, keys.len())
}

/// Multiplying by an odd constant and folding the halves spreads neighbouring keys over all bits.
fn mix(key: i64) -> u64 {
    let product = u128::from(key as u64) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

fn hashes(keys: &ArrayRef) -> Result<Vec<u64>> {
    crate::keys::hashes(std::slice::from_ref(keys), &RandomState::with_seed(0))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Int32Array, Int64Array, StringViewArray};

    use super::*;

    fn passed(filter: &KeyFilter, keys: impl Array + 'static) -> usize {
        let keys: ArrayRef = Arc::new(keys);
        filter.test(&keys).unwrap().count_set_bits()
    }

    fn built(keys: impl Array + 'static) -> KeyFilter {
        KeyFilter::build(&keys.data_type().clone(), &[Arc::new(keys)]).unwrap()
    }

    #[test]
    fn dense_integers_are_tested_exactly_whatever_their_width() {
        let filter = built(Int32Array::from(vec![Some(-70), None, Some(0), Some(900)]));
        assert_eq!(
            passed(&filter, Int64Array::from_iter_values(-2000..2000)),
            3
        );
        let extremes = Int64Array::from(vec![Some(i64::MIN), None, Some(i64::MAX)]);
        assert_eq!(passed(&filter, extremes), 0);
        assert!(filter.overlaps(&(900..=5000)) && !filter.overlaps(&(200..=700)));
        let empty = built(Int64Array::new_null(2));
        assert!(passed(&empty, Int64Array::from(vec![0])) == 0 && !empty.overlaps(&(-9..=9)));
    }

    #[test]
    fn sparse_integers_and_text_pass_few_strangers() {
        let sparse =
            |offset| Int64Array::from_iter_values((0..9000i64).map(|n| (n << 33) + offset));
        let text = |tag| StringViewArray::from_iter_values((0..9000).map(|n| format!("{tag}{n}")));
        let (of_sparse, of_text) = (built(sparse(0)), built(text("member ")));
        assert_eq!(passed(&of_sparse, sparse(0)), 9000);
        assert_eq!(passed(&of_text, text("member ")), 9000);
        assert!(passed(&of_sparse, sparse(1)) < 180);
        assert!(passed(&of_text, text("stranger ")) < 180);
    }
}
