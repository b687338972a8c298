//! A tile of a finding, from the very Segmentation that the archive got.

use std::collections::HashMap;
use std::error::Error;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};

use dicom_dictionary_std::tags;
use fimbria_formats::dicom::{DataSet, DicomFile, FrameTable, Storage};
use fimbria_formats::geometry::{Grid, Rect, SpacingUm};
use fimbria_formats::slide::Rgb;
use lru::LruCache;

use super::Mapping;

const SEGMENTATIONS_KEPT_OPEN: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const MAX_FRAME_SIDE: u32 = 1024;

type Failure = Box<dyn Error>;

/// Each one's levels, by their files.
pub struct Segmentations(LruCache<Vec<PathBuf>, Vec<Level>>);

impl Default for Segmentations {
    fn default() -> Self {
        Self(LruCache::new(SEGMENTATIONS_KEPT_OPEN))
    }
}

impl Segmentations {
    pub fn draw(
        &mut self,
        files: &[PathBuf],
        palette: &[Rgb],
        mapping: &Mapping,
        grid: &Grid,
        rect: Rect,
    ) -> Result<Vec<u8>, Failure> {
        let open = || files.iter().map(|path| Level::open(path)).collect();
        let levels: &Vec<Level> = self.0.try_get_or_insert::<_, Failure>(files.to_vec(), open)?;
        let is_fine = |level: &&Level| level.grid.spacing_um.x <= grid.spacing_um.x * 1.01;
        let level = levels.iter().rfind(is_fine).or(levels.first()).ok_or("it has no level")?;

        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, rect.width, rect.height);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(palette.as_flattened());
        encoder.set_trns([0].as_slice());
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&level.read(mapping, grid, rect)?)?;
        writer.finish()?;
        Ok(bytes)
    }
}

/// One file, as `results` writes it: square frames on a grid, uncompressed, the blank ones left out.
struct Level {
    path: PathBuf,
    grid: Grid,
    side: u32,
    is_binary: bool,
    /// By column and row among the tiles.
    numbers: HashMap<(i64, i64), usize>,
    frames: FrameTable,
}

impl Level {
    fn open(path: &Path) -> Result<Self, Failure> {
        let damaged = || format!("{:?} is damaged", path.file_name().unwrap_or_default());
        let mut file = DicomFile::open(path)?;
        file.read_before(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE)?;
        let grid = grid_of(&file.dataset).ok_or_else(damaged)?;
        let side = file.dataset.integer::<u32>(tags::ROWS);
        let side = side.filter(|side| (8..=MAX_FRAME_SIDE).contains(side)).ok_or_else(damaged)?;
        let is_binary = file.dataset.integer(tags::BITS_ALLOCATED) == Some(1);

        let mut places = Vec::new();
        file.each_frame_groups(
            |tag| tag == tags::PLANE_POSITION_SLIDE_SEQUENCE,
            |groups| {
                places.push(place_of(&groups, side));
                true
            },
        )?;
        let frame_bytes = u64::from(side * side) / if is_binary { 8 } else { 1 };
        let frames = file.frame_table(Storage::Native { frame_bytes }, places.len())?;
        let frames = frames.filter(|it| it.count() == places.len()).ok_or_else(damaged)?;
        let numbers = places.into_iter().zip(0..).map(|(place, number)| Some((place?, number)));
        let numbers = numbers.collect::<Option<_>>().ok_or_else(damaged)?;
        Ok(Self { path: path.into(), grid, side, is_binary, numbers, frames })
    }

    /// Each pixel is the greatest of those under it, so that a small lesion shows at any zoom.
    fn read(&self, mapping: &Mapping, grid: &Grid, rect: Rect) -> Result<Vec<u8>, Failure> {
        // Each of its own axes runs along one of the tile's.
        let along = |own: usize, own_um: f64| {
            let axis = own ^ usize::from(mapping.is_transposed());
            let (pixels, pixel_um, stride) = match axis {
                0 => (rect.x..rect.right(), grid.spacing_um.x, 1),
                _ => (rect.y..rect.bottom(), grid.spacing_um.y, rect.width as usize),
            };
            let step_um = own_um * mapping.steps_um[own][axis].signum();
            (spans(pixels, pixel_um / step_um, -mapping.origin_um[axis] / step_um), stride)
        };
        let (columns, column_stride) = along(0, self.grid.spacing_um.x);
        let (rows, row_stride) = along(1, self.grid.spacing_um.y);
        let side = self.side as usize;
        let row_bytes = if self.is_binary { side / 8 } else { side };
        let mut values = vec![0; rect.pixel_count()];
        let under =
            Rect::spanning(extent(&columns), extent(&rows)).intersection(self.grid.bounds());
        for place in under.into_iter().flat_map(|under| under.tiles(self.side)) {
            let Some(number) = self.numbers.get(&place) else { continue };
            let frame = self.frames.read(&self.path, *number, u64::MAX)?;
            let columns = within(&columns, place.0 * side as i64, side);
            for (y, own_rows) in within(&rows, place.1 * side as i64, side) {
                let own_rows =
                    frame.chunks_exact(row_bytes).take(own_rows.end).skip(own_rows.start);
                let line = self.greatest(own_rows, row_bytes);
                for (x, own_columns) in &columns {
                    let under = line.get(own_columns.clone()).unwrap_or_default();
                    let value = &mut values[y * row_stride + x * column_stride];
                    *value = under.iter().copied().fold(*value, u8::max);
                }
            }
        }
        Ok(values)
    }

    /// The greatest value in each column of these rows.
    fn greatest<'a>(&self, rows: impl Iterator<Item = &'a [u8]>, row_bytes: usize) -> Vec<u8> {
        let mut line = vec![0; row_bytes];
        for row in rows {
            let pairs = line.iter_mut().zip(row);
            match self.is_binary {
                true => pairs.for_each(|(all, byte)| *all |= byte),
                false => pairs.for_each(|(all, byte)| *all = (*all).max(*byte)),
            }
        }
        // The first pixel is the lowest bit (PS3.5 8.1.1).
        let bits = |byte: &u8| std::array::from_fn::<u8, 8, _>(|bit| byte >> bit & 1);
        if self.is_binary { line.iter().flat_map(bits).collect() } else { line }
    }
}

fn grid_of(dataset: &DataSet) -> Option<Grid> {
    let shared = dataset.item(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE)?;
    let spacing = shared.item(tags::PIXEL_MEASURES_SEQUENCE)?.ascii_values(tags::PIXEL_SPACING);
    let um = |index: usize| Some(spacing.get(index)?.parse::<f64>().ok()? * 1000.0);
    Some(Grid {
        columns: dataset.integer(tags::TOTAL_PIXEL_MATRIX_COLUMNS)?,
        rows: dataset.integer(tags::TOTAL_PIXEL_MATRIX_ROWS)?,
        spacing_um: SpacingUm { x: um(1)?, y: um(0)? },
    })
}

fn place_of(groups: &DataSet, side: u32) -> Option<(i64, i64)> {
    let position = groups.item(tags::PLANE_POSITION_SLIDE_SEQUENCE)?;
    let tile = |tag| Some((i64::from(position.integer::<u32>(tag)?) - 1) / i64::from(side));
    tile(tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX)
        .zip(tile(tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX))
}

/// For each pixel, those of another grid whose centres lie in it, else the one under its centre.
/// That grid counts an edge of these pixels as `index × scale + offset`.
fn spans(pixels: Range<i64>, scale: f64, offset: f64) -> Vec<Range<i64>> {
    let span = |index: i64| {
        let [one, centre, other] =
            [0.0, 0.5, 1.0].map(|share| (index as f64 + share) * scale + offset);
        match scale.abs() < 1.0 {
            true => centre.floor() as i64..centre.floor() as i64 + 1,
            false => one.min(other).round() as i64..one.max(other).round() as i64,
        }
    };
    pixels.map(span).collect()
}

fn extent(spans: &[Range<i64>]) -> Range<i64> {
    let ends = || spans.first().into_iter().chain(spans.last());
    ends().map(|it| it.start).min().unwrap_or(0)..ends().map(|it| it.end).max().unwrap_or(0)
}

/// The spans that touch a frame, each with its index and as the frame counts it.
fn within(spans: &[Range<i64>], first: i64, side: usize) -> Vec<(usize, Range<usize>)> {
    let own = |at: i64| (at - first).clamp(0, side as i64) as usize;
    let clipped = spans.iter().map(|span| own(span.start)..own(span.end));
    clipped.enumerate().filter(|(_, span)| !span.is_empty()).collect()
}
