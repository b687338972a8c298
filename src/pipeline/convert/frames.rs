//! An image's frames: copied where they can be, else read by OpenSlide and encoded as JPEG.

use std::ops::Range;
use std::sync::OnceLock;

use fimbria_formats::geometry::Rect;
use fimbria_formats::parallel::in_parallel;
use fimbria_formats::slide::{Rgb, WHITE};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};

use super::file::{Image, ScannerFile};
use super::openslide::{Argb, Handle};

/// Scanners use 70 to 90, so a second compression at this quality adds little to their loss.
const QUALITY: u8 = 95;
/// Neighbours share the file's tiles, so a thread takes several in a row.
pub const FRAMES_PER_THREAD: usize = 32;
/// Each damaged place costs one, and opening a large .mrxs takes a second.
const MAX_REOPENINGS: usize = 256;
/// At a level's edge, rounding may leave so many pixels empty.
const EDGE_PIXELS: u32 = 2;

/// Or why there is none.
pub type Frame = Result<Encoded, String>;
type Jpeg = Result<Vec<u8>, String>;

#[derive(Clone)]
pub struct Encoded {
    pub jpeg: Vec<u8>,
    /// Tissue runs into absent tiles here, and the image's header does not tell of any such place.
    pub has_untold_cut: bool,
}

impl From<Vec<u8>> for Encoded {
    fn from(jpeg: Vec<u8>) -> Self {
        Self { jpeg, has_untold_cut: false }
    }
}

impl ScannerFile {
    /// With `verify`, OpenSlide also decodes what is copied.
    pub(super) fn frames(&self, image: &Image, indices: Range<usize>, verify: bool) -> Vec<Frame> {
        let end = indices.end;
        let runs = in_parallel(indices.step_by(FRAMES_PER_THREAD), |start| {
            let run = start..end.min(start + FRAMES_PER_THREAD);
            Vec::from_iter(run.map(|index| self.frame(image, index, verify)))
        });
        runs.into_iter().flatten().collect()
    }

    /// For a frame that failed, perhaps only because another had failed before it.
    pub(super) fn frame_again(&mut self, image: usize, index: usize) -> Frame {
        self.recover();
        self.frame(&self.images[image], index, false)
    }

    /// OpenSlide reads nothing more after an error, until the file is opened again.
    pub(super) fn recover(&mut self) {
        if self.handle.check().is_err() && self.reopenings < MAX_REOPENINGS {
            self.reopenings += 1;
            if let Ok(handle) = Handle::open(&self.path) {
                self.handle = handle;
            }
        }
    }

    fn frame(&self, image: &Image, index: usize, verify: bool) -> Frame {
        match (image.level, &image.copied) {
            (None, _) => {
                jpeg(&Vec::from_iter(self.handle.thumbnail()?.iter().map(on_white)), image.size)
                    .map(Into::into)
            }
            (Some(level), Some(tiles)) => {
                if verify {
                    self.read(image, level, index)?;
                }
                tiles.frame(&self.file, index).map(Into::into)
            }
            (Some(level), None) => {
                let (pixels, width) = self.read(image, level, index)?;
                let has_untold_cut = image.tissue_cut_at.is_none()
                    && self.cuts_tissue(image, level, image.frame_rect(index), &pixels)?;
                let jpeg = padded_jpeg(&pixels, width as usize, image.frame_size())?;
                Ok(Encoded { jpeg, has_untold_cut })
            }
        }
    }

    /// The part of a frame that lies inside the level, and its width.
    pub(super) fn read(
        &self,
        image: &Image,
        level: i32,
        index: usize,
    ) -> Result<(Vec<Argb>, u32), String> {
        let rect @ Rect { x, y, width, height } = image.frame_rect(index);
        let (to_right, to_bottom) = (image.size.0 - x as u32, image.size.1 - y as u32);
        let pixels = self.read_rect(image, level, rect)?;

        // An empty tile is no error to OpenSlide.
        let inner =
            |side: u32, to_edge: u32| side.min(to_edge.saturating_sub(EDGE_PIXELS)) as usize;
        let mut rows = pixels.chunks(width as usize).take(inner(height, to_bottom));
        if self.must_be_gapless() && rows.any(|row| row[..inner(width, to_right)].contains(&0)) {
            let (x, y) = self.in_file(image, rect);
            return Err(format!("a tile near x {x}, y {y} is empty"));
        }
        Ok((pixels, width))
    }

    pub(super) fn read_rect(
        &self,
        image: &Image,
        level: i32,
        rect: Rect,
    ) -> Result<Vec<Argb>, String> {
        self.handle.read(level, self.in_file(image, rect), (rect.width, rect.height))
    }

    /// The pixel of the file's base level at which a rectangle of the image starts.
    fn in_file(&self, image: &Image, rect: Rect) -> (i64, i64) {
        let in_base = |pixels: i64| (pixels as f64 * image.downsample).round() as i64;
        (
            self.corner.0.saturating_add(in_base(rect.x)),
            self.corner.1.saturating_add(in_base(rect.y)),
        )
    }
}

/// What was not scanned is transparent, and becomes glass.
fn on_white(pixel: &Argb) -> Rgb {
    let [alpha, colour @ ..] = pixel.to_be_bytes();
    colour.map(|premultiplied| premultiplied.saturating_add(u8::MAX - alpha))
}

fn padded_jpeg(pixels: &[Argb], width: usize, size: (u32, u32)) -> Jpeg {
    let white = || vec![WHITE; size.0 as usize * size.1 as usize];
    // Most of a .mrxs is empty, and every frame that is encoded has one size.
    static EMPTY: OnceLock<Jpeg> = OnceLock::new();
    if pixels.iter().all(|pixel| *pixel == 0) {
        return EMPTY.get_or_init(|| jpeg(&white(), size)).clone();
    }
    let mut frame = white();
    for (row, read) in frame.chunks_mut(size.0 as usize).zip(pixels.chunks(width)) {
        row.iter_mut().zip(read).for_each(|(rgb, pixel)| *rgb = on_white(pixel));
    }
    jpeg(&frame, size)
}

fn jpeg(pixels: &[Rgb], (width, height): (u32, u32)) -> Jpeg {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, QUALITY);
    // The only YCbCr that a slide's header can state is YBR_FULL_422.
    encoder.set_sampling_factor(SamplingFactor::R_4_2_2);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    encoder
        .encode(pixels.as_flattened(), width as u16, height as u16, ColorType::Rgb)
        .map_err(|cause| cause.to_string())?;
    Ok(bytes)
}
