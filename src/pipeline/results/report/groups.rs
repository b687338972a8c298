//! Measurement groups (TID 1410): one for the slide, for the foremost flagged objects, and for the
//! largest patches outside the bundle's limits.
//!
//! Slim drops a report in which any group lacks a region or a finding.

use fimbria_formats::dicom::Code;
use fimbria_formats::dicom::write::DataSet;
use fimbria_formats::findings::{Object, OutsidePatch};
use fimbria_formats::geometry::MatrixPoint;
use fimbria_formats::slide::Level;

use super::content::Relationship::{Contains, HasConceptMod, HasObsContext};
use super::content::following;
use super::{algorithm, totals};
use crate::results::Inputs;
use crate::results::codes::{self, NO_UNITS, SQUARE_MICROMETRE, SQUARE_MILLIMETRE};
use crate::results::common::Common;

/// Each takes seven lines or more where a viewer shows the report as text.
const MAX_OBJECTS: usize = 20;
const MAX_PATCHES: usize = 10;

/// The slide's group, then the objects', best first, then the patches'.
pub fn all(common: &Common<'_>, level: &Level) -> impl Iterator<Item = DataSet> {
    let inputs = common.inputs;
    let groups = (objects(inputs).into_iter())
        .filter_map(move |index| object(common, level, index, &inputs.outcome.objects[index]));
    let patches = patches(inputs).iter().zip(1..);
    let patches = patches.map(move |(patch, number)| outside(common, level, number, patch));
    std::iter::once(slide(common, level)).chain(groups).chain(patches)
}

/// The indices of those that get a group.
pub fn objects(inputs: &Inputs<'_>) -> Vec<usize> {
    let is_outlined = |object: &Object| object.flagged && !object.outline_mm.is_empty();
    let mut chosen = Object::foremost(&inputs.outcome.objects, MAX_OBJECTS, is_outlined);
    chosen.sort_unstable();
    chosen
}

/// Those that get a group.
pub fn patches<'a>(inputs: &Inputs<'a>) -> &'a [OutsidePatch] {
    let all = inputs.outcome.coverage.outside();
    &all[..all.len().min(MAX_PATCHES)]
}

fn group(common: &Common<'_>, name: String, finding: Code, items: Vec<DataSet>) -> DataSet {
    let uid = common.uid(&format!("group {name}"));
    let identity = [
        HasObsContext.text(codes::TRACKING_IDENTIFIER, name),
        HasObsContext.uid(codes::TRACKING_UID, uid),
        Contains.code(codes::FINDING, finding),
    ];
    let children = identity.into_iter().chain(algorithm(common.inputs, HasConceptMod)).chain(items);
    following("1410", Contains.container(codes::MEASUREMENT_GROUP, children))
}

fn slide(common: &Common<'_>, level: &Level) -> DataSet {
    let inputs = common.inputs;
    let judgement = &inputs.outcome.judgement;
    let (right, bottom) = (f64::from(level.grid.columns), f64::from(level.grid.rows));
    let corners = [(0.0, 0.0), (right, 0.0), (right, bottom), (0.0, bottom)]
        .map(|(x, y)| level.placement.to_slide(MatrixPoint { x, y }));
    let frame_of_reference = common.frame_of_reference_uid(level);
    let mut items = vec![
        // Viewers fill a POLYGON, which would paint over the whole slide.
        Contains.ring(codes::IMAGE_REGION, "POLYLINE", &corners, &frame_of_reference),
        Contains.code(codes::VERDICT, codes::verdict(inputs.verdict())),
    ];
    for (name, value) in
        [(codes::SCORE, judgement.score()), (codes::THRESHOLD, judgement.threshold())]
    {
        items.extend(value.map(|value| Contains.number(name, value, NO_UNITS)));
    }
    for also in inputs.manifest.verdict.iter().flat_map(|rule| &rule.also) {
        let finding = inputs.manifest.finding(&also.finding);
        items.extend(finding.map(|finding| {
            totals::about(finding, codes::ALSO_THRESHOLD, also.threshold, NO_UNITS)
        }));
    }
    items.extend(totals::all(inputs));
    group(common, "Slide".into(), codes::WHOLE_SLIDE.code(), items)
}

fn object(common: &Common<'_>, level: &Level, index: usize, object: &Object) -> Option<DataSet> {
    let finding = common.inputs.manifest.finding(&object.finding)?;
    let read = common.inputs.level_read(finding).unwrap_or(level);
    let frame_of_reference = common.frame_of_reference_uid(read);
    let site = finding.site.clone().map(|site| HasConceptMod.code(codes::FINDING_SITE, site));
    let items = site.into_iter().chain([
        Contains.ring(codes::IMAGE_REGION, "POLYGON", &object.outline_mm, &frame_of_reference),
        Contains.number(codes::PROBABILITY, object.probability, NO_UNITS),
        Contains.number(codes::AREA, object.area_um2, SQUARE_MICROMETRE),
    ]);
    // The number is the object's place in `result.json`.
    let name = format!("{} {}", finding.name, index + 1);
    Some(group(common, name, finding.code.clone(), items.collect()))
}

fn outside(common: &Common<'_>, level: &Level, number: u32, patch: &OutsidePatch) -> DataSet {
    let frame_of_reference = common.frame_of_reference_uid(level);
    let items = vec![
        // A POLYGON would be filled, and hide the very tissue that a pathologist must look at.
        Contains.ring(codes::IMAGE_REGION, "POLYLINE", &patch.outline_mm, &frame_of_reference),
        Contains.number(codes::AREA, patch.area_mm2, SQUARE_MILLIMETRE),
    ];
    // No finding's name holds a colon, so this is never an object's.
    group(common, format!("Outside limits: {number}"), codes::outside(patch.cause).code(), items)
}
