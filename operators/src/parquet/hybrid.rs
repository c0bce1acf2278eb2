//! Parquet's mix of repeated and bit-packed runs, which holds dictionary keys and NULL markers.

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};

/// Room that an output needs past its values. Runs are written in whole blocks of this size, which
/// is quicker than a loop of unforeseeable length, and the next run overwrites the excess.
pub const SLACK: usize = 32;
/// Bit-packed values come in groups of this many.
const GROUP: usize = 8;
/// The bytes of the widest group, and room to read its last value as a whole word.
const WINDOW: usize = 40;

pub fn corrupt() -> DataFusionError {
    exec_datafusion_err!("a Parquet page is corrupt")
}

enum Run<'a> {
    Repeated(u32),
    /// The bytes from its start to the end of the page.
    Packed(&'a [u8]),
}

/// Calls `visit` with the start and length of each run in the first `count` values.
#[inline(always)]
fn for_each_run(
    mut bytes: &[u8],
    width: usize,
    count: usize,
    mut visit: impl FnMut(usize, usize, Run),
) -> Option<()> {
    let mut done = 0;
    while done < count {
        let header = match bytes.split_first()? {
            (&short @ ..0x80, rest) => {
                bytes = rest;
                usize::from(short)
            }
            _ => prost::encoding::decode_varint(&mut bytes).ok()? as usize,
        };
        let (length, run, used) = if header & 1 == 1 {
            let length = (header >> 1).saturating_mul(GROUP).min(count - done);
            // Some writers leave out the padding of the last group.
            let padded = (length.div_ceil(GROUP) * width).min(bytes.len());
            bytes.get(..(length * width).div_ceil(8))?;
            (length, Run::Packed(bytes), padded)
        } else {
            let value = bytes.get(..width.div_ceil(8))?.iter();
            let value = value.rfold(0, |high, &byte| high << 8 | u32::from(byte));
            (
                (header >> 1).min(count - done),
                Run::Repeated(value),
                width.div_ceil(8),
            )
        };
        visit(done, length, run);
        bytes = &bytes[used..];
        done += length;
    }
    Some(())
}

/// Decodes `count` values of `width` bits into `out`, which has [`SLACK`] after them.
pub fn decode(bytes: &[u8], width: u8, count: usize, out: &mut [u32]) -> Result<()> {
    let unpack = UNPACKERS.get(usize::from(width)).ok_or_else(corrupt)?;
    let decoded = for_each_run(bytes, width.into(), count, |start, length, run| match run {
        Run::Packed(bytes) => unpack(bytes, &mut out[start..][..length.next_multiple_of(GROUP)]),
        Run::Repeated(value) => {
            let blocks = out[start..][..length.next_multiple_of(SLACK)].as_chunks_mut();
            blocks.0.fill([value; SLACK]);
        }
    });
    decoded.ok_or_else(corrupt)
}

/// The positions of the zeros among `count` values of one bit.
pub fn zeros(bytes: &[u8], count: usize, positions: &mut Vec<u32>) -> Result<()> {
    positions.clear();
    let decoded = for_each_run(bytes, 1, count, |start, length, run| match run {
        Run::Repeated(0) => positions.extend(start as u32..(start + length) as u32),
        Run::Repeated(_) => {}
        Run::Packed(bytes) => {
            for offset in (0..length).step_by(64) {
                let rest = &bytes[offset / 8..];
                let word = rest.first_chunk().copied();
                let word =
                    word.unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
                let wanted = u64::MAX >> 64usize.saturating_sub(length - offset);
                let mut zeros = !u64::from_le_bytes(word) & wanted;
                while zeros != 0 {
                    positions.push((start + offset) as u32 + zeros.trailing_zeros());
                    zeros &= zeros - 1;
                }
            }
        }
    });
    decoded.ok_or_else(corrupt)
}

/// With the width a constant, the loop over a group becomes eight fixed shifts.
fn unpack<const WIDTH: usize>(bytes: &[u8], out: &mut [u32]) {
    let mut padded = [0; WINDOW];
    for (index, group) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let rest = &bytes[index * WIDTH..];
        let window = match rest.first_chunk::<WINDOW>() {
            Some(window) => window,
            None => {
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        for (position, value) in group.iter_mut().enumerate() {
            let bit = position * WIDTH;
            let word = u64::from_le_bytes(std::array::from_fn(|byte| window[bit / 8 + byte]));
            *value = (word >> (bit % 8) & ((1 << WIDTH) - 1)) as u32;
        }
    }
}

macro_rules! by_width {
    ($($width:literal)*) => { [$(unpack::<$width>),*] };
}

type Unpacker = fn(&[u8], &mut [u32]);

static UNPACKERS: [Unpacker; 33] = by_width!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8], width: u8, count: usize) -> Result<Vec<u32>> {
        let mut out = vec![0; count + SLACK];
        decode(bytes, width, count, &mut out).map(|()| out[..count].to_vec())
    }

    #[test]
    fn runs_of_both_kinds_follow_each_other() {
        // The packed group is the format specification's example.
        let bytes = [3, 0b1000_1000, 0b1100_0110, 0b1111_1010, 6, 5];
        assert_eq!(
            decoded(&bytes, 3, 10).unwrap(),
            [0, 1, 2, 3, 4, 5, 6, 7, 5, 5]
        );
        assert_eq!(decoded(&[4, 0x34, 0x12], 13, 2).unwrap(), [0x1234; 2]);
        assert_eq!(decoded(&[3], 0, 3).unwrap(), [0; 3]);
        assert_eq!(
            decoded(&[3, 255, 255, 255, 255], 32, 1).unwrap(),
            [u32::MAX]
        );
    }

    #[test]
    fn zeros_are_found_in_both_kinds_of_run() {
        let mut positions = Vec::new();
        zeros(
            &[6, 1, 4, 0, 5, 0b1111_1101, 0b0000_0110],
            16,
            &mut positions,
        )
        .unwrap();
        assert_eq!(positions, [3, 4, 6, 13]);
    }

    #[test]
    fn missing_bytes_are_an_error() {
        for (bytes, width) in [
            (&[][..], 3),
            (&[3, 1], 3),
            (&[20], 3),
            (&[2, 1], 3),
            (&[20], 33),
        ] {
            assert!(decoded(bytes, width, 8).is_err(), "{bytes:?}");
        }
    }
}
