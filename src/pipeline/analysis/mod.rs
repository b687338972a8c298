//! Computes findings: tissue → windows → stages → layers → objects and points → statistics.

mod assembly;
mod close_up;
mod colour_and_sharpness;
mod comparison;
mod components;
mod cross_level_check;
mod cuts;
mod enclosure;
mod likeness;
mod limits;
mod lost_fragments;
mod miniature;
mod novelty;
mod objects;
mod outline;
mod overview;
mod pass;
mod peaks;
mod planes;
mod points;
mod runs;
mod source;
mod specks;
mod stage;
mod statistics;
mod survey;
#[cfg(test)]
mod tests;
mod tissue;
mod unread;
mod windows;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Instant;

pub use colour_and_sharpness::Reading;
pub(crate) use cuts::MIN_CUT_UM;
use enclosure::Enclosed;
use fimbria_formats::bundle::{Manifest, Stage};
use fimbria_formats::findings::{
    CloseUp, FindingLayers, FindingPoints, FindingTotal, LimitsReport, Object, Overview,
    StageCoverage, Statistics, Timings,
};
use fimbria_formats::slide::Slide;
pub use limits::Regions;
use planes::Planes;
pub use source::Sources;
use stage::StageRun;
pub use survey::tissue_blocks;
pub(crate) use tissue::is_surely_stained;
use windows::Tiling;

use crate::engine::{NetworkError, Networks};

/// How far a job is.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// A stage's name, or a later step's.
    pub step: &'a str,
    pub done: u64,
    pub total: u64,
}

pub type OnProgress<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

/// What the machine lends to an analysis.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    pub threads: usize,
    /// A folder for the layers' nameless files.
    pub scratch: &'a Path,
    pub progress: OnProgress<'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    #[error("The network of stage {stage:?} {cause}.")]
    Network { stage: String, cause: NetworkError },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Default)]
pub struct Analysis {
    /// Best first.
    pub objects: Vec<Object>,
    pub totals: BTreeMap<String, FindingTotal>,
    pub layers: Vec<FindingLayers>,
    pub points: Vec<FindingPoints>,
    pub statistics: Statistics,
    pub overview: Option<Overview>,
    pub close_ups: Vec<CloseUp>,
    pub stages: Vec<StageCoverage>,
    pub tissue_mm2: f64,
    /// Sentences on what was not seen.
    pub gaps: Vec<String>,
    pub limits: Option<LimitsReport>,
    pub timings: Timings,
}

/// Runs the bundle's stages in order, each with its network, and measures its findings.
pub fn analyse(
    slide: &Slide,
    sources: &Sources,
    manifest: &Manifest,
    networks: &Networks,
    resources: Resources<'_>,
) -> Result<Analysis, AnalysisError> {
    let mut analysis = Analysis::default();
    let started = Instant::now();
    let (stages, busy_before) = (&manifest.stages, networks.busy());
    let planes = stages.iter().map(|stage| {
        Planes::wanted_of(stage, manifest, *sources.named(&stage.name).grid(), resources.scratch)
    });
    let mut planes = planes.collect::<io::Result<Vec<_>>>()?;
    let (mut network_gaps, mut failure) = (Vec::new(), None);
    let source_of = |stage: &Stage| sources.named(&stage.name);
    for together in stages.chunk_by(|a, b| std::ptr::eq(source_of(a), source_of(b))) {
        let (source, tilings) = (source_of(&together[0]), Tiling::of(together));
        let needs_survey = |it: &Stage| it.within.is_none() && manifest.measures_clear_spaces(it);
        let enclosed = (together.iter().any(needs_survey))
            .then(|| Enclosed::by_tissue(source, tilings[0], resources));
        let runs: Vec<_> = (analysis.stages.len()..)
            .zip(tilings)
            .map(|(index, tiling)| {
                StageRun::new(index, manifest, &planes, sources, tiling, enclosed.as_ref())
            })
            .collect();
        failure = failure.or(pass::run(&runs, source, networks, resources)?);
        source.forget_pixels();
        for (coverage, gaps) in runs.iter().map(StageRun::report) {
            analysis.stages.push(coverage);
            network_gaps.extend(gaps);
        }
    }
    analysis.timings.inference_s = (networks.busy() - busy_before).as_secs_f64();
    let mut short = Vec::new();
    for source in sources.iter() {
        let (reader, miniature) = (source.reader(), source.take_miniature());
        let compared = comparison::run(slide, source, &miniature, resources);
        let doubts =
            cross_level_check::gaps(slide, reader, &miniature, &compared.blank, resources.progress);
        if !doubts.is_empty() || !reader.missing().is_empty() {
            short.push(source);
        }
        source.forget_pixels();
        analysis.gaps.extend(source.gaps().into_iter().chain(doubts).chain(compared.gap));
        analysis.gaps.extend(slide.doubts_from_headers(reader.level()));
    }
    analysis.gaps.extend(network_gaps.into_iter().chain(sources.misfits(manifest)));
    // The first stage has no gate, so its source has been surveyed whole.
    if let Some(first) = sources.iter().next() {
        let tissue = first.tissue();
        analysis.tissue_mm2 = tissue.area_mm2(first.grid());
        analysis.gaps.extend(
            (!tissue.is_stained(first.glass_chroma()))
                .then(|| "No tissue was found on the slide.".into()),
        );
        analysis.overview = first.take_overview();
        analysis.overview.iter_mut().for_each(|overview| unread::mark(overview, sources, &short));
    }
    analysis.gaps.extend(sources.iter().filter_map(|source| source.reader().doubt_of_colour()));
    let mut named = std::collections::HashSet::new();
    analysis.gaps.retain(|gap| named.insert(gap.clone()));
    analysis.timings.stages_s = started.elapsed().as_secs_f64();

    let started = Instant::now();
    objects::measure(&mut planes, sources, manifest, resources, &mut analysis)?;
    for (stage, planes) in stages.iter().zip(&mut planes) {
        let Some(peaks) = planes.peaks.take() else { continue };
        points::measure(&peaks, source_of(stage).placement(), resources, &mut analysis)?;
    }
    analysis.statistics = statistics::of(&analysis, manifest, &planes)?;
    limits::apply(sources, manifest, &planes, resources.scratch, &mut analysis)?;
    analysis.close_ups = close_up::of_best(&analysis.objects, sources, manifest);
    analysis.timings.objects_s = started.elapsed().as_secs_f64();
    // A flag stands, with the gap. Without one, another try may do better.
    failure.filter(|_| !analysis.objects.iter().any(|it| it.flagged)).map_or(Ok(analysis), Err)
}

/// To the six decimals that results state.
fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
