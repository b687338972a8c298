//! `annotations.dcm`: the outlined objects as Microscopy Bulk Simple Annotations (PS3.3 A.87).

use std::io;
use std::path::Path;

use dicom_dictionary_std::{tags, uids};

use super::codes::{self, Concept};
use super::common::{self, ANNOTATIONS_SERIES_NUMBER, Common};
use super::{colour, description, parameters};
use crate::bundle::Finding;
use crate::dicom::write::{DataSet, Part10File};
use crate::findings::{Object, ResultFile, ResultKind};
use crate::geometry::{SlidePointMm, ring};
use crate::slide::Level;

const FILE: &str = "annotations.dcm";
/// Z is the same for all points, and stated once.
const VALUES_PER_POINT: usize = 2;

/// Nothing if no object is outlined, since the IOD needs one annotation at least.
pub fn write(common: &Common<'_>, level: &Level, folder: &Path) -> io::Result<Option<ResultFile>> {
    let inputs = common.inputs;
    let findings = inputs.drawn().map(|(finding, ..)| finding);
    let findings: Vec<_> = findings.filter(|it| inputs.outlined(it).next().is_some()).collect();
    if findings.is_empty() {
        return Ok(None);
    }
    let storage = uids::MICROSCOPY_BULK_SIMPLE_ANNOTATIONS_STORAGE;
    let object = common.reference(storage, "annotations", FILE);
    let sources = common::references_to(level);
    let data_set = (common.object(&object, "", "outlines"))
        .merged(common.subject.specimen_or_laterality())
        .text(tags::MODALITY, "ANN")
        .integer(tags::SERIES_NUMBER, ANNOTATIONS_SERIES_NUMBER)
        .integer(tags::INSTANCE_NUMBER, 1)
        // Type 1, though software has none.
        .text(tags::DEVICE_SERIAL_NUMBER, "none")
        .text(tags::FRAME_OF_REFERENCE_UID, common.frame_of_reference_uid(level))
        .text(tags::POSITION_REFERENCE_INDICATOR, "SLIDE_CORNER")
        .text(tags::CONTENT_LABEL, "OBJECTS")
        .text(tags::CONTENT_DESCRIPTION, description::headline(inputs))
        .empty(tags::CONTENT_CREATOR_NAME)
        // 2D points would have to name a concatenation's source, which no archive holds.
        .text(tags::ANNOTATION_COORDINATE_TYPE, "3D")
        // Optional with 3D, but dicom-microscopy-viewer fails without it.
        .items(tags::REFERENCED_IMAGE_SEQUENCE, sources.first().map(common::instance_item))
        .items(
            tags::REFERENCED_SERIES_SEQUENCE,
            common::series_items(&sources, tags::REFERENCED_INSTANCE_SEQUENCE),
        )
        .streamed(tags::ANNOTATION_GROUP_SEQUENCE);
    // Only one group's numbers are in memory at a time.
    let groups = findings.into_iter().zip(1..).map(|(finding, number)| {
        let objects: Vec<_> = inputs.outlined(finding).map(|(_, object)| object).collect();
        let probabilities = objects.iter().map(|object| object.probability);
        let areas = objects.iter().map(|object| object.area_um2);
        let measurements = [
            measurement(codes::PROBABILITY, codes::NO_UNITS, probabilities),
            measurement(codes::AREA, codes::SQUARE_MICROMETRE, areas),
        ];
        group(common, finding, number, objects.len())
            .merged(polygons(&objects))
            .items(tags::MEASUREMENTS_SEQUENCE, measurements)
    });
    Part10File::create(&folder.join(FILE), &data_set, groups)?.finish()?;
    Ok(Some(ResultFile { name: FILE.into(), kind: ResultKind::Annotations, dicom: Some(object) }))
}

/// What a group's annotations are, whatever their shape.
fn group(common: &Common<'_>, finding: &Finding, number: u32, count: usize) -> DataSet {
    let (inputs, manifest) = (common.inputs, common.inputs.manifest);
    let threshold = manifest.threshold_of(&finding.name);
    let all = inputs.outcome.objects.iter().filter(|object| object.finding == finding.name);
    let total = all.filter(|object| object.flagged || threshold.is_none()).count();
    let mut holds = match threshold {
        Some(threshold) => format!("Objects with a probability of at least {threshold}"),
        None => "All objects".into(),
    };
    if count < total {
        holds += &format!(": the {count} most probable of {total}");
    }
    let category = if threshold.is_some() { codes::ABNORMAL_STRUCTURE } else { codes::TISSUE };
    let colour = colour::cielab(colour::of(finding, manifest));
    let group = DataSet::new()
        .integer(tags::ANNOTATION_GROUP_NUMBER, number)
        .text(tags::ANNOTATION_GROUP_UID, common.uid(&format!("annotations {}", finding.name)))
        .text(tags::ANNOTATION_GROUP_LABEL, &finding.code.meaning)
        .text(
            tags::ANNOTATION_GROUP_DESCRIPTION,
            format!("{holds}. {}", description::of_verdict(inputs)),
        )
        .text(tags::ANNOTATION_GROUP_GENERATION_TYPE, "AUTOMATIC")
        .item(
            tags::ANNOTATION_GROUP_ALGORITHM_IDENTIFICATION_SEQUENCE,
            parameters::algorithm_identification(inputs),
        )
        .code(tags::ANNOTATION_PROPERTY_CATEGORY_CODE_SEQUENCE, &category.code())
        .code(tags::ANNOTATION_PROPERTY_TYPE_CODE_SEQUENCE, &finding.code)
        .integer(tags::NUMBER_OF_ANNOTATIONS, count as u32)
        .text(tags::ANNOTATION_APPLIES_TO_ALL_OPTICAL_PATHS, "YES")
        .text(tags::ANNOTATION_APPLIES_TO_ALL_Z_PLANES, "YES")
        .number(tags::COMMON_Z_COORDINATE_VALUE, 0.0)
        .integers(tags::RECOMMENDED_DISPLAY_CIE_LAB_VALUE, colour);
    match &finding.site {
        Some(site) => group.code(tags::ANATOMIC_REGION_SEQUENCE, site),
        None => group,
    }
}

/// PS3.3 C.37.1.2.1.1: each is clockwise as seen from the top of the slide, and does not repeat its
/// first point. The index list counts values, not points, and from 1.
fn polygons(objects: &[&Object]) -> DataSet {
    let starts = objects.iter().scan(1, |next, object| {
        Some(std::mem::replace(next, *next + VALUES_PER_POINT * object.outline_mm.len()) as u32)
    });
    let points = objects.iter().flat_map(|object| {
        let mut points = object.outline_mm.clone();
        if ring::has_positive_area(points.iter().map(|SlidePointMm(x, y)| (*x, *y))) {
            points.reverse();
        }
        points
    });
    DataSet::new()
        .text(tags::GRAPHIC_TYPE, "POLYGON")
        .numbers(tags::POINT_COORDINATES_DATA, points.flat_map(|SlidePointMm(x, y)| [x, y]))
        .integers(tags::LONG_PRIMITIVE_POINT_INDEX_LIST, starts)
}

/// A value for each annotation of a group.
fn measurement(name: Concept, unit: Concept, values: impl Iterator<Item = f64>) -> DataSet {
    let values = DataSet::new().numbers(tags::FLOATING_POINT_VALUES, values);
    DataSet::new()
        .code(tags::CONCEPT_NAME_CODE_SEQUENCE, &name.code())
        .code(tags::MEASUREMENT_UNITS_CODE_SEQUENCE, &unit.code())
        .item(tags::MEASUREMENT_VALUES_SEQUENCE, values)
}
