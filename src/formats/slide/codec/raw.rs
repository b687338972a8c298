//! Native and run-length encoded frames (PS3.5 8.1.1 and annex G).

use super::{DecodeError, Decoded, Decoder, Label, Samples, Sign, Space};
use crate::slide::Rgb;

const RLE_HEADER_BYTES: usize = 64;

pub fn decode_native(frame: &[u8], tile: &Decoder) -> Decoded {
    let pixels = if tile.label == Label::YbrFull422 {
        let pairs = frame.as_chunks().0.iter();
        pairs.flat_map(|&[left, right, cb, cr]| [[left, cb, cr], [right, cb, cr]]).collect()
    } else if tile.planar {
        interleave(frame)
    } else {
        frame.as_chunks().0.to_vec()
    };
    let is_subsampled = tile.label == Label::YbrFull422;
    let sign = if is_subsampled { Sign::Coding(Space::YCbCr) } else { Sign::Silent };
    Ok(Samples::new(pixels, (tile.columns, tile.rows), tile.signs(sign)))
}

/// From three planes, one after the other.
pub fn interleave(planes: &[u8]) -> Vec<Rgb> {
    let (first, rest) = planes.split_at(planes.len() / 3);
    let (second, third) = rest.split_at(first.len());
    first.iter().zip(second).zip(third).map(|((&a, &b), &c)| [a, b, c]).collect()
}

pub fn decode_rle(frame: &[u8], tile: &Decoder) -> Decoded {
    let header = frame.first_chunk::<RLE_HEADER_BYTES>().ok_or(DecodeError::EndsEarly)?;
    let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
    let size = (tile.columns, tile.rows);
    tile.check(size, word(0), 8)?;
    let bounds = [word(1) as usize, word(2) as usize, word(3) as usize, frame.len()];
    let mut planes = Vec::with_capacity(3 * tile.pixel_count());
    for pair in bounds.windows(2) {
        let segment = frame.get(pair[0]..pair[1]).filter(|_| pair[0] >= RLE_HEADER_BYTES);
        unpack(segment.ok_or(DecodeError::EndsEarly)?, tile.pixel_count(), &mut planes)?;
    }
    Ok(Samples::new(interleave(&planes), size, tile.signs(Sign::Silent)))
}

/// Appends exactly `length` bytes.
fn unpack(mut segment: &[u8], length: usize, output: &mut Vec<u8>) -> Result<(), DecodeError> {
    let end = output.len() + length;
    while output.len() < end {
        segment = match segment {
            [128, rest @ ..] => rest,
            [count @ 129..=255, value, rest @ ..] => {
                output.resize(output.len() + 257 - usize::from(*count), *value);
                rest
            }
            [count @ 0..=127, rest @ ..] if rest.len() > usize::from(*count) => {
                let (literal, rest) = rest.split_at(usize::from(*count) + 1);
                output.extend_from_slice(literal);
                rest
            }
            _ => return Err(DecodeError::EndsEarly),
        };
    }
    // Padding may follow, and some writers pad the plane itself to an even length.
    if output.len() > end + 1 || segment.iter().skip(2).any(|&byte| byte != 0) {
        return Err(DecodeError::damaged("a segment holds more pixels than the header says"));
    }
    output.truncate(end);
    Ok(())
}
