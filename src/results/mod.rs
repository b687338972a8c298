//! Writes findings as Segmentations, a Structured Report and pictures. docs/results.md describes them.

mod codes;
mod colour;
mod common;
mod description;
mod overlay;
mod parameters;
mod report;
mod segmentation;
mod shrink;
mod subject;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use crate::bundle::{Finding, Manifest};
use crate::findings::{CloseUp, FindingLayers, Outcome, Overview, ResultFile, Verdict};
use crate::slide::{Level, Slide};
use common::Common;
use segmentation::{Kind, Series};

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
    let report = report::write(&common, &files, folder)?;
    if let Some(overview) = inputs.overview {
        files.push(overlay::write(inputs, overview, folder)?);
    }
    for close_up in inputs.close_ups {
        files.push(overlay::close_up::write(inputs, close_up, folder)?);
    }
    files.push(report);
    Ok(files)
}

impl Inputs<'_> {
    fn verdict(&self) -> Verdict {
        self.outcome.judgement.verdict()
    }

    /// Whether the score is this finding's.
    fn decides(&self, finding: &Finding) -> bool {
        self.manifest.verdict.as_ref().is_some_and(|rule| rule.finding == finding.name)
    }

    /// The findings whose pixels are shown, in the bundle's order. A slide that was not assessed has
    /// none, since an empty overlay would look like an all-clear.
    fn drawn(&self) -> impl Iterator<Item = (&Finding, &FindingLayers, &Level)> {
        let assessed = self.verdict() != Verdict::NotAssessed;
        self.manifest.findings.iter().filter(move |_| assessed).filter_map(|finding| {
            let found = self.layers.iter().find(|(layers, _)| layers.finding == finding.name);
            found.map(|(layers, level)| (finding, layers, *level))
        })
    }
}
