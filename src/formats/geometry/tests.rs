use proptest::prelude::*;

use super::*;

const ORIENTATIONS: [[f64; 6]; 8] = [
    [1., 0., 0., 0., 1., 0.],
    [1., 0., 0., 0., -1., 0.],
    [-1., 0., 0., 0., 1., 0.],
    [-1., 0., 0., 0., -1., 0.],
    [0., 1., 0., 1., 0., 0.],
    [0., 1., 0., -1., 0., 0.],
    [0., -1., 0., 1., 0., 0.],
    [0., -1., 0., -1., 0., 0.],
];

prop_compose! {
    fn spacing()(x in 0.1..4.0, ratio in 0.9..1.1) -> SpacingUm {
        SpacingUm { x, y: x * ratio }
    }
}

prop_compose! {
    fn placement()(x in -50.0..50.0, y in -80.0..80.0, turn in 0..8_usize, spacing_um in spacing()) -> Placement {
        Placement { origin: SlidePointMm(x, y), orientation: ORIENTATIONS[turn], spacing_um }
    }
}

prop_compose! {
    fn rect()(x in -300..300_i64, y in -300..300_i64, width in 1..200_u32, height in 1..200_u32) -> Rect {
        Rect::new(x, y, width, height)
    }
}

/// The expected point is what highdicom's `PixelToReferenceTransformer` gives for column 1000, row 200.
#[test]
fn a_pixel_centre_lies_where_the_standard_puts_it() {
    let placement = Placement {
        origin: SlidePointMm(20.0, 40.0),
        orientation: [0., -1., 0., -1., 0., 0.],
        spacing_um: SpacingUm { x: 0.25, y: 0.24 },
    };
    let SlidePointMm(x, y) = placement.to_slide(MatrixPoint { x: 1000.5, y: 200.5 });
    assert!((x - 19.952).abs() < 1e-9 && (y - 39.75).abs() < 1e-9, "{x} {y}");
}

#[test]
fn an_exact_multiple_of_the_spacing_adds_no_pixel() {
    let grid = Grid { columns: 3000, rows: 3001, spacing_um: SpacingUm::square(0.1) };
    let coarser = grid.resampled(SpacingUm::square(0.3));
    assert_eq!((coarser.columns, coarser.rows), (1000, 1001));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(256))]

    #[test]
    fn a_point_comes_back_from_the_slide(placement in placement(), x in 0.0..2e5, y in 0.0..2e5) {
        let back = placement.to_matrix(placement.to_slide(MatrixPoint { x, y }));
        prop_assert!((back.x - x).abs() < 1e-6 && (back.y - y).abs() < 1e-6);
    }

    #[test]
    fn tissue_stays_in_place_at_any_spacing(
        placement in placement(), other in spacing(), x_um in 0.0..3e4, y_um in 0.0..3e4,
    ) {
        let [a, b] = [placement, placement.resampled(other)].map(|placement| {
            placement.to_slide(MatrixPoint { x: x_um / placement.spacing_um.x, y: y_um / placement.spacing_um.y })
        });
        prop_assert!((a.0 - b.0).abs() < 1e-9 && (a.1 - b.1).abs() < 1e-9);
    }

    #[test]
    fn the_cover_holds_every_nearest_pixel_and_is_tight(rect in rect(), a in spacing(), b in spacing()) {
        let [own, other] = [a, b].map(|spacing_um| Grid { columns: 1, rows: 1, spacing_um });
        let (cover, (columns, rows)) = (own.cover(rect, &other), own.nearest(rect, &other));
        prop_assert!(columns.iter().all(|&x| rows.iter().all(|&y| cover.contains(x, y))));
        let slack = f64::from(cover.width) - f64::from(rect.width) * a.x / b.x;
        prop_assert!((-1e-5..2.0).contains(&slack));
    }

    #[test]
    fn tiles_share_out_a_rectangle(rect in rect(), side in 1..130_u32) {
        let shares = rect.tiles(side).map(|(column, row)| {
            let tile = Rect::new(column * i64::from(side), row * i64::from(side), side, side);
            rect.intersection(tile).map(Rect::pixel_count)
        });
        prop_assert_eq!(shares.sum::<Option<usize>>(), Some(rect.pixel_count()));
    }
}
