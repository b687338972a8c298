//! From a finding's plane to its objects, totals and the layers that results draw.

use std::collections::HashMap;
use std::io;

use super::components::{self, Component, Label, Labeller, Sweep};
use super::outline::Tracer;
use super::planes::{FindingPlane, Planes};
use super::{Analysis, AnalysisError, Progress, Resources, Sources};
use crate::bundle::{Finding, Manifest};
use crate::findings::{BLOCK_PIXELS, FindingLayers, FindingTotal, Layer, Object};
use crate::geometry::{MatrixPoint, Placement, SlidePointMm};

const MAX_OBJECTS: usize = 500_000;
/// Specks under the least area count too, at 4 bytes each.
const MAX_FRAGMENTS: usize = 50_000_000;

pub fn measure(
    mut planes: Planes,
    sources: &Sources,
    manifest: &Manifest,
    resources: Resources<'_>,
    analysis: &mut Analysis,
) -> Result<(), AnalysisError> {
    let mut finders = Vec::new();
    // Each object with its finder and its first pixel, which also settle ties in the ranking.
    let mut ranked = Vec::new();
    for finding in &manifest.findings {
        let placement = sources.named(&finding.stage).placement();
        let (total, mask, probability) = match planes.take(&finding.name) {
            Some(FindingPlane::Area { pixels, layer, .. }) => {
                let area_um2 = pixels as f64 * placement.spacing_um.pixel_area_um2();
                (FindingTotal { count: None, area_um2 }, layer, None)
            }
            Some(FindingPlane::Objects { layer, .. }) => {
                let threshold = manifest.threshold_of(&finding.name);
                let finder = Finder { finding, threshold, placement, layer, resources };
                let (components, labeller) = finder.components()?;
                let objects: Vec<_> =
                    components.iter().map(|(_, found)| finder.object(found)).collect();
                let in_mask = objects.iter().map(|object| object.flagged || threshold.is_none());
                let (mask, probability) = finder.paint(
                    components.iter().map(|(label, _)| *label).zip(in_mask).collect(),
                    labeller,
                )?;
                let area_um2 = objects.iter().fold(0.0, |sum, object| sum + object.area_um2);
                let total = FindingTotal { count: Some(objects.len() as u64), area_um2 };
                let firsts = components.iter().map(|(_, found)| (finders.len(), found.first));
                ranked.extend(objects.into_iter().zip(firsts));
                finders.push(finder);
                (total, mask, Some(probability))
            }
            None => unreachable!("every finding names a stage, and every stage has run"),
        };
        analysis.totals.insert(finding.name.clone(), total);
        analysis.layers.push(FindingLayers { finding: finding.name.clone(), mask, probability });
    }

    ranked.sort_by(|(a, _), (b, _)| {
        b.probability.total_cmp(&a.probability).then(b.area_um2.total_cmp(&a.area_um2))
    });
    let mut tracers: Vec<_> = finders.iter().map(|finder| Tracer::new(&finder.layer)).collect();
    let flagged = ranked.iter_mut().filter(|(object, _)| object.flagged);
    for (object, (finder, first)) in flagged.take(Object::MAX_OUTLINED) {
        let corners = tracers[*finder].outline(*first, Object::MAX_OUTLINE_POINTS)?;
        object.outline_mm =
            corners.into_iter().map(|corner| finders[*finder].placement.to_slide(corner)).collect();
    }
    analysis.objects = ranked.into_iter().map(|(object, _)| object).collect();
    Ok(())
}

/// Finds the objects of one finding.
struct Finder<'a> {
    finding: &'a Finding,
    threshold: Option<f64>,
    placement: Placement,
    layer: Layer<f32>,
    resources: Resources<'a>,
}

impl Finder<'_> {
    /// The components that are large enough, in raster order, and what resolves their runs' labels.
    fn components(&self) -> Result<(Vec<(Label, Component)>, Labeller), AnalysisError> {
        let min_area_um2 = self.finding.min_area_um2.unwrap_or(0.0);
        let is_large = |(_, found): &(Label, Component)| self.area_um2(found) >= min_area_um2;
        let too_many = |limit, what| AnalysisError::TooMany {
            finding: self.finding.name.clone(),
            limit,
            what,
        };
        let (mut sweep, mut components) = (Sweep::default(), Vec::new());
        let bands = components::bands(&self.layer);
        let total = bands.len();
        for (done, band) in bands.enumerate() {
            components.extend(sweep.add(&band?).filter(is_large));
            if components.len() > MAX_OBJECTS {
                return Err(too_many(MAX_OBJECTS, "objects"));
            }
            if sweep.labeller.label_count() > MAX_FRAGMENTS {
                return Err(too_many(MAX_FRAGMENTS, "fragments"));
            }
            self.report(done, total * 2);
        }
        components.extend(sweep.finish().filter(is_large));
        components.sort_unstable_by_key(|(label, _)| *label);
        Ok((components, sweep.labeller))
    }

    fn object(&self, found: &Component) -> Object {
        let pixels = found.pixels as f64;
        // Rounded before the comparison, so that the figure in a result is the one that decided.
        let probability = rounded(found.value_sum / pixels);
        let centroid = MatrixPoint { x: found.x_sum / pixels, y: found.y_sum / pixels };
        let SlidePointMm(x, y) = self.placement.to_slide(centroid);
        Object {
            finding: self.finding.name.clone(),
            probability,
            area_um2: self.area_um2(found),
            centroid_mm: SlidePointMm(rounded(x), rounded(y)),
            flagged: self.threshold.is_some_and(|threshold| probability >= threshold),
            outline_mm: Vec::new(),
        }
    }

    /// Sweeps again, now knowing which components are objects and whether the mask holds them.
    /// Returns the mask and the probabilities.
    fn paint(
        &self,
        objects: HashMap<Label, bool>,
        mut finished: Labeller,
    ) -> io::Result<(Layer<u8>, Layer<u8>)> {
        let new_layer = || Layer::new(*self.layer.grid(), self.resources.scratch);
        let (mut mask, mut probability) = (new_layer()?, new_layer()?);
        let mut labeller = Labeller::default();
        let bands = components::bands(&self.layer);
        let total = bands.len();
        for (done, band) in bands.enumerate() {
            let band = band?;
            let mut painted =
                vec![(vec![0; BLOCK_PIXELS], vec![0; BLOCK_PIXELS]); band.blocks.len()];
            band.for_each_run(|run| {
                let label = finished.resolve(labeller.label(&run, |_, _| {}));
                let Some(&is_in_mask) = objects.get(&label) else { return };
                let (index, pixels) = run.place;
                let (mask, probability) = &mut painted[index];
                mask[pixels.clone()].fill(is_in_mask.into());
                for (byte, value) in probability[pixels].iter_mut().zip(run.values) {
                    *byte = ((value * 255.0 + 0.5) as u8).max(1);
                }
            });
            for ((block, _), (mask_block, probability_block)) in band.blocks.iter().zip(painted) {
                mask.put(*block, &mask_block)?;
                probability.put(*block, &probability_block)?;
            }
            self.report(total + done, total * 2);
        }
        Ok((mask, probability))
    }

    fn area_um2(&self, found: &Component) -> f64 {
        rounded(found.pixels as f64 * self.placement.spacing_um.pixel_area_um2())
    }

    fn report(&self, done: usize, total: usize) {
        let step = &format!("{} objects", self.finding.name);
        (self.resources.progress)(Progress { step, done: done as u64 + 1, total: total as u64 });
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
