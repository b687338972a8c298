//! Shares of the tissue, and the density of points within each area.

use std::collections::{BTreeMap, HashMap};
use std::io;

use fimbria_formats::bundle::{Finding, FindingKind, Manifest};
use fimbria_formats::findings::{
    BLOCK_SIDE, Block, Densities, Density, FindingLayers, FindingPoints, Layer, Statistics,
};
use fimbria_formats::parallel::in_parallel;

use super::planes::Planes;
use super::{Analysis, rounded};

const UM2_PER_MM2: f64 = 1e6;

/// `planes` has those of every stage.
pub fn of(analysis: &Analysis, manifest: &Manifest, planes: &[Planes]) -> io::Result<Statistics> {
    let area_um2 = |name: &String| analysis.totals.get(name).and_then(|total| total.area_um2);
    let types = manifest.tissue_types();
    let tissue_findings = Vec::from_iter(types.iter().map(|it| it.name.clone()));
    let tissue_um2 =
        types.first().map(|_| rounded(tissue_findings.iter().filter_map(area_um2).sum()));
    let gate = types.first().and_then(|it| manifest.stage(&it.stage)?.within.as_ref());
    let encloses =
        |it: &Finding| gate.is_some_and(|gate| gate.stage == it.stage && gate.class == it.class);
    let share = |Finding { name, .. }: &Finding| {
        Some((name.clone(), rounded(area_um2(name)? / tissue_um2.filter(|um2| *um2 > 0.0)?)))
    };
    let shares = manifest.findings.iter().filter(|it| !encloses(it)).filter_map(share).collect();

    let mut densities = BTreeMap::new();
    for stage in &manifest.stages {
        let is_own = |of: &&FindingPoints| {
            manifest.finding(&of.finding).is_some_and(|finding| finding.stage == stage.name)
        };
        let own: Vec<_> = analysis.points.iter().filter(is_own).collect();
        let gate = planes.iter().find_map(|planes| planes.gate_of(stage));
        let areas = areas(analysis, manifest).filter(|_| !own.is_empty());
        let by_area = in_parallel(areas, |(finding, FindingLayers { mask, .. })| {
            let has_same_gate =
                manifest.stage(&finding.stage).is_some_and(|it| it.within == stage.within);
            let searched_um2 = match gate.filter(|_| !has_same_gate) {
                Some(gate) => open_area_um2(mask, gate)?,
                None => area_um2(&finding.name).unwrap_or(0.0),
            };
            Ok((&finding.name, searched_um2, counts_within(mask, &own)?))
        });
        let by_area = by_area.into_iter().collect::<io::Result<Vec<_>>>()?;
        for (index, FindingPoints { finding, .. }) in own.into_iter().enumerate() {
            let within = by_area
                .iter()
                .map(|(name, um2, counts)| ((*name).clone(), density(counts[index], *um2)));
            let within: BTreeMap<_, _> = within.collect();
            let types = || tissue_findings.iter().filter_map(|name| within.get(name));
            let tissue = tissue_um2.map(|_| {
                density(types().map(|it| it.count).sum(), types().map(|it| it.area_um2).sum())
            });
            densities.insert(finding.clone(), Densities { tissue, within });
        }
    }
    Ok(Statistics { tissue_um2, tissue_findings, shares, densities })
}

fn areas<'a>(
    analysis: &'a Analysis,
    manifest: &'a Manifest,
) -> impl Iterator<Item = (&'a Finding, &'a FindingLayers)> {
    let named = analysis.layers.iter().filter_map(|it| Some((manifest.finding(&it.finding)?, it)));
    named.filter(|(finding, _)| finding.kind == FindingKind::Area)
}

fn density(count: u64, area_um2: f64) -> Density {
    let per_mm2 = (area_um2 > 0.0).then(|| rounded(count as f64 * UM2_PER_MM2 / area_um2));
    Density { count, area_um2: rounded(area_um2), per_mm2 }
}

/// The part of a mask that passes a gate.
fn open_area_um2(mask: &Layer<u8>, gate: &Layer<u8>) -> io::Result<f64> {
    let mut pixels = 0;
    for block in mask.blocks() {
        if let (Some(inside), Some(open)) =
            (mask.block(block)?, gate.sample(mask.grid(), block.rect())?)
        {
            let both: u32 =
                inside.iter().zip(open).map(|(inside, open)| u32::from(inside & open)).sum();
            pixels += u64::from(both);
        }
    }
    Ok(pixels as f64 * mask.grid().spacing_um.pixel_area_um2())
}

/// How many points of each finding lie on the mask. One row of its blocks is held at a time.
fn counts_within(mask: &Layer<u8>, findings: &[&FindingPoints]) -> io::Result<Vec<u64>> {
    let (side, mask_um) = (i64::from(BLOCK_SIDE), mask.grid().spacing_um);
    let mut counts = vec![0; findings.len()];
    let blocks: Vec<Block> = mask.blocks().collect();
    for band in blocks.chunk_by(|a, b| a.row == b.row) {
        let read = |block: &Block| Ok((block.column, mask.block(*block)?.unwrap_or_default()));
        let values = band.iter().map(read).collect::<io::Result<HashMap<_, _>>>()?;
        let top = band[0].rect().y;
        for (count, FindingPoints { placement, points, .. }) in counts.iter_mut().zip(findings) {
            let under =
                |at: f32, own_um: f64, mask_um: f64| (f64::from(at) * own_um / mask_um) as i64;
            let row = |y| under(y, placement.spacing_um.y, mask_um.y) - top;
            let first = points.partition_point(|point| row(point.y) < 0);
            for point in points[first..].iter().take_while(|point| row(point.y) < side) {
                let column = under(point.x, placement.spacing_um.x, mask_um.x);
                let at = (row(point.y) * side + column % side) as usize;
                *count += values.get(&(column / side)).map_or(0, |block| u64::from(block[at]));
            }
        }
    }
    Ok(counts)
}
