//! The one matrix on which the console shows a slide and all that was found on it.

use fimbria_formats::geometry::{Grid, SpacingUm};
use fimbria_formats::slide::{Level, Slide};

pub struct Pyramid {
    /// The finest level's extent, in square pixels.
    pub grid: Grid,
    /// Finest first.
    pub levels: Vec<Level>,
}

impl Pyramid {
    /// The levels that lie where `anchor` does. A result is pinned to the corner of the level that
    /// was analysed, so any other would show the tissue beside it.
    pub fn of(slide: &Slide, anchor: Option<&Level>) -> Option<Self> {
        let mut believed = slide.levels().iter().filter(|level| slide.believes_spacing(level));
        let anchor = anchor.or(believed.clone().next())?;
        let levels: Vec<_> = (believed.by_ref())
            .filter(|level| level.has_corner_of(anchor))
            .filter(|level| level.placement.orientation == anchor.placement.orientation)
            .cloned()
            .collect();
        let finest = levels.first()?.grid;
        let spacing_um = SpacingUm::square(finest.spacing_um.x.min(finest.spacing_um.y));
        Some(Self { grid: finest.resampled(spacing_um), levels })
    }

    /// The matrix after so many halvings.
    pub fn halved(&self, times: u8) -> Grid {
        self.grid.resampled(SpacingUm::square(self.grid.spacing_um.x * f64::from(times).exp2()))
    }
}
