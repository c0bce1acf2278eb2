//! Generates `events` and `notes`. Ids count up from 0, and the rest is uniformly random.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Int32Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
};
use arrow::error::ArrowError;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::dataset::{BATCH_ROWS, ROW_GROUP_ROWS, Source};

const FILE_COUNT: i32 = 8;
const COLOURS: [&str; 4] = ["amber", "blue", "green", "red"];
const DIRECTIONS: [&str; 4] = ["east", "north", "south", "west"];
/// 2020 to 2024, in days since 1970.
const DAYS: Range<i32> = 18_262..20_089;
const WORDS_IN_A_NOTE: Range<usize> = 20..60;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub events: i64,
    pub notes: i64,
}

impl Sizes {
    pub fn at(scale: f64) -> Self {
        Self {
            events: (30e6 * scale).round() as i64,
            notes: (1e6 * scale).round() as i64,
        }
    }
}

type Generate = fn(Range<i64>, &mut Random) -> Result<RecordBatch, ArrowError>;

pub fn sources(sizes: Sizes) -> Vec<Source> {
    vec![
        source("events", sizes.events, events),
        source("notes", sizes.notes, notes),
    ]
}

fn source(name: &'static str, row_count: i64, generate: Generate) -> Source {
    Source {
        name,
        file_count: FILE_COUNT,
        row_group_rows: ROW_GROUP_ROWS,
        rows: Arc::new(move |part| {
            let end_of = |part| row_count * i64::from(part) / i64::from(FILE_COUNT);
            let (start, end) = (end_of(part - 1), end_of(part));
            let mut random = Random::seed_from_u64(end.cast_unsigned());
            let schema = generate(0..0, &mut random)?.schema();
            let batches = (start..end)
                .step_by(BATCH_ROWS)
                .map(move |id| generate(id..end.min(id + BATCH_ROWS as i64), &mut random));
            Ok(Box::new(RecordBatchIterator::new(batches, schema)))
        }),
    }
}

fn events(ids: Range<i64>, random: &mut Random) -> Result<RecordBatch, ArrowError> {
    let mut draw = |range: Range<i32>| -> Vec<i32> {
        let values = ids.clone().map(|_| random.random_range(range.clone()));
        values.collect()
    };
    let strings = |words: [&str; 4], picks: Vec<i32>| {
        StringArray::from_iter_values(picks.into_iter().map(|pick| words[pick as usize]))
    };
    let columns: [(_, ArrayRef); 6] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        ("a", Arc::new(strings(COLOURS, draw(0..4)))),
        ("b", Arc::new(Int32Array::from(draw(0..100)))),
        ("c", Arc::new(strings(DIRECTIONS, draw(0..4)))),
        ("d", Arc::new(Int32Array::from(draw(0..10_000)))),
        ("event_date", Arc::new(Date32Array::from(draw(DAYS)))),
    ];
    RecordBatch::try_from_iter(columns)
}

/// With so few words, bodies share long prefixes, and comparing them takes more than a few bytes.
fn notes(ids: Range<i64>, random: &mut Random) -> Result<RecordBatch, ArrowError> {
    let words = [COLOURS, DIRECTIONS].concat();
    let bodies = ids.clone().map(|_| {
        let length = random.random_range(WORDS_IN_A_NOTE);
        let body = (0..length).map(|_| words[random.random_range(0..words.len())]);
        body.collect::<Vec<_>>().join(" ")
    });
    let columns: [(_, ArrayRef); 2] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        ("body", Arc::new(StringArray::from_iter_values(bodies))),
    ];
    RecordBatch::try_from_iter(columns)
}
