//! Seams: of blocks in labelling and tracing, and of windows in assembly.

use std::collections::{BTreeSet, HashMap};

use fimbria_formats::bundle::Stage;
use fimbria_formats::findings::{BLOCK_PIXELS, Block, Layer};
use fimbria_formats::geometry::{Grid, MatrixPoint, Rect, SpacingUm};
use proptest::prelude::*;

use super::assembly::Assembly;
use super::components::{Component, Sweep};
use super::enclosure::Enclosed;
use super::outline::Tracer;
use super::runs::RunLayer;
use super::windows::{Readiness, Tiling};

/// A patch that lies on the corner where four blocks meet.
const PATCH: Rect = Rect::new(112, 240, 32, 32);

/// The values as runs, and as a mask.
fn layers_with(rect: Rect, values: &[f32]) -> (RunLayer, Layer<u8>) {
    let grid = Grid { columns: 4096, rows: 4096, spacing_um: SpacingUm::square(1.0) };
    let scratch = std::env::temp_dir();
    let (runs, mask) =
        (RunLayer::new(grid, &scratch).unwrap(), Layer::new(grid, &scratch).unwrap());
    for block in Block::touching(rect) {
        let mut pixels = vec![0.0; BLOCK_PIXELS];
        rect.copy(values, block.rect(), &mut pixels);
        runs.put(block, &pixels, &[1; BLOCK_PIXELS], 0.0).unwrap();
        mask.put(block, &pixels.iter().map(|value| u8::from(*value > 0.0)).collect::<Vec<_>>())
            .unwrap();
    }
    (runs, mask)
}

fn swept(layer: &RunLayer) -> Vec<Component> {
    let (mut sweep, mut found) = (Sweep::default(), Vec::new());
    for band in layer.bands() {
        band.unwrap().for_each_run(|run| sweep.add(run.y, run.columns, run.probability_sum));
        found.extend(sweep.settled());
    }
    found.extend(sweep.finish());
    found.sort_by_key(|(label, _)| *label);
    found.into_iter().map(|(_, component)| component).collect()
}

/// Components as (row, column) sets in raster order, by a flood fill that knows no blocks.
fn flooded(mut left: BTreeSet<(i64, i64)>) -> Vec<BTreeSet<(i64, i64)>> {
    let mut components = Vec::new();
    while let Some(seed) = left.pop_first() {
        let (mut component, mut frontier) = (BTreeSet::new(), vec![seed]);
        while let Some((y, x)) = frontier.pop() {
            component.insert((y, x));
            let around = (-1..=1).flat_map(|down| (-1..=1).map(move |right| (y + down, x + right)));
            frontier.extend(around.filter(|pixel| left.remove(pixel)));
        }
        components.push(component);
    }
    components
}

fn encloses(ring: &[MatrixPoint], (y, x): (i64, i64)) -> bool {
    let (x, y) = (x as f64 + 0.5, y as f64 + 0.5);
    let edges = ring.iter().zip(ring.iter().cycle().skip(1));
    let crossed = edges
        .filter(|(a, b)| (a.y > y) != (b.y > y) && x < a.x + (y - a.y) / (b.y - a.y) * (b.x - a.x));
    crossed.count() % 2 == 1
}

fn speckles() -> impl Strategy<Value = Vec<f32>> {
    (0.3..0.8_f32).prop_flat_map(|cut| {
        let pixel = (0.0..1.0_f32).prop_map(move |value| if value > cut { value } else { 0.0 });
        prop::collection::vec(pixel, PATCH.pixel_count())
    })
}

fn stage(window: u32, margin: u32, overlap: f64) -> Stage {
    let text = format!(
        "name='s'\nfile='s'\nspacing_um=1\nclasses=['c']\nwindow={window}\nmargin={margin}\noverlap={overlap}"
    );
    toml::from_str(&text).unwrap()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(48))]

    #[test]
    fn enclosed_blocks_are_those_that_a_flood_leaves_dry(
        walls in prop::collection::btree_set((0..9_i64, 0..9_i64), 0..110)
    ) {
        let field = (-1..10).flat_map(|row| (-1..10).map(move |column| (row, column)));
        let mut dry: BTreeSet<_> = field.clone().filter(|it| !walls.contains(it)).collect();
        let mut frontier = vec![(-1, -1)];
        while let Some((y, x)) = frontier.pop() {
            if dry.remove(&(y, x)) {
                frontier.extend([(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]);
            }
        }
        let block = |(row, column)| Block { row, column };
        let enclosed = Enclosed::by(&walls.iter().copied().map(block).collect());
        prop_assert!(enclosed.blocks().eq(dry.iter().copied().map(block)));
        prop_assert_eq!(enclosed.count(), dry.len() as u64);
        prop_assert!(field.into_iter().all(|it| enclosed.contains(block(it)) == dry.contains(&it)));
    }

    #[test]
    fn components_and_outlines_ignore_block_seams(values in speckles()) {
        let places = (PATCH.y..PATCH.bottom()).flat_map(|y| (PATCH.x..PATCH.right()).map(move |x| (y, x)));
        let set: HashMap<_, _> = places.zip(values.iter().copied()).filter(|(_, value)| *value > 0.0).collect();
        let ((runs, layer), expected) = (layers_with(PATCH, &values), flooded(set.keys().copied().collect()));
        let found = swept(&runs);
        prop_assert_eq!(found.len(), expected.len());
        for (found, pixels) in found.iter().zip(&expected) {
            prop_assert_eq!(Some(&(found.first.1, found.first.0)), pixels.first());
            prop_assert_eq!(found.pixels as usize, pixels.len());
            prop_assert_eq!(found.x_sum, pixels.iter().map(|(_, x)| *x as f64 + 0.5).sum::<f64>());
            prop_assert_eq!(found.y_sum, pixels.iter().map(|(y, _)| *y as f64 + 0.5).sum::<f64>());
            prop_assert_eq!(found.value_sum, pixels.iter().map(|pixel| f64::from(set[pixel])).sum::<f64>());
            if pixels.len() <= 50 {
                let ring = Tracer::new(&layer).outline(found.first, 5000).unwrap();
                prop_assert!(pixels.iter().all(|&pixel| encloses(&ring, pixel)));
            }
        }
    }

    /// The blocks straddle two strips, and the windows are answered last to first.
    #[test]
    fn each_block_comes_once_with_its_own_pixels(
        core in 40..400_u32, margin in 0..40_u32, overlap in prop::sample::select(vec![0.0, 0.3, 0.5, 0.75]),
        left in prop::sample::select(vec![0, 5950]),
    ) {
        let value = |x: i64, y: i64| ((x * 7 + y * 13) % 256) as f32 / 256.0;
        let image = |rect: Rect| -> Vec<f32> {
            (rect.y..rect.bottom()).flat_map(|y| (rect.x..rect.right()).map(move |x| value(x, y))).collect()
        };
        let tiling = Tiling::of(&[stage(core + 2 * margin, margin, overlap)])[0];
        let mut blocks: BTreeSet<_> = Block::touching(Rect::new(left, 0, 400, 200)).collect();
        let assembly = Assembly::new(tiling, 1);
        for window in tiling.windows(&blocks).collect::<Vec<_>>().into_iter().rev() {
            let answer = image(window.core);
            for block in window.blocks {
                if let Some(means) = assembly.add(block, window.core, Some(&answer)) {
                    prop_assert!(blocks.remove(&block));
                    prop_assert!(means == image(block.rect()));
                }
            }
        }
        prop_assert!(blocks.is_empty());
    }

    #[test]
    fn a_later_stage_gets_each_window_once_and_only_after_its_blocks(
        cores in (100..900_u32, 100..900_u32), overlap in prop::sample::select(vec![0.0, 0.5]),
        order in Just(Vec::from_iter(Block::touching(Rect::new(0, 0, 9600, 500)))).prop_shuffle(),
    ) {
        let tiling = Tiling::of(&[stage(cores.0, 0, 0.0), stage(cores.1, 0, overlap)])[1];
        let order = &order[..200];
        let all = BTreeSet::from_iter(order.iter().copied());
        let (mut readiness, mut released) = (Readiness::new(tiling), Vec::new());
        for (index, block) in order.iter().enumerate() {
            for window in readiness.after(&[*block], &all) {
                prop_assert!(window.blocks.iter().all(|block| order[..=index].contains(block)));
                released.push((window.core.y, window.core.x, window.blocks));
            }
        }
        let mut expected: Vec<_> = tiling.windows(&all).map(|window| (window.core.y, window.core.x, window.blocks)).collect();
        released.sort();
        expected.sort();
        prop_assert_eq!(released, expected);
    }
}

#[test]
fn a_long_outline_is_simplified_to_within_a_pixel_or_to_the_limit() {
    let (rect, radius) = (Rect::new(0, 0, 1000, 1000), 480.0);
    let from_centre = |x: f64, y: f64| (x - 500.0).hypot(y - 500.0);
    let disc = (0..1_000_000)
        .map(|at| from_centre(f64::from(at % 1000) + 0.5, f64::from(at / 1000) + 0.5) < radius);
    let (runs, layer) = layers_with(rect, &disc.map(f32::from).collect::<Vec<_>>());
    let first = swept(&runs)[0].first;

    let ring = Tracer::new(&layer).outline(first, 5000).unwrap();
    assert!(ring.iter().all(|point| (from_centre(point.x, point.y) - radius).abs() < 1.0));
    let edges = ring.iter().zip(ring.iter().cycle().skip(1));
    let area = edges.map(|(a, b)| a.x * b.y - b.x * a.y).sum::<f64>() / 2.0;
    assert!((area / (std::f64::consts::PI * radius * radius) - 1.0).abs() < 0.002, "{area}");

    assert!((4..=20).contains(&Tracer::new(&layer).outline(first, 20).unwrap().len()));
}
