//! JPEG frames, whose colour space the header often mislabels.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::jpeg_markers::Markers;
use super::{DecodeError, Decoded, Decoder, Samples, Space};

pub fn decode(frame: &[u8], tile: &Decoder) -> Decoded {
    let markers = Markers::read(frame)?;
    tile.check(markers.size, markers.components.len() as u32, markers.bits)?;
    let space = stated_space(&markers).unwrap_or(tile.labelled_space());

    // Unless it is strict, the decoder fills the rest of a cut tile with grey.
    let options = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(tile.columns as usize)
        .set_max_height(tile.rows as usize);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(frame), options);
    decoder.decode_headers().map_err(DecodeError::damaged)?;
    // It converts faster than we do, but only from the space that it has guessed.
    let (output, space) = match (decoder.input_colorspace(), space) {
        (Some(ColorSpace::YCbCr), Space::YCbCr) => (ColorSpace::RGB, Space::Rgb),
        (guess, space) => (guess.unwrap_or(ColorSpace::RGB), space),
    };
    decoder.set_options(options.jpeg_set_out_colorspace(output));
    let mut samples = Samples::blank(markers.size, space);
    decoder.decode_into(samples.pixels.as_flattened_mut()).map_err(DecodeError::damaged)?;
    Ok(samples)
}

/// What the frame itself shows, by the surest sign first.
fn stated_space(markers: &Markers) -> Option<Space> {
    let components = &markers.components;
    if components.windows(2).any(|pair| pair[0].sampling != pair[1].sampling) {
        Some(Space::YCbCr)
    } else if let Some(transform) = markers.adobe_transform {
        Some(if transform == 0 { Space::Rgb } else { Space::YCbCr })
    } else if components.iter().map(|component| component.id).eq(*b"RGB") {
        Some(Space::Rgb)
    } else {
        markers.jfif.then_some(Space::YCbCr)
    }
}
