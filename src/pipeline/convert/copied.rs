//! A TIFF's JPEG tiles as DICOM frames. They are not decoded, so nothing is lost.

use std::fs::File;

use super::tiff::{self, Directory};

const START: [u8; 2] = [0xFF, 0xD8];
const END: [u8; 2] = [0xFF, 0xD9];
const BASELINE_FRAME: u8 = 0xC0;
const START_OF_SCAN: u8 = 0xDA;
const JFIF: u8 = 0xE0;
const ADOBE: u8 = 0xEE;
/// Adobe's segment, with "no transform". Without it, most decoders take three components for YCbCr.
const IS_RGB: &[u8] = b"\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00";
const MAX_TILE_SIDE: u32 = 4096;

// Values of TIFF's tags.
const JPEG: u64 = 7;
const RGB: u64 = 2;
const YCBCR: u64 = 6;
const INTERLEAVED: u64 = 1;

pub struct JpegTiles {
    pub size: (u32, u32),
    pub is_rgb: bool,
    /// Only the file's tag says that they are RGB.
    pub lacks_marker: bool,
    /// The segments that every frame gets after its start marker.
    shared: Vec<u8>,
    /// Offset and length, row by row.
    places: Vec<(u64, u64)>,
}

impl JpegTiles {
    /// `None` unless they are what DICOM's JPEG Baseline holds.
    pub fn of(directory: &Directory<'_>, file: &File) -> Option<Self> {
        let (columns, rows) = directory.size()?;
        let size = directory.pair(tiff::TILE_WIDTH, tiff::TILE_LENGTH)?;
        let colours = directory.number(tiff::PHOTOMETRIC_INTERPRETATION)?;
        let offsets = directory.numbers(tiff::TILE_OFFSETS)?.into_iter();
        let places: Vec<_> = offsets.zip(directory.numbers(tiff::TILE_BYTE_COUNTS)?).collect();
        let fits = directory.number(tiff::COMPRESSION)? == JPEG
            && [RGB, YCBCR].contains(&colours)
            && directory.number(tiff::SAMPLES_PER_PIXEL)? == 3
            && directory.number(tiff::BITS_PER_SAMPLE)? == 8
            && directory.number(tiff::PLANAR_CONFIGURATION).is_none_or(|it| it == INTERLEAVED)
            && [size.0, size.1].iter().all(|side| (1..=MAX_TILE_SIDE).contains(side))
            && places.len() == columns.div_ceil(size.0) as usize * rows.div_ceil(size.1) as usize;
        let shared = match directory.has(tiff::JPEG_TABLES) {
            true => {
                directory.bytes(tiff::JPEG_TABLES)?.strip_prefix(&START)?.strip_suffix(&END)?.into()
            }
            false => Vec::new(),
        };
        let is_rgb = colours == RGB;
        let mut tiles =
            fits.then_some(Self { size, is_rgb, lacks_marker: false, shared, places })?;

        // A damaged first tile says nothing about the others.
        let mut frames = (0..tiles.places.len()).filter_map(|index| tiles.frame(file, index).ok());
        let markers = frames.find_map(|frame| markers_before_scan(&frame))?;
        // A stream that has a marker keeps it, so that a reader can see where it contradicts the tag.
        tiles.lacks_marker = is_rgb && !markers.contains(&JFIF) && !markers.contains(&ADOBE);
        markers.contains(&BASELINE_FRAME).then_some(tiles)
    }

    pub fn mark_as_rgb(&mut self) {
        self.shared = [IS_RGB, &self.shared].concat();
        self.lacks_marker = false;
    }

    pub fn frame(&self, file: &File, index: usize) -> Result<Vec<u8>, String> {
        let &(offset, length) = self.places.get(index).ok_or("a tile is missing")?;
        let tile = tiff::bytes_at(file, offset, length).map_err(|cause| cause.to_string())?;
        let rest = tile.strip_prefix(&START).ok_or("a tile is no JPEG")?;
        Ok([&START[..], &self.shared, rest].concat())
    }
}

fn markers_before_scan(jpeg: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut markers) = (jpeg.strip_prefix(&START)?, Vec::new());
    while let [0xFF, marker, high, low, ..] = *rest {
        if marker == START_OF_SCAN {
            return Some(markers);
        }
        markers.push(marker);
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?;
    }
    None
}
