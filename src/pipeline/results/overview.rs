//! `overview.jpg`: the tissue with nothing drawn on it, which outlives the slide's pixels.

use std::io::{self, Write};
use std::path::Path;

use fimbria_formats::disk;
use fimbria_formats::findings::{OVERVIEW_FILE, Overview, ResultFile, ResultKind};
use fimbria_formats::geometry::Rect;
use fimbria_formats::slide::Rgb;
use jpeg_encoder::{ColorType, Encoder};

/// From 90 on, the encoder keeps colour at full resolution.
const QUALITY: u8 = 90;

pub fn write(overview: &Overview, folder: &Path) -> io::Result<ResultFile> {
    let bytes = jpeg(&overview.pixels, overview.grid.bounds())?;
    disk::write(&folder.join(OVERVIEW_FILE), |out| out.write_all(&bytes))?;
    Ok(ResultFile { name: OVERVIEW_FILE.into(), kind: ResultKind::Overview, dicom: None })
}

/// `pixels` are those of `rect`, row by row.
pub fn jpeg(pixels: &[Rgb], rect: Rect) -> io::Result<Vec<u8>> {
    let side = |pixels| u16::try_from(pixels).map_err(io::Error::other);
    let mut bytes = Vec::new();
    Encoder::new(&mut bytes, QUALITY)
        .encode(pixels.as_flattened(), side(rect.width)?, side(rect.height)?, ColorType::Rgb)
        .map_err(io::Error::other)?;
    Ok(bytes)
}
