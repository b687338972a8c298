//! Sets the picture out from top to bottom: verdict, tissue, scale, legend and small print.

use fimbria_formats::geometry::Rect;
use fimbria_formats::slide::{Rgb, WHITE};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight};

use super::canvas::{Canvas, Font, INK, OPAQUE};
use super::limits;
use super::tissue::Style;

const MIN_WIDTH_PX: u32 = 720;
/// A picture larger than this is seen shrunk, so its letters are larger.
const LARGE_PX: u32 = 1300;
/// The file's own text holds the rest of a longer paragraph.
const MAX_LINES: usize = 8;
const GREY: Rgb = [190; 3];
/// Under the legend's samples, since a pale line would not show on white.
const TISSUE: Rgb = [205, 165, 205];
pub const SMALL: Font = Font { weight: FontWeight::Regular, size: RasterHeight::Size20 };
pub const LARGE: Font = Font { weight: FontWeight::Regular, size: RasterHeight::Size32 };
const TITLE: Font = Font { weight: FontWeight::Bold, size: RasterHeight::Size32 };

/// What a line of the legend shows before its words.
pub enum Key {
    Region(Rgb, Style),
    Dot(Rgb),
    Ring,
    Dashes(Rgb),
    Hatch,
}

pub struct Page {
    canvas: Canvas,
    font: Font,
    /// The width between the margins.
    width: u32,
}

impl Page {
    pub fn for_picture(picture: Rect) -> Self {
        let is_large = picture.width.max(picture.height) > LARGE_PX;
        let font = if is_large { LARGE } else { SMALL };
        Self::new(picture.width.max(MIN_WIDTH_PX * font.height() / SMALL.height()), font)
    }

    /// In large letters, with this width between the margins.
    pub fn column(width: u32) -> Self {
        Self::new(width, LARGE)
    }

    /// In large letters, with this width from edge to edge.
    pub fn spanning(width: u32) -> Self {
        Self::column(width.saturating_sub(2 * LARGE.height()))
    }

    fn new(width: u32, font: Font) -> Self {
        Self { canvas: Canvas::white(Rect::new(0, 0, width + 2 * font.height(), 0)), font, width }
    }

    /// Lengthens the page, and gives the new part between the margins.
    fn next(&mut self, height: u32) -> Rect {
        let rect =
            Rect::new(self.font.height().into(), self.canvas.bounds.bottom(), self.width, height);
        self.canvas.bounds.height += height;
        self.canvas.pixels.resize(self.canvas.bounds.pixel_count(), WHITE);
        rect
    }

    pub fn gap(&mut self) {
        self.next(self.font.height() / 2);
    }

    pub fn banner(&mut self, text: &str, colour: Rgb) {
        let rect = self.next(TITLE.height() + self.font.height());
        self.canvas.fill(Rect { x: 0, width: self.canvas.bounds.width, ..rect }, colour, OPAQUE);
        self.canvas.text(rect.x, rect.y + i64::from(self.font.height() / 2), text, TITLE, WHITE);
    }

    pub fn paragraph(&mut self, text: &str) {
        for line in wrapped(text, (self.width / self.font.width_of(" ")) as usize) {
            let rect = self.next(self.font.height());
            self.canvas.text(rect.x, rect.y, &line, self.font, INK);
        }
    }

    /// With a scale bar under it.
    pub fn picture(&mut self, picture: &Canvas, spacing_um: f64) {
        let Rect { width, height, .. } = picture.bounds;
        let rect = self.next(height + 2);
        let rect =
            Rect::new(rect.x + i64::from((self.width - width) / 2), rect.y + 1, width, height);
        rect.copy(&picture.pixels, self.canvas.bounds, &mut self.canvas.pixels);
        self.canvas.frame(rect, GREY);

        let (length_px, label) = scale(width, spacing_um);
        let line = self.next(self.font.height() * 3 / 2);
        let middle = line.y + i64::from(line.height / 2);
        let bar = Rect::new(rect.x, middle - 2, length_px, 4);
        self.canvas.fill(bar, INK, OPAQUE);
        let half = i64::from(self.font.height() / 2);
        self.canvas.text(bar.right() + half, middle - half, &label, self.font, INK);
    }

    pub fn legend(&mut self, key: Key, text: &str) {
        let side = self.font.height();
        let lines = wrapped(text, ((self.width - 2 * side) / self.font.width_of(" ")) as usize);
        let rect = self.next(side * lines.len() as u32 + side / 4);
        let sample = Rect::new(rect.x, rect.y, side * 3 / 2, side);
        let (x, y) = (rect.x + i64::from(side * 3 / 4), rect.y + i64::from(side / 2));
        match key {
            Key::Region(colour, Style { opacity, line_px: 0 }) => {
                self.canvas.fill(sample, colour, opacity);
            }
            Key::Region(colour, Style { opacity, line_px }) => {
                let inner = Rect::new(sample.x + 5, sample.y + 5, sample.width - 10, side - 10);
                self.canvas.fill(sample, TISSUE, OPAQUE);
                self.canvas.fill(inner, colour, opacity);
                // Thicker than on the tissue, where the line's length makes up for it.
                (0..2 * line_px as u32).for_each(|by| self.canvas.frame(inner.grown(by), colour));
            }
            Key::Dot(colour) => {
                self.canvas.fill(Rect::new(x, y, 0, 0).grown(side / 4), colour, OPAQUE)
            }
            Key::Ring => self.canvas.ring(x, y, side / 2 - 2, INK),
            Key::Dashes(colour) => {
                let dots = Vec::from_iter((sample.x + 2..sample.right() - 2).map(|x| (x, y)));
                limits::dashed(&mut self.canvas, &dots, colour);
            }
            Key::Hatch => self.canvas.hatch(sample),
        }
        for (line, y) in lines.iter().zip((rect.y..).step_by(side as usize)) {
            self.canvas.text(rect.x + i64::from(2 * side), y, line, self.font, INK);
        }
    }

    pub fn finish(mut self) -> Canvas {
        self.gap();
        self.canvas
    }
}

/// The length in pixels, and the label, of a scale bar for a picture of this width.
pub fn scale(width_px: u32, spacing_um: f64) -> (u32, String) {
    let length_um = round_down(f64::from(width_px) * spacing_um / 4.0);
    let label = match length_um {
        ..1000.0 => format!("{length_um} µm"),
        _ => format!("{} mm", length_um / 1000.0),
    };
    ((length_um / spacing_um).round() as u32, label)
}

/// To 1, 2 or 5 times a power of ten, and at least 1.
fn round_down(length: f64) -> f64 {
    let lengths =
        (0..9).flat_map(|power| [1, 2, 5].map(|digit| f64::from(digit * 10u32.pow(power))));
    lengths.take_while(|round| *round <= length).last().unwrap_or(1.0)
}

/// Breaks between words, and inside one that is longer than a line.
fn wrapped(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<Vec<char>> = Vec::new();
    for word in text.split_whitespace() {
        for piece in word.chars().collect::<Vec<_>>().chunks(columns) {
            match lines.last_mut().filter(|line| line.len() + 1 + piece.len() <= columns) {
                Some(line) => line.extend([' '].iter().chain(piece)),
                None => lines.push(piece.to_vec()),
            }
        }
    }
    if lines.len() > MAX_LINES {
        lines.truncate(MAX_LINES);
        lines.push(vec!['.'; 3]);
    }
    lines.into_iter().map(String::from_iter).collect()
}
