//! Puts a table's rows in a seeded random order across all its files.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{BooleanArray, RecordBatchIterator};
use arrow::compute::{BatchCoalescer, interleave_record_batch};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::dataset::{BATCH_ROWS, Rows, Source};

pub fn shuffled(ordered: Source) -> Source {
    let source = ordered.clone();
    Source {
        rows: Arc::new(move |part| shuffled_file(&ordered, part)),
        ..source
    }
}

/// Every file replays the same deal of all rows and keeps its own hand. That generates the table
/// once for each file, but holds only one file in memory.
fn shuffled_file(ordered: &Source, part: i32) -> Result<Rows> {
    // With one seed, tables that share a key would come out in related orders.
    let name = ordered.name.bytes();
    let seed = name.fold(0_u64, |seed, byte| seed.rotate_left(8) ^ u64::from(byte));
    let mut deal = Xoshiro256PlusPlus::seed_from_u64(seed);
    let parts = 1..=ordered.file_count;
    let schema = (ordered.rows)(part)?.schema();
    let mut hand = BatchCoalescer::new(schema.clone(), BATCH_ROWS);
    for ordered_part in parts.clone() {
        for batch in (ordered.rows)(ordered_part)? {
            let batch = batch?;
            let kept = (0..batch.num_rows()).map(|_| deal.random_range(parts.clone()) == part);
            hand.push_batch_with_filter(batch, &BooleanArray::from(kept.collect::<Vec<_>>()))?;
        }
    }
    hand.finish_buffered_batch()?;
    let batches: Vec<_> = std::iter::from_fn(|| hand.next_completed_batch()).collect();

    let mut order = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        order.extend((0..batch.num_rows()).map(|row| (index, row)));
    }
    order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed ^ part as u64));
    let shuffled = (0..order.len()).step_by(BATCH_ROWS).map(move |start| {
        let rows = &order[start..order.len().min(start + BATCH_ROWS)];
        interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows)
    });
    Ok(Box::new(RecordBatchIterator::new(shuffled, schema)))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch};
    use arrow::datatypes::Int32Type;

    use super::*;

    const FILE_ROWS: i32 = 10_000;

    fn counting(part: i32) -> Result<Rows> {
        let numbers = (part - 1) * FILE_ROWS..part * FILE_ROWS;
        let column: ArrayRef = Arc::new(Int32Array::from_iter_values(numbers));
        let batch = RecordBatch::try_from_iter([("n", column)])?;
        let schema = batch.schema();
        Ok(Box::new(RecordBatchIterator::new([Ok(batch)], schema)))
    }

    #[test]
    fn every_row_appears_once_and_every_file_spans_the_table() {
        let source = shuffled(Source {
            name: "t",
            file_count: 3,
            row_group_rows: 1,
            rows: Arc::new(counting),
        });
        let file = |part| -> Vec<i32> {
            let batches = (source.rows)(part).unwrap().map(Result::unwrap);
            batches
                .flat_map(|batch| batch["n"].as_primitive::<Int32Type>().values().to_vec())
                .collect()
        };
        let files = [1, 2, 3].map(file);
        assert_eq!(files[1], file(2));
        for rows in &files {
            for origin in 0..3 {
                assert!(rows[..100].iter().any(|n| n / FILE_ROWS == origin));
            }
        }
        let mut all = files.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3 * FILE_ROWS));
    }
}
