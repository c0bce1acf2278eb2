//! Samples of sort keys, and the range bounds drawn from them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array};
use datafusion::arrow::compute::{
    SortColumn, concat_batches, lexsort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{ScalarValue, SplitPoint};
use datafusion::error::Result;
use datafusion::physical_expr::{LexOrdering, RangePartitioning};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::pack::compact;

/// A partition keeps between half this many keys and all of them.
const MAX_KEYS: usize = 1024;

/// Picks about one row in `stride` at random, and doubles the stride whenever it has too many.
pub(crate) struct Sampler {
    ordering: LexOrdering,
    kept: Option<RecordBatch>,
    stride: usize,
    /// Rows to pass over before the next pick.
    skip: usize,
    random: SmallRng,
}

impl Sampler {
    pub fn new(ordering: LexOrdering) -> Self {
        Self {
            ordering,
            kept: None,
            stride: 1,
            skip: 0,
            random: SmallRng::seed_from_u64(0),
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut picks = Vec::new();
        while self.skip < batch.num_rows() {
            picks.push(self.skip as u32);
            // A fixed step could fall in with a period of the data.
            self.skip += self.random.random_range(1..2 * self.stride);
        }
        self.skip -= batch.num_rows();
        if picks.is_empty() {
            return Ok(());
        }
        let picked = take_record_batch(batch, &UInt32Array::from(picks))?;
        let keys = self.ordering.iter().map(|key| {
            let values = key.expr.evaluate(&picked)?.into_array(picked.num_rows())?;
            Ok(("key", values, true))
        });
        let keys = RecordBatch::try_from_iter_with_nullable(keys.collect::<Result<Vec<_>>>()?)?;
        let mut kept = concat_batches(&keys.schema(), self.kept.iter().chain([&keys]))?;
        while kept.num_rows() > MAX_KEYS {
            let one_of_each_pair = (0..kept.num_rows() as u32 / 2)
                .map(|pair| 2 * pair + self.random.random_range(0..2u32));
            kept = take_record_batch(&kept, &UInt32Array::from_iter_values(one_of_each_pair))?;
            self.stride *= 2;
        }
        self.kept = Some(compact(kept)?);
        Ok(())
    }

    /// The keys, and in a last column the number of rows that each stands for.
    pub fn finish(self) -> Result<Option<RecordBatch>> {
        let Some(kept) = self.kept else {
            return Ok(None);
        };
        let weights = UInt64Array::from_value(self.stride as u64, kept.num_rows());
        let keys = kept
            .columns()
            .iter()
            .map(|key| ("key", Arc::clone(key), true));
        let columns = keys.chain([("weight", Arc::new(weights) as ArrayRef, false)]);
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
    }
}

/// At most `buckets` ranges that hold about equal numbers of the sampled rows.
pub fn ranges(
    ordering: &LexOrdering,
    samples: &[RecordBatch],
    buckets: usize,
) -> Result<RangePartitioning> {
    let mut bounds: Vec<SplitPoint> = Vec::new();
    for bound in quantiles(ordering, samples, buckets)? {
        // A frequent key fills several quantiles. DataFusion's own check decides what is equal.
        let pair = bounds.last().into_iter().chain([&bound]).cloned().collect();
        if RangePartitioning::try_new(ordering.clone(), pair).is_ok() {
            bounds.push(bound);
        }
    }
    RangePartitioning::try_new(ordering.clone(), bounds)
}

fn quantiles(
    ordering: &LexOrdering,
    samples: &[RecordBatch],
    buckets: usize,
) -> Result<Vec<SplitPoint>> {
    let Some(first) = samples.first() else {
        return Ok(Vec::new());
    };
    let sample = concat_batches(&first.schema(), samples)?;
    let keys = &sample.columns()[..ordering.len()];
    let weights = sample.column(ordering.len()).as_primitive::<UInt64Type>();
    let sort_columns: Vec<_> = std::iter::zip(keys, ordering.iter())
        .map(|(values, key)| SortColumn {
            values: Arc::clone(values),
            options: Some(key.options),
        })
        .collect();
    let total: u64 = weights.values().iter().sum();
    let mut passed = 0;
    let mut quantiles = Vec::new();
    for &row in lexsort_to_indices(&sort_columns, None)?.values() {
        if passed * buckets as u64 >= total * (quantiles.len() as u64 + 1) {
            let values = keys
                .iter()
                .map(|key| Ok(ScalarValue::try_from_array(key, row as usize)?.compacted()));
            quantiles.push(SplitPoint::new(values.collect::<Result<_>>()?));
        }
        passed += weights.value(row as usize);
    }
    Ok(quantiles)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::Column;

    use super::*;

    /// The bounds for four buckets, each iterator being one partition's keys.
    fn bounds(partitions: Vec<Vec<i64>>) -> Vec<i64> {
        let key = PhysicalSortExpr::new_default(Arc::new(Column::new("k", 0)));
        let ordering = LexOrdering::from([key]);
        let samples = partitions.iter().filter_map(|keys| {
            let mut sampler = Sampler::new(ordering.clone());
            for keys in keys.chunks(8192) {
                let keys = Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef;
                let batch = RecordBatch::try_from_iter([("k", keys)]).unwrap();
                sampler.push(&batch).unwrap();
            }
            sampler.finish().unwrap()
        });
        let ranges = ranges(&ordering, &samples.collect::<Vec<_>>(), 4).unwrap();
        let bounds = ranges.split_points().iter();
        bounds
            .map(|bound| bound.values()[0].clone().try_into().unwrap())
            .collect()
    }

    #[test]
    fn a_small_partition_weighs_less_than_a_large_one() {
        let bounds = bounds(vec![(0..1000).collect(), (1000..400_000).collect(), vec![]]);
        assert_eq!(bounds.len(), 3);
        for (bound, ideal) in std::iter::zip(bounds, [100_000, 200_000, 300_000]) {
            assert!((bound - ideal).abs() < 20_000, "{bound} for {ideal}");
        }
    }

    #[test]
    fn periodic_keys_are_sampled_across_their_period() {
        let bounds = bounds(vec![(0..400_000).map(|row| row % 256).collect()]);
        assert_eq!(bounds.len(), 3);
        assert!((bounds[1] - 128).abs() < 24, "{bounds:?}");
    }

    #[test]
    fn equal_keys_give_one_bound_and_no_keys_none() {
        assert_eq!(bounds(vec![vec![7; 50_000]]), [7]);
        assert_eq!(bounds(vec![vec![]]), [0; 0]);
    }
}
