//! JPEG 2000 and HTJ2K frames (ITU-T T.800 annex A).

use jpeg2k::{DecodeParameters, Image};

use super::{DecodeError, Decoded, Decoder, Samples, Sign, Space};

pub const START: &[u8] = b"\xFF\x4F\xFF\x51";
/// DICOM forbids the JP2 container, but writers use it.
pub const CONTAINER_START: &[u8] = b"\0\0\0\x0CjP  ";

const CODING_STYLE: u16 = 0xFF52;
const START_OF_TILE_PART: u16 = 0xFF90;
const END_OF_CODESTREAM: u16 = 0xFFD9;
/// The decoder sets memory aside for each before it reads any.
const MAX_TILES: u64 = 4096;

pub fn decode(frame: &[u8], tile: &Decoder) -> Decoded {
    let codestream = unwrapped(frame).ok_or(DecodeError::NotA("JPEG 2000"))?;
    let header = MainHeader::read(codestream).ok_or(DecodeError::EndsEarly)?;
    let bits = header.components.iter().map(|[depth, ..]| u32::from(*depth) + 1);
    let odd_bits = bits.clone().find(|&bits| bits != 8);
    tile.check(header.size, bits.len() as u32, odd_bits.unwrap_or(8))?;
    if header.tiles > MAX_TILES {
        return Err(DecodeError::damaged(format_args!("it has {} tiles of its own", header.tiles)));
    }
    header.check_tile_parts().ok_or(DecodeError::EndsEarly)?;

    let image = Image::from_bytes_with(codestream, DecodeParameters::new().strict(true))
        .map_err(DecodeError::damaged)?;
    if image.components().len() != 3 {
        return Err(DecodeError::EndsEarly);
    }
    let subsampled = header.components.windows(2).any(|pair| pair[0] != pair[1]);
    let sign = match (subsampled, header.colour_transform) {
        (true, _) => Sign::Coding(Space::YCbCr),
        (false, true) => Sign::Coding(Space::Rgb),
        (false, false) => Sign::Silent,
    };
    let mut samples = Samples::blank(header.size, tile.signs(sign));
    let components = image.components().iter().zip(header.components);
    for (channel, (component, &[_, step_x, step_y])) in components.enumerate() {
        let (width, height) = (component.width() as usize, component.height() as usize);
        if width == 0 || height == 0 || step_x == 0 || step_y == 0 {
            return Err(DecodeError::EndsEarly);
        }
        for (y, row) in samples.pixels.chunks_exact_mut(header.size.0 as usize).enumerate() {
            let source_y = (y / usize::from(step_y)).min(height - 1);
            let source = &component.data()[source_y * width..][..width];
            let set = |(pixel, &sample): (&mut [u8; 3], &i32)| pixel[channel] = sample as u8;
            match usize::from(step_x) {
                1 => row.iter_mut().zip(source).for_each(set),
                step => row
                    .iter_mut()
                    .zip((0..).map(|x| &source[(x / step).min(width - 1)]))
                    .for_each(set),
            }
        }
    }
    Ok(samples)
}

fn unwrapped(frame: &[u8]) -> Option<&[u8]> {
    let mut boxes = frame;
    while frame.starts_with(CONTAINER_START) && !boxes.starts_with(START) {
        let length = match (boxes.get(4..8)?, u32_at(boxes, 0)?) {
            (b"jp2c", 1) => 16,
            (b"jp2c", _) => 8,
            (_, length) => length.max(8) as usize,
        };
        boxes = boxes.get(length..)?;
    }
    boxes.starts_with(START).then_some(boxes)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

struct MainHeader<'a> {
    size: (u32, u32),
    tiles: u64,
    /// Bit depth less one, and the step between samples across and down.
    components: &'a [[u8; 3]],
    colour_transform: bool,
    tile_parts: &'a [u8],
}

impl<'a> MainHeader<'a> {
    fn read(codestream: &'a [u8]) -> Option<Self> {
        // Along one axis of the SIZ segment: the image's length, and how many tiles cover it.
        let along = |axis: usize| {
            let field = |index: usize| u32_at(codestream, 8 + 8 * index + 4 * axis);
            let (end, start, tile, first_tile) = (field(0)?, field(1)?, field(2)?, field(3)?);
            let tiles = end.checked_sub(first_tile)?.div_ceil(tile.max(1));
            Some((end.checked_sub(start)?, u64::from(tiles)))
        };
        let ((columns, across), (rows, down)) = (along(0)?, along(1)?);
        let components = codestream.get(42..42 + 3 * usize::from(u16_at(codestream, 40)?))?;
        let mut colour_transform = false;
        let mut rest = codestream.get(2..)?;
        while u16_at(rest, 0)? != START_OF_TILE_PART {
            if u16_at(rest, 0)? == CODING_STYLE {
                colour_transform = *rest.get(8)? != 0;
            }
            rest = rest.get(2 + usize::from(u16_at(rest, 2)?)..)?;
        }
        Some(Self {
            size: (columns, rows),
            tiles: across * down,
            components: components.as_chunks().0,
            colour_transform,
            tile_parts: rest,
        })
    }

    /// The decoder leaves a tile black, or blurred, if parts of it never come.
    fn check_tile_parts(&self) -> Option<()> {
        // For each tile, the parts found and the parts promised.
        let mut parts = vec![(0_usize, 1_usize); self.tiles as usize];
        let mut rest = self.tile_parts;
        while u16_at(rest, 0)? == START_OF_TILE_PART {
            let (found, promised) = parts.get_mut(usize::from(u16_at(rest, 4)?))?;
            *found += 1;
            *promised = usize::from(*rest.get(11)?).max(*promised);
            let length = match u32_at(rest, 6)? {
                // The last part may run to the end marker.
                0 => rest.windows(2).rposition(|pair| pair == END_OF_CODESTREAM.to_be_bytes())?,
                length => length as usize,
            };
            // Nothing but the marker segment and the start of data is an empty part.
            rest = rest.get(length..).filter(|_| length > 14 || *found > 1)?;
        }
        let whole = parts.iter().all(|(found, promised)| found >= promised);
        (whole && u16_at(rest, 0)? == END_OF_CODESTREAM).then_some(())
    }
}
