//! Pairs the points of two sets of annotations, group by group.

use dicom_dictionary_std::tags;

use super::outlines::measured;
use super::{Difference, tolerance};
use crate::bundle::{FindingKind, Manifest};
use crate::verify::stored::{self, concept};
use crate::verify::tree::Item;

#[derive(Clone, Copy, PartialEq)]
struct Point {
    x_um: f64,
    y_um: f64,
    probability: f64,
}

pub fn differences(first: &Item, again: &Item, manifest: &Manifest) -> Vec<Difference> {
    let mut unpaired = Vec::from_iter(stored::point_groups(again));
    let mut pairs = Vec::new();
    for was in stored::point_groups(first) {
        let place = unpaired.iter().position(|is| identity(is) == identity(was));
        pairs.push((was, Some(was), place.map(|place| unpaired.remove(place))));
    }
    pairs.extend(unpaired.into_iter().map(|is| (is, None, Some(is))));
    let differing = pairs.into_iter().filter_map(|(group, was, is)| {
        let [label, code, ..] = identity(group).map(Option::unwrap_or_default);
        let (detail, tolerated) = match [was, is].map(|it| it.map_or(Ok(Vec::new()), points)) {
            [Ok(was), Ok(is)] => match reach_um(code, manifest) {
                Some(reach_um) => compare(was, is, reach_um)?,
                None => (format!("the bundle has no points with the code {code:?}"), false),
            },
            [Err(fault), _] | [_, Err(fault)] => (fault.into(), false),
        };
        Some(Difference { what: format!("Points of {label}"), detail, tolerated })
    });
    differing.collect()
}

/// What a viewer shows a group as.
fn identity(group: &Item) -> [Option<&str>; 4] {
    let code = |tag| group.at(&[tags::ANNOTATION_PROPERTY_TYPE_CODE_SEQUENCE])?.text(tag);
    [
        group.text(tags::ANNOTATION_GROUP_LABEL),
        group.code(tags::ANNOTATION_PROPERTY_TYPE_CODE_SEQUENCE),
        code(tags::CODING_SCHEME_DESIGNATOR),
        code(tags::CODE_MEANING),
    ]
}

fn reach_um(code: &str, manifest: &Manifest) -> Option<f64> {
    let finding = manifest.findings_of(FindingKind::Points).find(|it| it.code.value == code)?;
    Some(tolerance::shift_um(manifest.stage(&finding.stage)?.spacing_um))
}

fn points(group: &Item) -> Result<Vec<Point>, &'static str> {
    let values = group.numbers(tags::POINT_COORDINATES_DATA);
    let probabilities = measured(group, concept::PROBABILITY);
    // Without a common Z, the same values are read as triples.
    if group.number(tags::COMMON_Z_COORDINATE_VALUE) != Some(0.0) {
        return Err("they do not lie in the slide's plane");
    } else if values.len() != 2 * probabilities.len()
        || group.number(tags::NUMBER_OF_ANNOTATIONS) != Some(probabilities.len() as f64)
    {
        return Err("their stated number, their coordinates and their probabilities disagree");
    } else if !values.iter().chain(&probabilities).all(|value| value.is_finite()) {
        return Err("a coordinate or a probability is no number");
    }
    let point = |([x_mm, y_mm], probability): (&[f64; 2], f64)| Point {
        x_um: x_mm * 1e3,
        y_um: y_mm * 1e3,
        probability,
    };
    Ok(values.as_chunks().0.iter().zip(probabilities).map(point).collect())
}

/// What differs, and whether that is tolerated.
fn compare(mut was: Vec<Point>, mut is: Vec<Point>, reach_um: f64) -> Option<(String, bool)> {
    // A point's partner then lies in one of three short stretches.
    let lane = |point: &Point| (point.y_um / reach_um).floor();
    for points in [&mut was, &mut is] {
        points.sort_unstable_by(|a, b| {
            let key = |it: &Point| [lane(it), it.x_um, it.y_um, it.probability];
            key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal)
        });
    }
    if was == is {
        return None;
    }
    let mut is_taken = vec![false; is.len()];
    let (mut paired, mut changed) = (0, 0);
    for point in &was {
        let shift_um = |it: &Point| (it.x_um - point.x_um).abs().max((it.y_um - point.y_um).abs());
        let near = [-1.0, 0.0, 1.0].into_iter().flat_map(|step| {
            let before =
                |x_um| is.partition_point(|it| (lane(it), it.x_um) < (lane(point) + step, x_um));
            before(point.x_um - reach_um)..before(point.x_um + reach_um)
        });
        let fitting = near.filter(|&index| {
            !is_taken[index]
                && shift_um(&is[index]) <= reach_um
                && (is[index].probability - point.probability).abs() <= tolerance::PROBABILITY
        });
        if let Some(index) = fitting.min_by(|&a, &b| shift_um(&is[a]).total_cmp(&shift_um(&is[b])))
        {
            is_taken[index] = true;
            (paired, changed) = (paired + 1, changed + usize::from(is[index] != *point));
        }
    }
    let (lost, gained) = (was.len() - paired, is.len() - paired);
    let detail = format!(
        "{} in the result, {} now. {changed} differ slightly, {lost} are only in the result, and {gained} only in the new run",
        was.len(),
        is.len()
    );
    Some((detail, tolerance::are_few(lost.max(gained), was.len().max(is.len()))))
}
