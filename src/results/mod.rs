//! Writes findings as DICOM objects, outlines and pictures. docs/results.md describes them.

mod annotations;
mod codes;
pub mod colour;
mod common;
mod description;
mod exchange;
mod overlay;
pub mod overview;
mod parameters;
mod report;
mod segmentation;
mod shrink;
mod subject;
mod summary;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::bundle::{Finding, Manifest};
use crate::findings::{CloseUp, FindingLayers, Object, Outcome, Overview, ResultFile, Verdict};
use crate::slide::{Level, Slide};
use common::Common;
use segmentation::{Kind, Series};

/// The DICOM objects that are written only on request. They change nothing in the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Extras {
    /// Also write the outlines as DICOM Microscopy Bulk Simple Annotations
    #[arg(long)]
    pub annotations: bool,
    /// Also write a picture of the result as a DICOM Secondary Capture
    #[arg(long)]
    pub summary: bool,
}

pub struct Inputs<'a> {
    pub slide: &'a Slide,
    pub manifest: &'a Manifest,
    /// Complete but for `files` and `timings`.
    pub outcome: &'a Outcome,
    /// The level that the verdict's stage, else the first, read or would have read.
    pub level: Option<&'a Level>,
    /// Each finding's pixels, with the level that its stage read. Empty if no network ran.
    pub layers: &'a [(FindingLayers, &'a Level)],
    pub overview: Option<&'a Overview>,
    pub close_ups: &'a [CloseUp],
    /// Every UID derives from it, so that a job run twice writes the same objects.
    pub uid_seed: uuid::Uuid,
    pub extras: Extras,
}

/// Writes and syncs every result but `result.json`. Reads no source file.
pub fn write(inputs: &Inputs<'_>, folder: &Path) -> io::Result<Vec<ResultFile>> {
    let common = Common::new(inputs);
    let mut files = Vec::new();
    for (finding, layers, level) in inputs.drawn() {
        let probability = layers.probability.as_ref().filter(|_| inputs.decides(finding));
        for (kind, layer) in [(Kind::Binary, Some(&layers.mask)), (Kind::Fractional, probability)] {
            if let Some(layer) = layer {
                files
                    .extend(Series { common: &common, finding, kind, level }.write(layer, folder)?);
            }
        }
    }
    // Its evidence leaves the extras out, which most destinations never get.
    let report = report::write(&common, &files, folder)?;
    if let Some(level) = inputs.level.filter(|_| inputs.extras.annotations) {
        files.extend(annotations::write(&common, level, folder)?);
    }
    files.extend(exchange::write(inputs, folder)?);
    if let Some(overview) = inputs.overview {
        files.push(overlay::write(inputs, overview, folder)?);
        files.push(overview::write(overview, folder)?);
    }
    for close_up in inputs.close_ups {
        files.push(overlay::close_up::write(inputs, close_up, folder)?);
    }
    if inputs.extras.summary {
        files.push(summary::write(&common, folder)?);
    }
    files.push(report);
    Ok(files)
}

impl Inputs<'_> {
    fn verdict(&self) -> Verdict {
        self.outcome.judgement.verdict()
    }

    fn is_assessed(&self) -> bool {
        self.verdict() != Verdict::NotAssessed
    }

    /// A finding's objects that have an outline, best first, each with its place in `result.json`.
    fn outlined(&self, finding: &Finding) -> impl Iterator<Item = (usize, &Object)> {
        let placed = (1..).zip(&self.outcome.objects);
        placed.filter(|(_, object)| !object.outline_mm.is_empty() && object.finding == finding.name)
    }

    /// Whether the score is this finding's.
    fn decides(&self, finding: &Finding) -> bool {
        self.manifest.verdict.as_ref().is_some_and(|rule| rule.finding == finding.name)
    }

    /// The findings whose pixels are shown, in the bundle's order. A slide that was not assessed has
    /// none, since an empty overlay would look like an all-clear.
    fn drawn(&self) -> impl Iterator<Item = (&Finding, &FindingLayers, &Level)> {
        self.manifest.findings.iter().filter(|_| self.is_assessed()).filter_map(|finding| {
            let found = self.layers.iter().find(|(layers, _)| layers.finding == finding.name);
            found.map(|(layers, level)| (finding, layers, *level))
        })
    }
}
