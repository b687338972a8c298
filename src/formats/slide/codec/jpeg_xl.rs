//! JPEG XL frames.

use jxl_oxide::frame::Encoding;
use jxl_oxide::{AllocTracker, JxlImage};

use super::{DecodeError, Decoded, Decoder, Label, Samples, Sign, Signs, Space};

pub fn decode(frame: &[u8], tile: &Decoder) -> Decoded {
    // A frame inside the codestream may claim to be far larger than the image.
    let memory = AllocTracker::with_limit(64 * tile.pixel_count() + (32 << 20));
    let image =
        JxlImage::builder().alloc_tracker(memory).read(frame).map_err(DecodeError::damaged)?;
    let metadata = &image.image_header().metadata;
    let channels = image.pixel_format().channels() as u32;
    let size = (image.width(), image.height());
    tile.check(size, channels, metadata.bit_depth.bits_per_sample())?;
    let header = image.frame_header(0).filter(|_| image.is_loading_done());
    let header = header.ok_or(DecodeError::EndsEarly)?;
    // The decoder undoes the codestream's own transforms. Only samples stored as they came can be YCbCr.
    let as_given =
        header.encoding == Encoding::Modular && !header.do_ycbcr && !metadata.xyb_encoded;
    let signs = Signs {
        stream: if as_given { Sign::Silent } else { Sign::Coding(Space::Rgb) },
        header: if tile.label == Label::YbrFull { Space::YCbCr } else { Space::Rgb },
    };

    let render = image.render_frame(0).map_err(DecodeError::damaged)?;
    let mut samples = Samples::blank(size, signs);
    let written = render.stream().write_to_buffer::<u8>(samples.pixels.as_flattened_mut());
    samples.pixels.truncate(written / 3);
    Ok(samples)
}
