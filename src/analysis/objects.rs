//! From a finding's plane to its objects, totals and the layers that results draw.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::components::{Component, Label, Labeller, Sweep};
use super::outline::Tracer;
use super::planes::{FindingPlane, Planes};
use super::runs::RunLayer;
use super::{Analysis, AnalysisError, Progress, Resources, Sources, rounded};
use crate::bundle::{Finding, Manifest};
use crate::findings::{BLOCK_PIXELS, FindingLayers, FindingTotal, Layer, Object};
use crate::geometry::{MatrixPoint, Placement, SlidePointMm};
use crate::sync::in_parallel;

const MAX_OBJECTS: usize = 500_000;
/// Specks under the least area count too, at 4 bytes each.
const MAX_FRAGMENTS: usize = 50_000_000;

/// What became of one finding.
struct Measured {
    total: FindingTotal,
    layers: FindingLayers,
    /// Best first, the flagged ones with outlines up to the limit.
    objects: Vec<Object>,
}

/// `planes` has those of every stage.
pub fn measure(
    planes: &mut [Planes],
    sources: &Sources,
    manifest: &Manifest,
    resources: Resources<'_>,
    analysis: &mut Analysis,
) -> Result<(), AnalysisError> {
    let taken = manifest.findings.iter().filter_map(|finding| {
        Some((finding, planes.iter_mut().find_map(|planes| planes.take(&finding.name))?))
    });
    let bands = BandCount::default();
    let measured = in_parallel(taken, |(finding, plane)| {
        let placement = sources.named(&finding.stage).placement();
        match plane {
            FindingPlane::Area { pixels, layer, .. } => {
                let area_um2 = pixels.into_inner() as f64 * placement.spacing_um.pixel_area_um2();
                Ok(Measured {
                    total: FindingTotal { count: None, area_um2: Some(area_um2) },
                    layers: FindingLayers {
                        finding: finding.name.clone(),
                        mask: layer,
                        probability: None,
                    },
                    objects: Vec::new(),
                })
            }
            FindingPlane::Objects { layer, .. } => {
                let threshold = manifest.threshold_of(&finding.name);
                Finder { finding, threshold, placement, layer, resources, bands: &bands }.measure()
            }
        }
    });
    for measured in measured {
        let Measured { total, layers, objects } = measured?;
        analysis.totals.insert(layers.finding.clone(), total);
        analysis.layers.push(layers);
        analysis.objects.extend(objects);
    }
    // The sort is stable, so ties go by finding and then by first pixel.
    analysis.objects.sort_by(best_first);
    let mut outlined: Vec<_> =
        analysis.objects.iter_mut().filter(|object| !object.outline_mm.is_empty()).collect();
    outlined.sort_by_key(|object| !object.flagged);
    outlined
        .into_iter()
        .skip(Object::MAX_OUTLINED)
        .for_each(|object| object.outline_mm = Vec::new());
    Ok(())
}

fn best_first(a: &Object, b: &Object) -> Ordering {
    b.probability.total_cmp(&a.probability).then(b.area_um2.total_cmp(&a.area_um2))
}

/// Finds the objects of one finding.
struct Finder<'a> {
    finding: &'a Finding,
    threshold: Option<f64>,
    placement: Placement,
    layer: RunLayer,
    resources: Resources<'a>,
    bands: &'a BandCount,
}

/// The progress of all findings together. Each band is swept twice.
#[derive(Default)]
struct BandCount {
    done: AtomicU64,
    total: AtomicU64,
}

impl Finder<'_> {
    fn measure(&self) -> Result<Measured, AnalysisError> {
        let (components, labeller) = self.components()?;
        let mut found: Vec<_> =
            components.iter().map(|(_, found)| (self.object(found), found.first)).collect();
        let is_in_mask = |object: &Object| object.flagged || self.threshold.is_none();
        let in_mask = found.iter().map(|(object, _)| is_in_mask(object));
        let labels = components.iter().map(|(label, _)| *label);
        let (mask, probability) = self.paint(labels.zip(in_mask).collect(), labeller)?;
        let area_um2 = found.iter().fold(0.0, |sum, (object, _)| sum + object.area_um2);

        found.sort_by(|(a, _), (b, _)| best_first(a, b));
        let masked = found.iter_mut().filter(|(object, _)| is_in_mask(object));
        let mut outlined: Vec<_> = masked.take(Object::MAX_OUTLINED).collect();
        // From the top down, so that neighbours find their blocks in the tracer's cache.
        outlined.sort_by_key(|(_, (x, y))| (*y, *x));
        let mut tracer = Tracer::new(&mask);
        for (object, first) in outlined {
            let corners = tracer.outline(*first, Object::MAX_OUTLINE_POINTS)?;
            object.outline_mm =
                corners.into_iter().map(|corner| self.placement.to_slide(corner)).collect();
        }
        Ok(Measured {
            total: FindingTotal { count: Some(found.len() as u64), area_um2: Some(area_um2) },
            layers: FindingLayers {
                finding: self.finding.name.clone(),
                mask,
                probability: Some(probability),
            },
            objects: found.into_iter().map(|(object, _)| object).collect(),
        })
    }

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
        let bands = self.layer.bands();
        self.bands.total.fetch_add(2 * bands.len() as u64, Relaxed);
        for band in bands {
            band?.for_each_run(|run| sweep.add(run.y, run.columns, run.probability_sum));
            components.extend(sweep.settled().filter(is_large));
            if components.len() > MAX_OBJECTS {
                return Err(too_many(MAX_OBJECTS, "objects"));
            }
            if sweep.labeller.label_count() > MAX_FRAGMENTS {
                return Err(too_many(MAX_FRAGMENTS, "fragments"));
            }
            self.report_band();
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
        let (mask, probability) = (new_layer()?, new_layer()?);
        let mut labeller = Labeller::default();
        for band in self.layer.bands() {
            let band = band?;
            let mut painted =
                vec![(vec![0; BLOCK_PIXELS], vec![0; BLOCK_PIXELS]); band.blocks().len()];
            band.for_each_run(|run| {
                let label = finished.resolve(labeller.label(run.y, run.columns, |_, _| {}));
                let Some(&is_in_mask) = objects.get(&label) else { return };
                let (index, pixels) = run.place;
                let (mask, probability) = &mut painted[index];
                mask[pixels.clone()].fill(is_in_mask.into());
                probability[pixels].copy_from_slice(run.bytes);
            });
            for (block, (mask_block, probability_block)) in band.blocks().zip(painted) {
                mask.put(block, &mask_block)?;
                probability.put(block, &probability_block)?;
            }
            self.report_band();
        }
        Ok((mask, probability))
    }

    fn area_um2(&self, found: &Component) -> f64 {
        rounded(found.pixels as f64 * self.placement.spacing_um.pixel_area_um2())
    }

    fn report_band(&self) {
        let (done, total) =
            (self.bands.done.fetch_add(1, Relaxed) + 1, self.bands.total.load(Relaxed));
        (self.resources.progress)(Progress { step: "objects", done, total });
    }
}
