//! A column chunk as its stored values and one key into them for each row.
//!
//! In this form a condition is tested once for each distinct value, and only the rows that pass
//! every condition are ever built into Arrow arrays. Chunks in other encodings than plain and
//! dictionary are left to the `parquet` crate's reader.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, PrimitiveArray, StringViewBuilder, make_array,
};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
};
use datafusion::error::Result;
use datafusion::parquet::basic::{Encoding, Type as Physical};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;

use super::hybrid::{self, SLACK, corrupt};
use super::selection::Selection;

pub struct Keyed {
    /// The dictionary, a place for NULL, and the values of plain pages; as the file stores them.
    pub values: ArrayRef,
    /// Meaningless for the rows of pages that held no selected row.
    pub keys: ScalarBuffer<u32>,
}

/// `None` if the chunk cannot be read in this form as `data_type`.
pub fn decode(
    chunk: &ColumnChunkMetaData,
    data_type: &DataType,
    pages: impl PageReader,
    selection: &Selection,
) -> Result<Option<Keyed>> {
    use DataType::*;
    let reader = Reader {
        pages,
        nullable: chunk.column_descr().max_def_level() > 0,
        selection,
    };
    let width = chunk.column_descr().type_length() as usize;
    match (chunk.column_type(), data_type) {
        (Physical::INT32, Int32 | Date32 | Decimal128(..)) => {
            reader.read(little_endian::<Int32Type, _>(i32::from_le_bytes))
        }
        (Physical::INT64, Int64 | Timestamp(..) | Decimal128(..)) => {
            reader.read(little_endian::<Int64Type, _>(i64::from_le_bytes))
        }
        (Physical::FLOAT, Float32) => {
            reader.read(little_endian::<Float32Type, _>(f32::from_le_bytes))
        }
        (Physical::DOUBLE, Float64) => {
            reader.read(little_endian::<Float64Type, _>(f64::from_le_bytes))
        }
        (Physical::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&width) => {
            reader.read(big_endian_decimals(width))
        }
        (Physical::BYTE_ARRAY, Utf8View) if dictionary_bytes(chunk).is_some() => {
            reader.read(Texts(StringViewBuilder::new()))
        }
        _ => Ok(None),
    }
}

/// The stored size of the chunk's dictionary, unless it is known to lack some of its values.
pub fn dictionary_bytes(chunk: &ColumnChunkMetaData) -> Option<i64> {
    let encodings = chunk.page_encoding_stats_mask();
    let overflowed = encodings.is_some_and(|used| used.is_set(Encoding::PLAIN));
    let start = chunk.dictionary_page_offset().filter(|_| !overflowed)?;
    Some(chunk.data_page_offset() - start)
}

/// Some of [`Keyed::values`] as the type that they stand for.
pub fn interpret(stored: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let decimals: PrimitiveArray<Decimal128Type> = match (stored.data_type(), data_type) {
        (from, to) if from == to => return Ok(stored),
        (DataType::Int32, DataType::Decimal128(..)) => {
            stored.as_primitive::<Int32Type>().unary(i128::from)
        }
        (DataType::Int64, DataType::Decimal128(..)) => {
            stored.as_primitive::<Int64Type>().unary(i128::from)
        }
        _ => {
            let relabelled = stored.to_data().into_builder().data_type(data_type.clone());
            return Ok(make_array(relabelled.build()?));
        }
    };
    Ok(Arc::new(decimals.with_data_type(data_type.clone())))
}

/// Collects plainly encoded values.
trait Values {
    /// Whether data pages may hold them too, and not only the dictionary.
    const IN_DATA_PAGES: bool;
    fn append(&mut self, bytes: Bytes, count: usize) -> Result<()>;
    fn append_place_for_null(&mut self);
    fn finish(self, nulls: Option<NullBuffer>) -> ArrayRef;
}

struct Numbers<T: ArrowPrimitiveType, F> {
    values: Vec<T::Native>,
    width: usize,
    extend: F,
}

fn little_endian<T: ArrowPrimitiveType, const WIDTH: usize>(
    number: impl Fn([u8; WIDTH]) -> T::Native,
) -> impl Values {
    Numbers::<T, _> {
        values: Vec::new(),
        width: WIDTH,
        extend: move |values: &mut Vec<T::Native>, bytes: &[u8]| {
            values.extend(bytes.as_chunks().0.iter().map(|&bytes| number(bytes)));
        },
    }
}

fn big_endian_decimals(width: usize) -> impl Values {
    let number = |bytes: &[u8]| {
        let sign = -i128::from(bytes[0] >> 7);
        bytes
            .iter()
            .fold(sign, |high, &byte| high << 8 | i128::from(byte))
    };
    Numbers::<Decimal128Type, _> {
        values: Vec::new(),
        width,
        extend: move |values: &mut Vec<i128>, bytes: &[u8]| {
            values.extend(bytes.chunks_exact(width).map(number));
        },
    }
}

impl<T: ArrowPrimitiveType, F: Fn(&mut Vec<T::Native>, &[u8])> Values for Numbers<T, F> {
    const IN_DATA_PAGES: bool = true;

    fn append(&mut self, bytes: Bytes, count: usize) -> Result<()> {
        let bytes = bytes.get(..count * self.width).ok_or_else(corrupt)?;
        self.values.reserve(count + 1);
        (self.extend)(&mut self.values, bytes);
        Ok(())
    }

    fn append_place_for_null(&mut self) {
        self.values.push(T::Native::default());
    }

    fn finish(self, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(self.values.into(), nulls))
    }
}

struct Texts(StringViewBuilder);

impl Values for Texts {
    /// The `parquet` crate checks their UTF-8 a page at a time, which is faster.
    const IN_DATA_PAGES: bool = false;

    fn append(&mut self, bytes: Bytes, count: usize) -> Result<()> {
        let block = self.0.append_block(bytes.clone().into());
        let mut offset = 0;
        for _ in 0..count {
            let length = bytes.get(offset..).and_then(<[u8]>::first_chunk);
            let length = u32::from_le_bytes(*length.ok_or_else(corrupt)?);
            self.0.try_append_view(block, offset as u32 + 4, length)?;
            offset += 4 + length as usize;
        }
        Ok(())
    }

    fn append_place_for_null(&mut self) {
        self.0.append_null();
    }

    fn finish(mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        let texts = self.0.finish();
        // Without the unused NULL, gathering from it builds no validity bits.
        Arc::new(texts.slice(0, texts.len() - usize::from(nulls.is_none())))
    }
}

/// The parts of a data page, in either version of the format.
struct DataPage {
    encoding: Encoding,
    /// One bit for each row, set if it is not NULL.
    levels: Option<Bytes>,
    values: Bytes,
}

impl DataPage {
    /// `None` if its levels are in an encoding that the format has retired.
    fn of(page: Page, nullable: bool) -> Result<Option<Self>> {
        let levels = match &page {
            _ if !nullable && matches!(page, Page::DataPage { .. }) => 0..0,
            Page::DataPage {
                buf,
                def_level_encoding: Encoding::RLE,
                ..
            } => 4..4 + u32::from_le_bytes(*buf.first_chunk().ok_or_else(corrupt)?) as usize,
            Page::DataPageV2 {
                def_levels_byte_len: length,
                rep_levels_byte_len: start,
                ..
            } => *start as usize..*start as usize + *length as usize,
            _ => return Ok(None),
        };
        let bytes = page.buffer();
        if levels.end > bytes.len() {
            return Err(corrupt());
        }
        Ok(Some(Self {
            encoding: page.encoding(),
            values: bytes.slice(levels.end..),
            levels: nullable.then(|| bytes.slice(levels)),
        }))
    }
}

struct Reader<'a, P> {
    pages: P,
    nullable: bool,
    selection: &'a Selection,
}

impl<P: PageReader> Reader<'_, P> {
    fn read<V: Values>(mut self, mut values: V) -> Result<Option<Keyed>> {
        let mut null_key = 0;
        if self
            .pages
            .peek_next_page()?
            .is_some_and(|page| page.is_dict)
        {
            let dictionary = self.pages.get_next_page()?.ok_or_else(corrupt)?;
            null_key = dictionary.num_values();
            values.append(dictionary.buffer().clone(), null_key as usize)?;
        }
        values.append_place_for_null();

        let total = self.selection.total();
        let mut keys = vec![0; total + SLACK];
        let (mut next_key, mut has_nulls) = (null_key + 1, false);
        let (mut null_rows, mut scratch) = (Vec::new(), Vec::new());
        let mut start = 0;
        while self.selection.touches(start..total) && start < total {
            let header = self.pages.peek_next_page()?.ok_or_else(corrupt)?;
            let rows = header.num_levels.filter(|rows| start + rows <= total);
            let rows = rows.ok_or_else(corrupt)?;
            let of_rows = &mut keys[start..];
            start += rows;
            if !self.selection.touches(start - rows..start) {
                self.pages.skip_next_page()?;
                continue;
            }
            let page = self.pages.get_next_page()?.ok_or_else(corrupt)?;
            let Some(page) = DataPage::of(page, self.nullable)? else {
                return Ok(None);
            };
            if let Some(levels) = &page.levels {
                hybrid::zeros(levels, rows, &mut null_rows)?;
            }
            let count = rows - null_rows.len();
            let keys = if count < rows {
                scratch.resize(scratch.len().max(count + SLACK), 0);
                &mut scratch[..]
            } else {
                &mut *of_rows
            };
            match page.encoding {
                _ if count == 0 => {}
                Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
                    let (&width, runs) = page.values.split_first().ok_or_else(corrupt)?;
                    hybrid::decode(runs, width, count, keys)?;
                    if keys[..count]
                        .iter()
                        .fold(false, |bad, &key| bad | (key >= null_key))
                    {
                        return Err(corrupt());
                    }
                }
                Encoding::PLAIN if V::IN_DATA_PAGES => {
                    values.append(page.values, count)?;
                    std::iter::zip(&mut keys[..count], next_key..).for_each(|(key, n)| *key = n);
                    next_key += count as u32;
                }
                _ => return Ok(None),
            }
            if count < rows {
                has_nulls = true;
                spread(&scratch, &null_rows, null_key, rows, of_rows);
            }
        }
        keys.truncate(total);
        let nulls = has_nulls.then(|| {
            let mut valid = BooleanBufferBuilder::new(next_key as usize);
            valid.append_n(next_key as usize, true);
            valid.set_bit(null_key as usize, false);
            NullBuffer::new(valid.finish())
        });
        Ok(Some(Keyed {
            values: values.finish(nulls),
            keys: keys.into(),
        }))
    }
}

/// Gives `null_rows` the key for NULL, and the other rows `keys` in turn. Both slices have slack.
fn spread(keys: &[u32], null_rows: &[u32], null_key: u32, rows: usize, of_rows: &mut [u32]) {
    let mut start = 0;
    for (nulls_before, end) in null_rows
        .iter()
        .map(|&row| row as usize)
        .chain([rows])
        .enumerate()
    {
        let length = (end - start).next_multiple_of(SLACK);
        let from = keys[start - nulls_before..][..length]
            .as_chunks::<SLACK>()
            .0;
        for (to, from) in of_rows[start..][..length]
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(from)
        {
            *to = *from;
        }
        of_rows[end] = null_key;
        start = end + 1;
    }
}
