//! Takes a bundle's limits from sound slides.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fimbria_formats::bundle::{
    AreaLimit, Channel, ColorLimit, Finding, FindingKind, Limits, Manifest, NoveltyLimit,
};
use fimbria_formats::parallel::in_parallel;
use fimbria_formats::slide::Slide;

use super::{ModelError, name_of};
use crate::analysis::{self, Analysis, OnProgress, Progress, Reading, Regions, Resources, Sources};
use crate::engine::Engine;

/// Training slides have ink, folds and blur of their own, so the lowest readings can't be the limit.
const LOW_QUANTILE: f64 = 0.05;
/// Each limit lies below that quantile by this share of it. Stains differ between laboratories far
/// more than focus does, and the area differs most: it has only to tell some from next to none.
const LEAD_MARGIN: f64 = 0.55;
const SHARPNESS_MARGIN: f64 = 0.25;
const AREA_MARGIN: f64 = 0.9;
/// The limit on novelty lies this far above that of the most novel slide.
const NOVELTY_MARGIN: f64 = 0.04;
/// Where unseen slides show what to expect of new ones, the others have only to pass.
const ROUNDING_MARGIN: f64 = 0.01;
/// Area and novelty take the networks' run over a whole slide, so only this many are measured.
const MAX_SLIDES_ANALYSED: usize = 30;
/// Beside larger ones, an image with less tissue is taken for a field.
const LEAST_SLIDE_MM2: f64 = 5.0;

pub struct Calibration {
    pub limits: Limits,
    pub slides: usize,
    pub judged_mm2: f64,
    /// Of the training slides, a sentence for each whose colour or sharpness would not pass.
    pub withheld: Vec<String>,
    /// Sentences on slides that were passed over, and on limits that could not be set.
    pub warnings: Vec<String>,
}

/// The allowances, and the finding whose area counts, stay as the manifest states them.
pub fn calibrate(
    manifest: &Manifest,
    engine: &Engine,
    slides: &[Slide],
    further_novelties: &[f64],
    threads: usize,
    progress: OnProgress<'_>,
) -> Result<Calibration, ModelError> {
    // Blur that a coarse stage does not notice can hide everything from a finer one.
    let stage = manifest.finest_gated_stage().map(|stage| stage.name.clone());
    let unset = Limits { stage: stage.clone(), ..Limits::default() };
    let bare = Manifest { limits: Some(unset), ..manifest.clone() };
    let (mut surveyed, mut warnings) = (Vec::new(), Vec::new());
    for (slide, survey) in slides.iter().zip(survey_all(&bare, slides, threads, progress)) {
        match survey {
            Ok(regions) => surveyed.push((slide, regions)),
            Err(reason) => warnings.push(format!("{} was passed over. {reason}", name_of(slide))),
        }
    }
    let quantile_of = |channel: Channel, share: f64, measure: fn(&Reading) -> f32| {
        let readings = surveyed.iter().flat_map(|(_, all)| all[channel as usize].readings.values());
        // Fluid or tinted glass may fill much of a slide, and would bring the limits to nothing.
        let readings = readings.filter(|reading| reading.sharpness > 0.0);
        quantile(readings.map(|reading| measure(reading).into()).collect(), share)
    };
    let medians = Channel::ALL.map(|it| Some((it, quantile_of(it, 0.5, |reading| reading.lead)?)));
    let Some((channel, _)) = medians.into_iter().flatten().max_by(|a, b| a.1.total_cmp(&b.1))
    else {
        let why = warnings.first().map_or("", String::as_str);
        let refusal = format!("the slides hold no stained tissue to take limits from. {why}");
        return Err(ModelError::Refused(refusal.trim_end().into()));
    };
    let limit = |measure, margin: f64| {
        let low = quantile_of(channel, LOW_QUANTILE, measure)?;
        Some((((low - margin * low.abs()) * 1e3).floor() / 1e3).clamp(-1.0, 1.0))
    };

    let analysing = Analysing { manifest: &bare, engine, threads, progress };
    let usable: Vec<_> = surveyed.iter().map(|(slide, _)| *slide).collect();
    let mut min_area = None;
    if let Some(finding) = finding_for_area(manifest) {
        let area_um2 = analysing.least_area_um2(finding, &usable)?;
        warnings.extend(
            (area_um2 == 0.0)
                .then(|| format!("Some slides show no {}, so its least area is 0.", finding.name)),
        );
        min_area = Some(AreaLimit { finding: finding.name.clone(), area_um2 });
    }
    let mut limits = Limits {
        stage,
        color: limit(|it| it.lead, LEAD_MARGIN).map(|min_lead| ColorLimit { channel, min_lead }),
        min_sharpness: limit(|it| it.sharpness, SHARPNESS_MARGIN),
        min_area,
        ..manifest.limits.clone().unwrap_or_default()
    };

    let (mut judged_mm2, mut withheld, mut sound) = (0.0, Vec::new(), Vec::new());
    for (slide, regions) in &surveyed {
        let (report, gaps) = regions[channel as usize].judge(&limits);
        judged_mm2 += report.judged_mm2;
        match gaps.first() {
            Some(gap) => withheld.push(format!("{}: {gap}", name_of(slide))),
            None => sound.push((*slide, report.judged_mm2)),
        }
    }
    if let Some(stage) = manifest.stages.iter().find(|stage| stage.novelty) {
        let stated = limits.novelty.unwrap_or_default();
        // A field is too small to show what is odd about a sound slide.
        let largest_mm2 = sound.iter().map(|(_, mm2)| *mm2).fold(0.0, f64::max);
        sound.retain(|(_, mm2)| *mm2 >= LEAST_SLIDE_MM2.min(largest_mm2 / 2.0));
        let slides: Vec<_> = sound.iter().map(|(slide, _)| *slide).collect();
        let own = analysing.novelties(&stage.name, stated, &slides)?;
        let margin = if further_novelties.is_empty() { NOVELTY_MARGIN } else { ROUNDING_MARGIN };
        let each = own.iter().map(|it| it + margin);
        let highest = each.chain(further_novelties.iter().map(|it| it + NOVELTY_MARGIN));
        let max = highest.reduce(f64::max).map(|it| ((it * 1e3).ceil() / 1e3).min(1.0));
        limits.novelty = max.map(|max| NoveltyLimit { max, ..stated });
        let too_small = "No slide is large enough to set the limit on novelty.";
        warnings.extend(max.is_none().then(|| too_small.into()));
    }
    Ok(Calibration { limits, slides: surveyed.len(), judged_mm2, withheld, warnings })
}

/// In the order of `slides`: the regions, or a sentence on why the slide is of no use.
fn survey_all(
    manifest: &Manifest,
    slides: &[Slide],
    threads: usize,
    progress: OnProgress<'_>,
) -> Vec<Result<[Regions; 3], String>> {
    let survey = |slide: &Slide| {
        let sources = Sources::open(slide, manifest).map_err(|reason| reason.to_string())?;
        let stage = manifest.gauged_stage().ok_or("The bundle has no stage.")?;
        Ok(Regions::survey(&sources, &stage.name))
    };
    let next = AtomicUsize::new(0);
    let shares = in_parallel(0..threads, |_| {
        let each = std::iter::from_fn(|| {
            let index = next.fetch_add(1, Relaxed);
            let slide = slides.get(index)?;
            let (done, total) = (index as u64, slides.len() as u64);
            progress(Progress { step: "colour and sharpness", done, total });
            Some((index, survey(slide)))
        });
        each.collect::<Vec<_>>()
    });
    let mut all: Vec<_> = shares.into_iter().flatten().collect();
    all.sort_by_key(|(index, _)| *index);
    all.into_iter().map(|(_, survey)| survey).collect()
}

/// Where none is stated, the first area that a healthy slide has too: one of a class that flags
/// nothing. A bundle that only measures may well find none of anything.
fn finding_for_area(manifest: &Manifest) -> Option<&Finding> {
    if let Some(least) = manifest.limits.as_ref().and_then(|limits| limits.min_area.as_ref()) {
        return manifest.finding(&least.finding);
    }
    let findings = || manifest.findings.iter();
    let flags = |class: &str| {
        findings().any(|it| it.class == class && manifest.threshold_of(&it.name).is_some())
    };
    let area = findings().find(|it| it.kind == FindingKind::Area && !flags(&it.class));
    area.filter(|_| manifest.verdict.is_some())
}

/// Runs the networks over slides, for the limits that rest on their answers.
struct Analysing<'a> {
    manifest: &'a Manifest,
    engine: &'a Engine,
    threads: usize,
    progress: OnProgress<'a>,
}

impl Analysing<'_> {
    fn least_area_um2(&self, finding: &Finding, slides: &[&Slide]) -> Result<f64, ModelError> {
        let findings = vec![finding.clone()];
        let needed = Manifest { findings, limits: None, ..self.up_to(&finding.stage) };
        let areas = self.measure(&finding.name, &needed, slides, |found| {
            found.totals.get(&finding.name)?.area_um2
        })?;
        Ok((quantile(areas, LOW_QUANTILE).unwrap_or(0.0) * (1.0 - AREA_MARGIN)).round())
    }

    fn novelties(
        &self,
        stage: &str,
        stated: NoveltyLimit,
        slides: &[&Slide],
    ) -> Result<Vec<f64>, ModelError> {
        let limits = Some(Limits { novelty: Some(stated), ..Limits::default() });
        let needed = Manifest { findings: Vec::new(), limits, ..self.up_to(stage) };
        self.measure("novelty", &needed, slides, |found| found.limits.as_ref()?.novelty)
    }

    fn up_to(&self, last: &str) -> Manifest {
        let mut needed = Manifest { verdict: None, ..self.manifest.clone() };
        while needed.stages.pop_if(|stage| stage.name != last).is_some() {}
        needed
    }

    fn measure(
        &self,
        step: &str,
        needed: &Manifest,
        slides: &[&Slide],
        figure: impl Fn(&Analysis) -> Option<f64>,
    ) -> Result<Vec<f64>, ModelError> {
        let scratch = tempfile::tempdir()?;
        let resources =
            Resources { threads: self.threads, scratch: scratch.path(), progress: &|_| {} };
        let count = slides.len().min(MAX_SLIDES_ANALYSED);
        let mut figures = Vec::new();
        for index in 0..count {
            (self.progress)(Progress { step, done: index as u64, total: count as u64 });
            let slide = slides[index * slides.len() / count];
            let (sources, networks) = (Sources::open(slide, needed)?, &self.engine.networks);
            figures
                .extend(figure(&analysis::analyse(slide, &sources, needed, networks, resources)?));
        }
        Ok(figures)
    }
}

/// The value that this share of the others lies below.
fn quantile(mut values: Vec<f64>, share: f64) -> Option<f64> {
    let rank = (values.len().checked_sub(1)? as f64 * share) as usize;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}
