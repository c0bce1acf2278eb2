//! A join in which a few keys hold much of an input. Their buckets are joined apart: those rows stay
//! where they were written, and the few that they can match are broadcast to them.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_plan::joins::PartitionMode;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;
use volley_operators::{ReadMode, ShuffleReadExec, Skew};

use super::layout::Layout;
use super::{Fragment, Spread};
use crate::cut::{Cutter, Stored};
use crate::joins::{Join, LEFT, RIGHT, Side, other};

/// A bucket is hot from this many times the median, if it is also large enough to matter.
const HOT_FACTOR: u64 = 4;
const MIN_HOT_BYTES: u64 = 4 << 20;

impl Cutter<'_> {
    /// The join of `inputs`, which are both in `layout`.
    pub(super) async fn join_by_buckets(
        &self,
        join: &Join<'_>,
        mut inputs: [Fragment; 2],
        layout: Layout,
    ) -> Result<Fragment> {
        for heavy in [LEFT, RIGHT]
            .into_iter()
            .filter(|&side| join.can_broadcast(other(side)))
        {
            let (light, stored) = (other(heavy), self.stored_as(&inputs[heavy]));
            let Some(stored) = stored.filter(|it| !self.hot_buckets(it).is_empty()) else {
                continue;
            };
            let matches = match self.stored_as(&inputs[light]) {
                Some(stored) => stored,
                None => {
                    self.store(inputs[light].clone(), layout.exchange(&join.keys(light)))
                        .await?
                }
            };
            inputs[light] = matches.read(ReadMode::Buckets);
            let hot = self.worth_a_broadcast(&stored, &matches);
            if !hot.is_empty() {
                return self.join_apart(join, inputs, heavy, hot);
            }
        }
        let spread = Spread::Keyed(layout.buckets);
        self.join_partitioned(join, inputs, spread)
    }

    fn hot_buckets(&self, stored: &Stored) -> Vec<usize> {
        let sizes = stored.bucket_bytes.iter();
        let median = sizes
            .clone()
            .sorted()
            .nth(sizes.len().saturating_sub(1) / 2);
        let least = median.map_or(0, |bytes| bytes * HOT_FACTOR);
        let least = least.max(MIN_HOT_BYTES.min(self.settings.task_bytes));
        sizes.positions(|&bytes| bytes > least).collect()
    }

    /// The hot buckets of `heavy` whose matches are fewer than they, while those fit in memory.
    fn worth_a_broadcast(&self, heavy: &Stored, matches: &Stored) -> Vec<u32> {
        let mut room = self.room_for_a_broadcast();
        let hot = self.hot_buckets(heavy).into_iter().filter(|&bucket| {
            let bytes = matches.bucket_bytes[bucket];
            let is_worth_it = bytes < heavy.bucket_bytes[bucket] && bytes <= room;
            room -= if is_worth_it { bytes } else { 0 };
            is_worth_it
        });
        hot.map(|bucket| bucket as u32).collect()
    }

    fn join_apart(
        &self,
        join: &Join<'_>,
        inputs: [Fragment; 2],
        heavy: Side,
        hot: Vec<u32>,
    ) -> Result<Fragment> {
        let read = |side: Side, takes_hot, mode| {
            let hot = hot.clone();
            let reader = inputs[side].plan.downcast_ref::<ShuffleReadExec>();
            let reader =
                reader.ok_or_else(|| internal_datafusion_err!("the input is not stored"))?;
            let reader = reader.with_skew(Skew { hot, takes_hot }, mode);
            Result::<_>::Ok(Fragment::of(Arc::new(reader), Spread::Any))
        };
        let cold = [
            read(LEFT, false, ReadMode::Buckets)?,
            read(RIGHT, false, ReadMode::Buckets)?,
        ];
        let cold = self.join_partitioned(join, cold, Spread::Any)?;
        let mut hot = [
            read(heavy, true, ReadMode::Tasks)?,
            read(other(heavy), true, ReadMode::All)?,
        ];
        hot.swap(LEFT, heavy);
        let hot = join.assemble(hot, other(heavy), PartitionMode::CollectLeft, Spread::Any)?;
        Ok(Fragment::of(
            UnionExec::try_new(vec![cold.plan, hot.plan])?,
            Spread::Any,
        ))
    }
}
