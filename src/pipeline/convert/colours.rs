//! Whether a level's pixels bear out its colour space. OpenSlide goes by the file's tag alone, and
//! nothing in a frame that is encoded anew shows that there was a doubt.

use fimbria_formats::slide::{Rgb, Space};

use super::ScannerFile;

const SAMPLED_FRAMES: usize = 16;
/// A prime, so that the samples fall in no pattern with the frame's columns.
const SAMPLE_STEP: usize = 13;
/// No channel of glass is darker.
const GLASS_LEVEL: u8 = 200;
/// One sample in so many, or more, is enough glass to judge by.
const GLASS_ONE_IN: usize = 20;

impl ScannerFile {
    /// Fails if OpenSlide misreads a level that it has to decode. Copied tiles are left for the
    /// reader of the DICOM to judge, and get a marker only if their pixels bear it out.
    pub(super) fn settle_colours(&mut self, image: usize) -> Result<(), String> {
        if self.images[image].copied.as_ref().is_some_and(|tiles| !tiles.lacks_marker) {
            return Ok(());
        }
        let samples = self.samples(image);
        let shown = Space::shown_by(&samples);
        match &mut self.images[image].copied {
            Some(tiles) if shown == Some(Space::Rgb) => tiles.mark_as_rgb(),
            None if shown == Some(Space::YCbCr) || is_rgb_read_as_ycbcr(&samples) => {
                return Err("its glass is pink, so the file states the wrong colour space".into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Scanned pixels from all over a level. A thumbnail gives none.
    fn samples(&mut self, image: usize) -> Vec<Rgb> {
        let Some(level) = self.images[image].level else { return Vec::new() };
        let (count, mut samples) = (self.images[image].frame_count(), Vec::new());
        for index in (0..count).step_by(count.div_ceil(SAMPLED_FRAMES).max(1)) {
            self.recover();
            let Ok((pixels, _)) = self.read(&self.images[image], level, index) else { continue };
            samples.extend(pixels.iter().step_by(SAMPLE_STEP).filter_map(|pixel| {
                let [alpha, colour @ ..] = pixel.to_be_bytes();
                (alpha == u8::MAX).then_some(colour)
            }));
        }
        samples
    }
}

/// Glass then overflows in red and blue, and has about half of its green.
fn is_rgb_read_as_ycbcr(samples: &[Rgb]) -> bool {
    let misread = samples.iter().filter(|it| matches!(it, [255, 100..=145, 255])).count();
    let white = samples.iter().filter(|it| it.iter().all(|value| *value >= GLASS_LEVEL)).count();
    misread > white && misread * GLASS_ONE_IN >= samples.len()
}
