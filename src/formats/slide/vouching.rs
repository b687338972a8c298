//! Whether one level is sharp enough to show what another lacks.

use super::{Level, Wholeness};

/// Colour goes this far past tissue's edge, since it is stored at half the resolution.
pub const BLUR_PX: f64 = 3.0;
/// Over a patch of this side, the faint tint that JPEG carries further averages out.
pub const PATCH_PX: u32 = 4;

impl Level {
    /// Whether, by their headers, it could show that `analysed` lacks a part.
    pub fn may_vouch_for(&self, analysed: &Self) -> bool {
        self.wholeness == Wholeness::Whole && self.is_sharp_enough_for(analysed)
    }

    /// Whether one absent frame of `analysed` would hold a whole patch of this level, wherever it lies.
    pub fn is_sharp_enough_for(&self, analysed: &Self) -> bool {
        let (columns, rows) = analysed.tile_size;
        let scale = self.grid.spacing_um.coarsest() / analysed.grid.spacing_um.coarsest();
        f64::from(columns.min(rows)) / scale >= 2.0 * (BLUR_PX + f64::from(PATCH_PX))
    }
}
