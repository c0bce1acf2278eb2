//! Parquet's mix of repeated and bit-packed runs, which holds dictionary keys and NULL markers.

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};

/// Bit-packed values come in groups of this many.
pub const GROUP: usize = 8;
/// The bytes of the widest group, and room to read its last value as a whole word.
const WINDOW: usize = 40;

pub fn corrupt() -> DataFusionError {
    exec_datafusion_err!("a Parquet page is corrupt")
}

/// Decodes `count` values of `width` bits. `out` needs room for a further [`GROUP`], which may be
/// overwritten.
pub fn decode(mut bytes: &[u8], width: u8, count: usize, out: &mut [u32]) -> Result<()> {
    let unpack = UNPACKERS.get(usize::from(width)).ok_or_else(corrupt)?;
    let mut done = 0;
    while done < count {
        let header = prost::encoding::decode_varint(&mut bytes).map_err(|_| corrupt())?;
        let (length, wanted) = ((header >> 1) as usize, count - done);
        if header & 1 == 1 {
            let values = length.saturating_mul(GROUP).min(wanted);
            // Some writers leave out the padding of the last group.
            if bytes.len() * 8 < values * usize::from(width) {
                return Err(corrupt());
            }
            let groups = values.div_ceil(GROUP);
            unpack(bytes, &mut out[done..][..groups * GROUP]);
            bytes = bytes.get(groups * usize::from(width)..).unwrap_or_default();
            done += values;
        } else {
            let value = bytes.split_off(..usize::from(width).div_ceil(8));
            let value = value.ok_or_else(corrupt)?.iter();
            let value = value.rfold(0, |high, &byte| high << 8 | u32::from(byte));
            out[done..][..length.min(wanted)].fill(value);
            done += length.min(wanted);
        }
    }
    Ok(())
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
        let mut out = vec![0; count + GROUP];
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
