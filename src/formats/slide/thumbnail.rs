//! Lays a thumbnail over a slide's finest level, to check a level that no other can.

use super::acquisition::{agree, contradict};
use super::{Instance, Level};
use crate::geometry::SpacingUm;

/// Rounding its size changes its sides by no more than this.
const ROUNDING_PX: f64 = 1.5;

/// The thumbnail as a level from the corner of `finest`, if it is of that scan and has its shape.
/// Writers give thumbnails another origin, or no spacing.
pub(super) fn as_level(thumbnail: &Instance, finest: &Level) -> Option<Level> {
    let (own, other) = (&thumbnail.header, &finest.lead().header);
    let is_same_scan = (own.series_uid == other.series_uid
        || agree(&own.frame_of_reference_uid, &other.frame_of_reference_uid)
        || agree(&own.image.acquisition_uid, &other.image.acquisition_uid))
        && !contradict(&own.image.acquisition_uid, &other.image.acquisition_uid);
    is_same_scan.then_some(())?;

    let mut laid = thumbnail.clone();
    let SpacingUm { x, y } = spacing_over(thumbnail, finest)?;
    laid.header.image.pixel_spacing = [y, x].map(|um| (um / 1000.0).to_string()).into();
    let mut level = Level::new(&[laid]).ok()?;
    let is_turned = !own.image.orientation.is_empty()
        && level.placement.orientation != finest.placement.orientation;
    level.placement = finest.placement.resampled(level.grid.spacing_um);
    (!is_turned).then_some(level)
}

/// Its own spacing if that fits the level, less any padding. Otherwise the one that makes it fit.
fn spacing_over(thumbnail: &Instance, finest: &Level) -> Option<SpacingUm> {
    let (image, grid) = (&thumbnail.header.image, finest.grid);
    let (columns, rows) = (f64::from(image.matrix_size.0), f64::from(image.matrix_size.1));
    let fits = |spacing_um: &SpacingUm, may_be_padded: bool| {
        let along = |own_px: f64, own_um: f64, pixels: u32, tile: u32, um: f64| {
            let padding = if may_be_padded && pixels.is_multiple_of(tile) { 2 * tile } else { 0 };
            let short_px = f64::from(pixels) * um / own_um - own_px;
            (-ROUNDING_PX..=ROUNDING_PX + f64::from(padding) * um / own_um).contains(&short_px)
        };
        along(columns, spacing_um.x, grid.columns, finest.tile_size.0, grid.spacing_um.x)
            && along(rows, spacing_um.y, grid.rows, finest.tile_size.1, grid.spacing_um.y)
    };
    let scale = f64::from(grid.columns.max(grid.rows)) / columns.max(rows);
    let fitted = SpacingUm { x: grid.spacing_um.x * scale, y: grid.spacing_um.y * scale };
    let stated = image.spacing_um().filter(|stated| fits(stated, true));
    stated.or(Some(fitted).filter(|fitted| fits(fitted, false)))
}
