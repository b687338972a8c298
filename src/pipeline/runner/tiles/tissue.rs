//! A tile of the tissue, at a cost that does not follow the slide's size or the zoom.

use std::error::Error;
use std::path::PathBuf;
use std::rc::Rc;

use fimbria_formats::geometry::{Grid, Rect};
use fimbria_formats::slide::{Colour, Instance, LevelReader, MAX_UPSAMPLING, Rgb, Slide, WHITE};
use lru::LruCache;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;

use super::Tissue;
use crate::results::overview::jpeg;

/// The most source pixels that are decoded for a tile: 16 × 16 times a tile of 256.
const BUDGET_PX: f64 = 17e6;
/// With more than this to decode, an overview that is nearly sharp enough does instead.
const CHEAP_PX: f64 = 1.1e6;
const MAX_OVERVIEW_UPSAMPLING: f64 = 2.1;
const LEVELS_KEPT_OPEN: usize = 4;
const STRIPES: [Rgb; 2] = [[120; 3], [225; 3]];

type Failure = Box<dyn Error>;

pub struct Readers {
    /// By their files, which are named by hash.
    levels: LruCache<Vec<PathBuf>, Result<Rc<LevelReader>, String>>,
    overview: Option<(PathBuf, Vec<u8>)>,
}

impl Default for Readers {
    fn default() -> Self {
        let capacity = const { std::num::NonZeroUsize::new(LEVELS_KEPT_OPEN).unwrap() };
        Self { levels: LruCache::new(capacity), overview: None }
    }
}

impl Readers {
    pub fn draw(&mut self, tissue: &Tissue, grid: &Grid, rect: Rect) -> Result<Vec<u8>, Failure> {
        let reader = self.best_level(&tissue.levels, grid);
        let cost_px = reader.as_ref().map_or(f64::INFINITY, |reader| {
            grid.cover(rect, &reader.level().grid).pixel_count() as f64
        });
        let will_do = |(_, own): &&(PathBuf, Grid)| {
            let is_sharp = own.spacing_um.x <= grid.spacing_um.x * MAX_OVERVIEW_UPSAMPLING;
            cost_px > BUDGET_PX || (is_sharp && cost_px > CHEAP_PX)
        };
        let pixels = match tissue.overview.as_ref().filter(will_do) {
            Some((path, own)) => rescaled(self.overview(path, own)?, own, grid, rect),
            None if cost_px > BUDGET_PX => sampled(&*reader?, grid, rect),
            None => read(&*reader?, grid, rect),
        };
        Ok(jpeg(&pixels, rect)?)
    }

    /// Of the levels that open: the coarsest that is fine enough and whole, else the nearest.
    fn best_level(
        &mut self,
        levels: &[Vec<Instance>],
        grid: &Grid,
    ) -> Result<Rc<LevelReader>, String> {
        let slides: Vec<_> = levels.iter().flat_map(|parts| Slide::group(parts.clone())).collect();
        let (fine, coarse): (Vec<_>, Vec<_>) = (slides.iter().flat_map(Slide::levels))
            .partition(|level| level.grid.spacing_um.x <= grid.spacing_um.x * MAX_UPSAMPLING);
        let mut best = Err("the slide's pixels have been deleted".to_owned());
        for level in fine.into_iter().rev().chain(coarse) {
            let files = level.instances.iter().map(|part| part.path.clone()).collect();
            let opened = self.levels.get_or_insert(files, || {
                let reader = LevelReader::open(level, Colour::AsScanned);
                reader.map(Rc::new).map_err(|unusable| unusable.to_string())
            });
            match opened {
                Ok(reader) if reader.missing().is_empty() => return opened.clone(),
                _ if best.is_err() => best = opened.clone(),
                _ => {}
            }
        }
        best
    }

    fn overview(&mut self, path: &PathBuf, grid: &Grid) -> Result<&[Rgb], Failure> {
        let known = self.overview.take().filter(|(known, _)| known == path);
        let (_, bytes) = self.overview.insert(match known {
            Some(known) => known,
            None => (path.clone(), JpegDecoder::new(ZCursor::new(std::fs::read(path)?)).decode()?),
        });
        let (pixels, _) = bytes.as_chunks();
        match pixels.len() == grid.bounds().pixel_count() {
            true => Ok(pixels),
            false => Err("the overview has another size than its result states".into()),
        }
    }
}

/// A frame that does not decode is striped, so that it can't pass for glass.
fn read(reader: &LevelReader, grid: &Grid, rect: Rect) -> Vec<Rgb> {
    let mut region = reader.read(grid, rect);
    let faults = region.faults.iter().map(|fault| reader.level().grid.cover(fault.rect, grid));
    for fault in faults.filter_map(|fault| fault.intersection(rect)) {
        for ((x, y), index) in fault.tiles(1).zip(rect.rows_of(fault).flatten()) {
            region.pixels[index] = STRIPES[usize::from((x + y) & 8 == 0)];
        }
    }
    region.pixels
}

/// A coarse picture from as many frames as the budget allows, evenly spread.
fn sampled(reader: &LevelReader, grid: &Grid, rect: Rect) -> Vec<Rgb> {
    const PATCH_PX: u32 = 64;
    let level = reader.level();
    let frame_px = f64::from(level.tile_size.0) * f64::from(level.tile_size.1);
    let across = (BUDGET_PX / frame_px).sqrt().clamp(1.0, 32.0) as u32;
    let cell = rect.width.max(rect.height).div_ceil(across);
    let mut pixels = vec![WHITE; rect.pixel_count()];
    for (column, row) in Rect::new(0, 0, rect.width, rect.height).tiles(cell) {
        let (x, y) = (rect.x + column * i64::from(cell), rect.y + row * i64::from(cell));
        let Some(part) = Rect::new(x, y, cell, cell).intersection(rect) else { continue };
        let under = grid.cover(part, &level.grid);
        let (x, y) = (under.x + i64::from(under.width / 2), under.y + i64::from(under.height / 2));
        let Some(frame) = reader.frames_in(Rect::new(x, y, 1, 1)).pop() else { continue };
        let Some(patch) = Rect::new(x, y, PATCH_PX, PATCH_PX).intersection(frame) else { continue };
        let colour = mean(reader.read(&level.grid, patch).pixels.into_iter());
        rect.rows_of(part).for_each(|row| pixels[row].fill(colour));
    }
    pixels
}

/// `rect` of `grid`, from an image of `own`: interpolated if that is coarser, else averaged.
fn rescaled(image: &[Rgb], own: &Grid, grid: &Grid, rect: Rect) -> Vec<Rgb> {
    let bounds = own.bounds();
    let at = |x: i64, y: i64| {
        let (x, y) = (x.clamp(0, bounds.right() - 1), y.clamp(0, bounds.bottom() - 1));
        image[(y * bounds.right() + x) as usize]
    };
    let scale = grid.spacing_um.x / own.spacing_um.x;
    let pixel = |(x, y): (i64, i64)| {
        let Some(under) = grid.cover(Rect::new(x, y, 1, 1), own).intersection(bounds) else {
            return WHITE;
        };
        if scale >= 2.0 {
            return mean(bounds.rows_of(under).flat_map(|row| image[row].iter().copied()));
        }
        let [(x, right), (y, down)] = [x, y].map(|index| {
            let centre = (index as f64 + 0.5) * scale - 0.5;
            (centre.floor() as i64, centre - centre.floor())
        });
        let corners = [at(x, y), at(x + 1, y), at(x, y + 1), at(x + 1, y + 1)];
        let mix = |a: f64, b: f64, share: f64| a + (b - a) * share;
        std::array::from_fn(|channel| {
            let [a, b, c, d] = corners.map(|corner| f64::from(corner[channel]));
            mix(mix(a, b, right), mix(c, d, right), down).round() as u8
        })
    };
    rect.tiles(1).map(pixel).collect()
}

fn mean(pixels: impl Iterator<Item = Rgb>) -> Rgb {
    let (sum, count) = pixels.fold(([0_u64; 3], 0), |(sum, count), pixel| {
        (std::array::from_fn(|channel| sum[channel] + u64::from(pixel[channel])), count + 1)
    });
    sum.map(|sum| (sum + count / 2).checked_div(count).map_or(u8::MAX, |mean| mean as u8))
}
