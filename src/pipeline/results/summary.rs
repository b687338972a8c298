//! `summary.dcm`: the result as one picture in a Secondary Capture (PS3.3 A.8.1), for viewers that
//! draw nothing else.

use std::io;
use std::path::Path;

use dicom_dictionary_std::{tags, uids};
use fimbria_formats::dicom::write::{DataSet, Part10File};
use fimbria_formats::findings::{ResultFile, ResultKind};

use super::common::{self, Common, SUMMARY_SERIES_NUMBER};
use super::{codes, description, overlay, parameters};

const FILE: &str = "summary.dcm";

pub fn write(common: &Common<'_>, folder: &Path) -> io::Result<ResultFile> {
    let inputs = common.inputs;
    let picture = overlay::sheet::draw(inputs, folder)?;
    let object = common.reference(uids::SECONDARY_CAPTURE_IMAGE_STORAGE, "summary", FILE);
    let sources = common.sources();
    let source_images = sources.iter().map(|source| {
        common::instance_item(source)
            .code(tags::PURPOSE_OF_REFERENCE_CODE_SEQUENCE, &codes::SOURCE_IMAGE.code())
    });
    let is_lossy = inputs.overview.and(inputs.level).is_some_and(|level| level.lossy.is_some());
    let finding = inputs.manifest.verdict.as_ref().map_or("", |rule| &rule.finding);
    let data_set = (common.object(&object, finding, "summary"))
        .merged(common.subject.specimen_or_laterality())
        // Not SM, on which archives route slides to us and viewers look for a pyramid.
        .text(tags::MODALITY, "OT")
        .text(tags::CONVERSION_TYPE, "WSD")
        .integer(tags::SERIES_NUMBER, SUMMARY_SERIES_NUMBER)
        .integer(tags::INSTANCE_NUMBER, 1)
        .texts(tags::IMAGE_TYPE, ["DERIVED", "SECONDARY"])
        .empty(tags::PATIENT_ORIENTATION)
        // It shows the container's identifier, which leads to the patient.
        .text(tags::BURNED_IN_ANNOTATION, "YES")
        .text(tags::LOSSY_IMAGE_COMPRESSION, if is_lossy { "01" } else { "00" })
        .text(tags::IMAGE_COMMENTS, description::of_verdict(inputs))
        // The IOD has no place for it, so this is a Standard Extended SOP Class (PS3.2 7.3).
        .item(tags::DERIVATION_ALGORITHM_SEQUENCE, parameters::algorithm_identification(inputs))
        .items(tags::SOURCE_IMAGE_SEQUENCE, source_images)
        .items(
            tags::REFERENCED_SERIES_SEQUENCE,
            common::series_items(&sources, tags::REFERENCED_INSTANCE_SEQUENCE),
        )
        .merged(image_pixel(picture.bounds.width, picture.bounds.height));
    let mut pixels = picture.pixels.into_flattened();
    pixels.resize(pixels.len().next_multiple_of(2), 0);
    Part10File::create(&folder.join(FILE), &data_set, std::iter::empty())?
        .finish_with_frames(pixels.len(), std::iter::once(Ok(pixels)))?;
    Ok(ResultFile { name: FILE.into(), kind: ResultKind::Summary, dicom: Some(object) })
}

fn image_pixel(columns: u32, rows: u32) -> DataSet {
    DataSet::new()
        .integer(tags::SAMPLES_PER_PIXEL, 3)
        .text(tags::PHOTOMETRIC_INTERPRETATION, "RGB")
        .integer(tags::PLANAR_CONFIGURATION, 0)
        .integer(tags::ROWS, rows)
        .integer(tags::COLUMNS, columns)
        .integer(tags::BITS_ALLOCATED, 8)
        .integer(tags::BITS_STORED, 8)
        .integer(tags::HIGH_BIT, 7)
        .integer(tags::PIXEL_REPRESENTATION, 0)
}
