//! Sets the picture out from top to bottom: verdict, tissue, scale, legend and small print.

use noto_sans_mono_bitmap::{FontWeight, RasterHeight};

use super::canvas::{Canvas, Font, INK, OPAQUE};
use crate::geometry::Rect;
use crate::results::colour;
use crate::slide::{Rgb, WHITE};

const MIN_WIDTH_PX: u32 = 720;
/// A picture larger than this is seen shrunk, so its letters are larger.
const LARGE_PX: u32 = 1300;
/// The file's own text holds the rest of a longer paragraph.
const MAX_LINES: usize = 8;
const GREY: Rgb = [190; 3];
const SMALL: Font = Font { weight: FontWeight::Regular, size: RasterHeight::Size20 };
pub const LARGE: Font = Font { weight: FontWeight::Regular, size: RasterHeight::Size32 };
const TITLE: Font = Font { weight: FontWeight::Bold, size: RasterHeight::Size32 };

/// What a line of the legend shows before its words.
pub enum Key {
    Fill(Rgb, u8),
    Dot(Rgb),
    Outline,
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

        let length_um = round_down(f64::from(width) * spacing_um / 4.0);
        let label = match length_um {
            ..1000.0 => format!("{length_um} µm"),
            _ => format!("{} mm", length_um / 1000.0),
        };
        let line = self.next(self.font.height() * 3 / 2);
        let middle = line.y + i64::from(line.height / 2);
        let bar = Rect::new(rect.x, middle - 2, (length_um / spacing_um).round() as u32, 4);
        self.canvas.fill(bar, INK, OPAQUE);
        let half = i64::from(self.font.height() / 2);
        self.canvas.text(bar.right() + half, middle - half, &label, self.font, INK);
    }

    /// The scale of probabilities, with a mark at the threshold.
    pub fn colour_bar(&mut self, threshold: f64) {
        let (font, side) = (self.font, self.font.height());
        self.next(side / 4);
        let bar = Rect { width: 24 * side, ..self.next(side) };
        let labels = self.next(side * 5 / 4).y + i64::from(side / 4);
        for step in 0..bar.width {
            let colour = colour::of_probability((step * 255 / (bar.width - 1)) as u8);
            self.canvas.fill(Rect::new(bar.x + i64::from(step), bar.y, 1, side), colour, OPAQUE);
        }
        let mark = bar.x + (threshold * f64::from(bar.width)) as i64;
        self.canvas.fill(Rect::new(mark - 1, bar.y, 2, side * 5 / 4), INK, OPAQUE);
        let width_of = |text: &str| i64::from(font.width_of(text));
        let label = format!("threshold {threshold}");
        let start =
            (mark - width_of(&label) / 2).min(bar.right() - width_of(&label) - width_of("  1"));
        self.canvas.text(start.max(bar.x + width_of("0  ")), labels, &label, font, INK);
        self.canvas.text(bar.x, labels, "0", font, INK);
        self.canvas.text(bar.right() - width_of("1"), labels, "1", font, INK);
    }

    pub fn legend(&mut self, key: Key, text: &str) {
        let side = self.font.height();
        let line = self.next(side * 5 / 4);
        let sample = Rect::new(line.x + 1, line.y + 2, side * 3 / 2, side - 4);
        match key {
            Key::Fill(colour, opacity) => self.canvas.fill(sample, colour, opacity),
            Key::Dot(colour) => {
                let centre =
                    Rect::new(line.x + i64::from(side * 3 / 4), line.y + i64::from(side / 2), 0, 0);
                self.canvas.fill(centre.grown(side / 4), colour, OPAQUE);
            }
            Key::Outline => self.canvas.frame(sample, INK),
            Key::Hatch => self.canvas.hatch(sample),
        }
        self.canvas.text(line.x + i64::from(2 * side), line.y, text, self.font, INK);
    }

    pub fn finish(mut self) -> Canvas {
        self.gap();
        self.canvas
    }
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
