//! Whether another image of the slide shows what a stage saw, in one part of the slide.
//!
//! Squares of two cells by two are compared by their mean colours. A square is at least 3.5 pixels
//! of either image wide, so that sharpening and compression change its mean little.

use fimbria_formats::geometry::{Grid, MatrixPoint, Placement, Rect, SpacingUm};
use fimbria_formats::slide::{Level, LevelReader, Rgb};

use super::cuts;
use super::miniature::Miniature;
use super::tissue::{DARK, PATCH_CHROMA};

const MIN_CELL_PX: f64 = 1.75;
/// Two sound images differ by less than this in every channel of a flat square.
const TOLERANCE: f32 = 24.0;
/// Stain is lost where a square and all round it have under this share of the other's chroma.
const LOST_STAIN: f32 = 0.3;
/// Beside tissue, JPEG tints spots of glass as much as a pale stain. Over a square that is so many
/// cells wider on each side, they average out.
const RINGING_CELLS: u32 = 2;
/// Each square may lie a pixel off, and the whole part this many more: writers round a level's
/// size, origin and spacing.
const DRIFT_PX: f32 = 2.0;
/// Parts overlap by this many cells, so that drift moves nothing out of them all.
const OVERLAP_CELLS: u32 = 2;
/// Fewer squares than this may be dust that the other image has lost in shrinking.
const MIN_BLANK_SQUARES: usize = 9;
/// Cells that were resampled and rounded give a square's mean, or its chroma, to within this.
const ROUNDING: f32 = 1.5;
/// Means that differ by no more than this can't differ in stain either.
const EQUAL: f32 = 2.5;
const AROUND: [(f32, f32); 9] = [
    (0., 0.),
    (-1., 0.),
    (1., 0.),
    (0., -1.),
    (0., 1.),
    (-1., -1.),
    (1., -1.),
    (-1., 1.),
    (1., 1.),
];

type Mean = [f32; 3];

pub enum Likeness {
    Same,
    /// The other image is absent, damaged or in doubt in some of the part.
    Unknown,
    /// It decodes, and shows nothing where the stage saw tissue.
    Blank,
    /// It shows tissue, and the stage saw something else, in these rectangles of the miniature.
    Differs(Vec<Rect>),
}

/// Another image, laid over a stage's miniature.
pub struct Overlay<'a> {
    miniature: &'a Miniature,
    reader: LevelReader,
    /// The miniature's pixels along the side of a cell.
    factor: u32,
    /// What the other image is read on: two to four pixels a cell.
    grid: Grid,
    /// A pixel for each cell, if the two images have the same corner and orientation.
    cell_grid: Option<Grid>,
    /// In `grid`: the first cell's corner, and the steps to the next cell across and down.
    axes: [MatrixPoint; 3],
}

impl<'a> Overlay<'a> {
    pub fn new(miniature: &'a Miniature, analysed: &Level, reader: LevelReader) -> Self {
        let (other_um, SpacingUm { x, y }) =
            (reader.level().grid.spacing_um, miniature.grid.spacing_um);
        let coarser_um = other_um.coarsest().max(analysed.grid.spacing_um.coarsest());
        let factor = ((MIN_CELL_PX * coarser_um / x).ceil() as u32).next_power_of_two();
        let cell_um = SpacingUm { x: x * f64::from(factor), y: y * f64::from(factor) };
        let reader = reader.shrunk_for(cell_um);
        let (level, decoded) = (reader.level(), reader.decoded_grid());
        let grid = match decoded.spacing_um.coarsest() * 4.0 > cell_um.x * 1.1 {
            true => decoded,
            false => level.grid.resampled(SpacingUm::square(cell_um.x / 2.0)),
        };
        let cell_grid = level.is_aligned_with(analysed).then(|| level.grid.resampled(cell_um));
        let from = analysed.placement.resampled(cell_um);
        let to: Placement = level.placement_under(analysed).resampled(grid.spacing_um);
        let [corner, across, down] = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)]
            .map(|(x, y)| to.to_matrix(from.to_slide(MatrixPoint { x, y })));
        let step = |to: MatrixPoint| MatrixPoint { x: to.x - corner.x, y: to.y - corner.y };
        Self {
            miniature,
            reader,
            factor,
            grid,
            cell_grid,
            axes: [corner, step(across), step(down)],
        }
    }

    pub fn reader(&self) -> &LevelReader {
        &self.reader
    }

    /// `part` is a rectangle of the miniature.
    pub fn likeness(&self, part: Rect) -> Likeness {
        let Grid { columns, rows, .. } = self.miniature.grid;
        let all = Rect::new(0, 0, columns / self.factor, rows / self.factor);
        // The last pixels of a level may be blended with padding.
        let sound = Rect::new(0, 0, self.grid.columns - 1, self.grid.rows - 1);
        let Some(cells) = part.reduced(self.factor).grown(OVERLAP_CELLS).intersection(all) else {
            return Likeness::Unknown;
        };
        let under = self.under(cells);
        let Some(rect) = under.grown(DRIFT_PX as u32 + 1).intersection(sound) else {
            return Likeness::Unknown;
        };
        let spans_part = sound.grown(2 * DRIFT_PX as u32).intersection(under) == Some(under)
            && (self.reader.missing().is_empty() || self.has_frames_over(rect));
        let own = self.cell_means(cells);
        let doubtful = self.doubtful_squares(cells, &own);
        if doubtful.is_empty() {
            return if spans_part { Likeness::Same } else { Likeness::Unknown };
        }
        let region = self.reader.read(&self.grid, rect);
        let is_whole = spans_part && region.faults.is_empty();
        let pair = Pair { overlay: self, cells, own, other: Sums::new(rect, region.pixels) };

        let (mut differing, mut is_blank) = (Vec::new(), false);
        for (square, difference) in pair.differences(doubtful, (0.0, 0.0)) {
            match difference {
                Difference::OtherShowsTissue => differing.push(square.magnified(self.factor)),
                Difference::OtherIsBlank => is_blank = true,
            }
        }
        let moved = |&(x, y): &(f32, f32)| {
            let found = pair.differences(squares_of(cells), (x * DRIFT_PX, y * DRIFT_PX));
            found.map(|(_, difference)| difference)
        };
        let fits = |drift| moved(drift).all(|it| it == Difference::OtherIsBlank);
        let stays_blank = |drift| {
            let mut blank = moved(drift).filter(|it| *it == Difference::OtherIsBlank);
            blank.nth(MIN_BLANK_SQUARES - 1).is_some()
        };
        if !differing.is_empty() && !AROUND[1..].iter().any(fits) {
            Likeness::Differs(differing)
        } else if is_whole && !is_blank {
            Likeness::Same
        } else if is_blank && region.faults.is_empty() && AROUND.iter().all(stays_blank) {
            Likeness::Blank
        } else {
            Likeness::Unknown
        }
    }

    /// Whether a level that lacks frames has all those under `rect` of `grid`.
    fn has_frames_over(&self, rect: Rect) -> bool {
        let level = &self.reader.level().grid;
        let rect = self.grid.cover(rect, level).intersection(level.bounds());
        rect.is_some_and(|rect| cuts::left_of(rect, self.reader.frames_in(rect)).is_empty())
    }

    /// The squares that need a close look. Where the cells of the two images lie on each other,
    /// a quick one clears nearly all.
    fn doubtful_squares(&self, cells: Rect, own: &[Mean]) -> Vec<Rect> {
        let region = self.cell_grid.map(|grid| self.reader.read(&grid, cells));
        let Some(other) = region.filter(|it| it.faults.is_empty()).map(|it| it.pixels) else {
            return squares_of(cells).collect();
        };
        let other = Vec::from_iter(other.as_flattened().iter().map(|value| f32::from(*value)));
        let width = cells.width as usize;
        let [own, other] = [own.as_flattened(), &other].map(|means| square_means(means, width));
        let (own, other) = (own.as_chunks::<3>().0, other.as_chunks::<3>().0);
        let mut doubtful = Vec::new();
        for (y, (own, other)) in own.chunks(width).zip(other.chunks(width)).enumerate() {
            // Most rows are glass in both images, which vector code can tell.
            let samples = own.as_flattened().iter().zip(other.as_flattened());
            if samples.fold(true, |all, (own, other)| all & ((own - other).abs() <= EQUAL)) {
                continue;
            }
            let differing = (0..width - 1).filter(|&x| !agree(own[x], other[x], ROUNDING));
            doubtful
                .extend(differing.map(|x| Rect::new(cells.x + x as i64, cells.y + y as i64, 2, 2)));
        }
        doubtful
    }

    /// Where the corner of a cell lies in the other image.
    fn place(&self, x: i64, y: i64) -> (f64, f64) {
        let ([corner, across, down], x, y) = (self.axes, x as f64, y as f64);
        (corner.x + x * across.x + y * down.x, corner.y + x * across.y + y * down.y)
    }

    fn under(&self, cells: Rect) -> Rect {
        let (left, top, right, bottom) = (cells.x, cells.y, cells.right(), cells.bottom());
        let corners = [(left, top), (right, top), (left, bottom), (right, bottom)]
            .map(|(x, y)| self.place(x, y));
        let span = |values: [f64; 4]| {
            let ends = [f64::min, f64::max].map(|end| values.into_iter().fold(values[0], end));
            ends[0].floor() as i64..ends[1].ceil() as i64
        };
        Rect::spanning(span(corners.map(|it| it.0)), span(corners.map(|it| it.1)))
    }

    /// Not a number where the stage saw nothing.
    fn cell_means(&self, cells: Rect) -> Vec<Mean> {
        let (factor, width) = (self.factor as usize, cells.width as usize);
        let weight = 1.0 / (factor * factor) as f32;
        let colours = self.miniature.read(cells.magnified(self.factor));
        let as_mean =
            |colour: &Option<Rgb>| colour.map_or([f32::NAN; 3], |it| each(|at| it[at].into()));
        if factor == 1 {
            return colours.iter().map(as_mean).collect();
        }
        let mut means = vec![[0.0; 3]; cells.pixel_count()];
        for (y, row) in colours.chunks_exact(width * factor).enumerate() {
            for (mean, colours) in means[y / factor * width..].iter_mut().zip(row.chunks(factor)) {
                for colour in colours.iter().map(as_mean) {
                    *mean = each(|channel| mean[channel] + weight * colour[channel]);
                }
            }
        }
        means
    }
}

fn squares_of(cells: Rect) -> impl Iterator<Item = Rect> {
    (cells.y..cells.bottom() - 1)
        .flat_map(move |y| (cells.x..cells.right() - 1).map(move |x| Rect::new(x, y, 2, 2)))
}

/// For each cell, the mean of the square that starts with it. Those at a row's end mean nothing.
fn square_means(samples: &[f32], width: usize) -> Vec<f32> {
    let from = |cell: usize| samples.get(3 * cell..).unwrap_or_default();
    let corners = from(0).iter().zip(from(1)).zip(from(width).iter().zip(from(width + 1)));
    corners.map(|((a, b), (c, d))| (a + b + c + d) / 4.0).collect()
}

/// Whether two means are near and the first has the second's stain, were that off by `error`.
#[inline]
fn agree(own: Mean, other: Mean, error: f32) -> bool {
    let is_near = |channel: usize| (own[channel] - other[channel]).abs() <= TOLERANCE - error;
    is_near(0) & is_near(1) & is_near(2) && !lacks_stain(own, chroma(other) + error)
}

#[inline]
fn lacks_stain(own: Mean, other_chroma: f32) -> bool {
    other_chroma >= f32::from(PATCH_CHROMA) && chroma(own) < LOST_STAIN * other_chroma
}

#[derive(PartialEq)]
enum Difference {
    OtherShowsTissue,
    OtherIsBlank,
}

/// One part, as both images show it.
struct Pair<'a> {
    overlay: &'a Overlay<'a>,
    cells: Rect,
    own: Vec<Mean>,
    other: Sums,
}

impl Pair<'_> {
    /// Those of the squares that differ, with the other image moved by `drift_px`.
    fn differences(
        &self,
        squares: impl IntoIterator<Item = Rect>,
        drift_px: (f32, f32),
    ) -> impl Iterator<Item = (Rect, Difference)> {
        squares.into_iter().filter_map(move |it| Some((it, self.difference(it, drift_px)?)))
    }

    fn difference(&self, square: Rect, drift_px: (f32, f32)) -> Option<Difference> {
        let width = self.cells.width as usize;
        let first = (square.y - self.cells.y) as usize * width + (square.x - self.cells.x) as usize;
        let [a, b, c, d] = [0, 1, width, width + 1].map(|offset| self.own[first + offset]);
        let own = each(|channel| (a[channel] + b[channel] + c[channel] + d[channel]) / 4.0);
        let ([_, across, down], (x, y)) =
            (self.overlay.axes, self.overlay.place(square.x + 1, square.y + 1));
        let reach =
            ((across.x.abs() + down.x.abs()) as f32, (across.y.abs() + down.y.abs()) as f32);
        let centre = (
            (x - self.other.rect.x as f64) as f32 + drift_px.0,
            (y - self.other.rect.y as f64) as f32 + drift_px.1,
        );
        let other = self.other.mean(centre, reach).filter(|_| !own[0].is_nan())?;
        if agree(own, other, 0.0) {
            return None;
        }

        let (mut low, mut high, mut least_chroma, mut is_tissue) = (other, other, f32::MAX, true);
        for (x, y) in AROUND {
            let Some(mean) = self.other.mean((centre.0 + x, centre.1 + y), reach) else { continue };
            low = each(|channel| low[channel].min(mean[channel]));
            high = each(|channel| high[channel].max(mean[channel]));
            least_chroma = least_chroma.min(chroma(mean));
            is_tissue &= shows_tissue(mean);
        }
        // Some writers shrink by picking pixels. The mean of those errs the more, the more they vary.
        let deviation = self.other.deviation(centre, reach, other);
        let excess = each(|it| (low[it] - own[it]).max(own[it] - high[it]) - deviation[it]);
        let is_far = excess.iter().any(|excess| *excess > TOLERANCE);
        let is_unstained = || {
            let wider = 1.0 + RINGING_CELLS as f32;
            let stain = self.other.mean(centre, (reach.0 * wider, reach.1 * wider));
            let stain = stain.map_or(0.0, chroma).min(least_chroma);
            let around = square.grown(RINGING_CELLS).intersection(self.cells).into_iter();
            let mut around = around.flat_map(|it| self.cells.rows_of(it)).flatten();
            around.all(|index| lacks_stain(self.own[index], stain))
        };
        if is_tissue && (is_far || is_unstained()) {
            Some(Difference::OtherShowsTissue)
        } else {
            (is_far && shows_tissue(own)).then_some(Difference::OtherIsBlank)
        }
    }
}

/// A rectangle of an image, with the sums of all pixels above and to the left of each corner.
struct Sums {
    rect: Rect,
    pixels: Vec<Rgb>,
    /// Of the distance from white. A part is small enough for 24 bits to hold them.
    sums: Vec<Mean>,
}

impl Sums {
    fn new(rect: Rect, pixels: Vec<Rgb>) -> Self {
        let width = rect.width as usize;
        let mut sums = vec![[0.0; 3]; (width + 1) * (rect.height as usize + 1)];
        for (y, row) in pixels.chunks_exact(width).enumerate() {
            let (above, below) = sums[y * (width + 1)..].split_at_mut(width + 1);
            let mut along = [0.0; 3];
            for ((sum, above), pixel) in below[1..].iter_mut().zip(&above[1..]).zip(row) {
                along = each(|channel| along[channel] + f32::from(!pixel[channel]));
                *sum = each(|channel| above[channel] + along[channel]);
            }
        }
        Self { rect, pixels, sums }
    }

    /// Of the rectangle that reaches so far from `centre`, if it lies inside.
    #[inline]
    fn mean(&self, centre: (f32, f32), reach: (f32, f32)) -> Option<Mean> {
        let (left, right) = (centre.0 - reach.0, centre.0 + reach.0);
        let (top, bottom) = (centre.1 - reach.1, centre.1 + reach.1);
        // Rounding must not put a square that starts with the image outside it.
        if left.min(top) < -0.01
            || right >= self.rect.width as f32
            || bottom >= self.rect.height as f32
        {
            return None;
        }
        let (a, b) = (self.sum_to(left, top), self.sum_to(right, top));
        let (c, d) = (self.sum_to(left, bottom), self.sum_to(right, bottom));
        let area = 4.0 * reach.0 * reach.1;
        Some(each(|it| 255.0 - ((d[it] - c[it]) - (b[it] - a[it])) / area))
    }

    #[inline]
    fn sum_to(&self, x: f32, y: f32) -> Mean {
        let (column, row, stride) = (x as u32, y as u32, self.rect.width as usize + 1);
        let between = |from: Mean, to: Mean, share: f32| {
            each(|channel| from[channel] + share * (to[channel] - from[channel]))
        };
        let along =
            |first: usize| between(self.sums[first], self.sums[first + 1], x - column as f32);
        let first = row as usize * stride + column as usize;
        between(along(first), along(first + stride), y - row as f32)
    }

    /// The standard deviation of the pixels of a rectangle that has that `mean`.
    fn deviation(&self, centre: (f32, f32), reach: (f32, f32), mean: Mean) -> Mean {
        let span = |at: f32, reach: f32| (at - reach).round() as i64..(at + reach).round() as i64;
        let rect = Rect::spanning(span(centre.0, reach.0), span(centre.1, reach.1));
        let mut squares = [0.0; 3];
        for index in (Rect { x: 0, y: 0, ..self.rect }).rows_of(rect).flatten() {
            let pixel = self.pixels[index];
            squares = each(|it| squares[it] + (f32::from(pixel[it]) - mean[it]).powi(2));
        }
        squares.map(|sum| (sum / rect.pixel_count() as f32).sqrt())
    }
}

#[inline]
fn each(value: impl Fn(usize) -> f32) -> Mean {
    [value(0), value(1), value(2)]
}

#[inline]
fn chroma([red, green, blue]: Mean) -> f32 {
    // Quicker than `max` and `min`, which look out for NaN.
    let (low, high) = if red < green { (red, green) } else { (green, red) };
    (if blue > high { blue } else { high }) - (if blue < low { blue } else { low })
}

fn shows_tissue(mean: Mean) -> bool {
    chroma(mean) >= f32::from(PATCH_CHROMA) || DARK.contains(&(mean[1] as u8))
}
