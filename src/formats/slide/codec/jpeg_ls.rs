//! JPEG-LS frames.

use super::jpeg_markers::Markers;
use super::raw::interleave;
use super::{DecodeError, Decoded, Decoder, Samples, Sign};

pub fn decode(frame: &[u8], tile: &Decoder) -> Decoded {
    let markers = Markers::read(frame)?;
    tile.check(markers.size, markers.components.len() as u32, markers.bits)?;
    let samples = charls::CharLS::default().decode(frame).map_err(DecodeError::damaged)?;
    // With a scan for each component, CharLS gives planes.
    let pixels = match markers.scans {
        1 => samples.as_chunks().0.to_vec(),
        _ => interleave(&samples),
    };
    Ok(Samples::new(pixels, markers.size, tile.signs(Sign::Silent)))
}
