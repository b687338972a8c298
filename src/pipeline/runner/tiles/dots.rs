//! Paints points: a dot for each close up, and from afar a dot for each patch.

use fimbria_formats::slide::Rgb;

/// In coarser pixels, the dots of neighbouring nuclei would run together.
const COARSEST_SINGLE_UM: f64 = 2.2;
const SINGLE_RADIUS_UM: f64 = 2.2;
const SINGLE_RADIUS_PX: (f64, f64) = (2.0, 7.0);
/// It divides a tile's side, so that no patch lies in two.
const PATCH_PX: usize = 8;
/// The least is that of a patch with one point, however large the patch.
const PATCH_RADIUS_PX: (f64, f64) = (1.5, 4.0);
/// A patch's dot has its full size from this density on.
const FULL_PER_MM2: f64 = 8000.0;
/// A dark rim sets a dot off from tissue, and from an area of a like colour.
const RIM_PX: f64 = 0.8;
const RIM_BRIGHTNESS: f64 = 0.3;

pub struct Canvas<'a> {
    width: usize,
    height: usize,
    pixel_um: f64,
    colours: &'a [Rgb],
    pixels: Vec<[u8; 4]>,
    /// From afar: for each patch, a count for each colour.
    counts: Option<Vec<u32>>,
}

impl<'a> Canvas<'a> {
    pub fn new(width: usize, height: usize, pixel_um: f64, colours: &'a [Rgb]) -> Self {
        let patches = width.div_ceil(PATCH_PX) * height.div_ceil(PATCH_PX);
        let counts = (pixel_um > COARSEST_SINGLE_UM).then(|| vec![0; patches * colours.len()]);
        Self { width, height, pixel_um, colours, pixels: vec![[0; 4]; width * height], counts }
    }

    /// How far outside the canvas a point may lie and still show.
    pub fn reach_px(&self) -> f64 {
        let (least, most) = SINGLE_RADIUS_PX;
        match self.counts {
            Some(_) => 0.0,
            None => (SINGLE_RADIUS_UM / self.pixel_um).clamp(least, most) + 0.5,
        }
    }

    /// `x` and `y` count pixels from the canvas's corner, and `colour` is an index.
    pub fn add(&mut self, x: f64, y: f64, colour: usize) {
        let reach = self.reach_px();
        let holds = |at: f64, size: usize| at >= -reach && at < size as f64 + reach;
        if !(holds(x, self.width) && holds(y, self.height)) {
            return;
        }
        let Some(counts) = &mut self.counts else { return self.dot(x, y, reach - 0.5, colour) };
        let patch = y as usize / PATCH_PX * self.width.div_ceil(PATCH_PX) + x as usize / PATCH_PX;
        counts[patch * self.colours.len() + colour] += 1;
    }

    /// RGBA. A patch's dot grows with its density, and has the colour of its commonest points.
    pub fn finish(mut self) -> Vec<[u8; 4]> {
        let (counts, across) = (self.counts.take(), self.width.div_ceil(PATCH_PX));
        let patch_mm2 = (PATCH_PX as f64 * self.pixel_um / 1000.0).powi(2);
        let (least, most) = PATCH_RADIUS_PX;
        for (patch, counts) in
            counts.unwrap_or_default().chunks(self.colours.len().max(1)).enumerate()
        {
            let commonest = counts.iter().enumerate().rev().max_by_key(|(_, count)| **count);
            let Some((colour, 1..)) = commonest else { continue };
            let share = f64::from(counts.iter().sum::<u32>()) / patch_mm2 / FULL_PER_MM2;
            let radius = (least * least + (most * most - least * least) * share.min(1.0)).sqrt();
            let [x, y] =
                [patch % across, patch / across].map(|it| (it as f64 + 0.5) * PATCH_PX as f64);
            self.dot(x, y, radius, colour);
        }
        self.pixels
    }

    fn dot(&mut self, x: f64, y: f64, radius: f64, colour: usize) {
        // A cast cuts what lies before the first pixel.
        let span = |at: f64, size: usize| {
            (at - radius).floor() as usize..((at + radius).ceil() as usize).min(size)
        };
        let rim = RIM_PX.min(radius / 4.0);
        for row in span(y, self.height) {
            for column in span(x, self.width) {
                let (across, down) = (column as f64 + 0.5 - x, row as f64 + 0.5 - y);
                let depth = radius + 0.5 - (across * across + down * down).sqrt();
                if depth <= 0.0 {
                    continue;
                }
                let cover = depth.min(1.0);
                let core = (depth - rim).clamp(0.0, 1.0) / cover;
                let brightness = RIM_BRIGHTNESS + (1.0 - RIM_BRIGHTNESS) * core;
                let pixel = &mut self.pixels[row * self.width + column];
                let under = f64::from(pixel[3]) / 255.0 * (1.0 - cover);
                for (value, own) in pixel.iter_mut().zip(self.colours[colour]) {
                    let sum = f64::from(own) * brightness * cover + f64::from(*value) * under;
                    *value = (sum / (cover + under)).round() as u8;
                }
                pixel[3] = ((cover + under) * 255.0).round() as u8;
            }
        }
    }
}
