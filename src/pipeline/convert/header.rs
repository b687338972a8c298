//! An instance's attributes: the VL Whole Slide Microscopy Image IOD (PS3.3 A.32.8).
//!
//! Nothing in them depends on the time or the machine, so the same file gives the same bytes.

use std::io;

use dicom_dictionary_std::tags::*;
use dicom_dictionary_std::uids;
use fimbria_formats::dicom::write::DataSet;
use fimbria_formats::dicom::{Code, uid};
use fimbria_formats::slide::{self, stains_fit};
use jiff::civil::DateTime;
use moxcms::{ColorDateTime, ColorProfile};
use uuid::Uuid;

use super::details::Field;
use super::file::{Image, ScannerFile};

/// For a value that the standard requires and the file does not state.
const UNKNOWN: &str = "Unknown";
const UNKNOWN_TIME: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NOMINAL_DEPTH_UM: f64 = 1.0;
/// That of most scanners: the label lies to the left of the picture.
const ORIENTATION: [f64; 6] = [0.0, -1.0, 0.0, -1.0, 0.0, 0.0];
const OPTICAL_PATH: &str = "1";

impl ScannerFile {
    /// It has the same length whatever `frame_bytes`, which are known only once they are written.
    pub(super) fn header(&self, image: &Image, frame_bytes: Option<u64>) -> io::Result<DataSet> {
        let scanned = |form| self.scan_time().unwrap_or(UNKNOWN_TIME).strftime(form).to_string();
        let header = DataSet::new()
            .text(SPECIFIC_CHARACTER_SET, "ISO_IR 192")
            .text(SOP_CLASS_UID, uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE)
            .text(SOP_INSTANCE_UID, self.uid(&image.name()))
            .text(MODALITY, "SM")
            .text(SERIES_INSTANCE_UID, self.series_uid())
            .integer(SERIES_NUMBER, 1)
            .integer(INSTANCE_NUMBER, image.level.map_or(0, |level| level.unsigned_abs() + 1))
            .text(FRAME_OF_REFERENCE_UID, self.uid("frame of reference"))
            .text(POSITION_REFERENCE_INDICATOR, "SLIDE_CORNER")
            .text(ACQUISITION_DATE_TIME, scanned("%Y%m%d%H%M%S"))
            .text(CONTENT_DATE, scanned("%Y%m%d"))
            .text(CONTENT_TIME, scanned("%H%M%S"))
            .items(ACQUISITION_CONTEXT_SEQUENCE, tissue_cut(image))
            .text(FOCUS_METHOD, "AUTO")
            .text(EXTENDED_DEPTH_OF_FIELD, "NO")
            .integer(NUMBER_OF_OPTICAL_PATHS, 1)
            .item(OPTICAL_PATH_SEQUENCE, self.optical_path()?);
        let modules = [
            self.patient_and_study(),
            self.specimen(),
            self.equipment(),
            self.geometry(image),
            pixels(image, frame_bytes),
        ];
        Ok(modules.into_iter().fold(header, DataSet::merged))
    }

    fn patient_and_study(&self) -> DataSet {
        let text = |field| self.details.text(field);
        let (patient, accession) = (text(Field::PatientId), text(Field::Accession));
        let name = text(Field::PatientName);
        // The slides of a case share a study, whenever each is converted.
        let study_uid = match accession {
            "" => self.uid("study"),
            _ => uid::derived(
                Uuid::NAMESPACE_OID,
                &format!("Fimbria's study of {patient}\\{name}\\{accession}"),
            ),
        };
        [
            PATIENT_BIRTH_DATE,
            PATIENT_SEX,
            STUDY_DATE,
            STUDY_TIME,
            STUDY_ID,
            REFERRING_PHYSICIAN_NAME,
        ]
        .into_iter()
        .fold(DataSet::new(), DataSet::empty)
        .text(PATIENT_ID, patient)
        .text(PATIENT_NAME, name)
        .text(ACCESSION_NUMBER, accession)
        .text(STUDY_INSTANCE_UID, study_uid)
    }

    fn specimen(&self) -> DataSet {
        let (container, stain) = (self.container_id(), self.details.text(Field::Stain));
        let specimen = DataSet::new()
            .text(SPECIMEN_IDENTIFIER, container)
            .text(SPECIMEN_UID, self.uid("specimen"))
            .empty(ISSUER_OF_THE_SPECIMEN_IDENTIFIER_SEQUENCE)
            .items(SPECIMEN_PREPARATION_SEQUENCE, staining(container, stain));
        DataSet::new()
            .text(CONTAINER_IDENTIFIER, container)
            .empty(ISSUER_OF_THE_CONTAINER_IDENTIFIER_SEQUENCE)
            .code(CONTAINER_TYPE_CODE_SEQUENCE, &Code::new("433466003", "SCT", "Microscope slide"))
            .item(SPECIMEN_DESCRIPTION_SEQUENCE, specimen)
    }

    fn equipment(&self) -> DataSet {
        let first = |names: &[&str]| names.iter().find_map(|name| self.properties.text(name));
        let model = first(&["tiff.Model", "aperio.ScannerType", "hamamatsu.Product"]);
        let serial = first(&["aperio.ScanScope ID", "hamamatsu.NDP.S/N"]);
        DataSet::new()
            .text(MANUFACTURER, first(&["tiff.Make"]).unwrap_or(self.format()))
            .text(MANUFACTURER_MODEL_NAME, model.unwrap_or(UNKNOWN))
            .text(DEVICE_SERIAL_NUMBER, serial.unwrap_or(UNKNOWN))
            .text(SOFTWARE_VERSIONS, "fimbria convert")
    }

    fn scan_time(&self) -> Option<DateTime> {
        let text = |name| self.properties.text(name);
        let aperio = text("aperio.Date").zip(text("aperio.Time"));
        let stated = [
            ("%m/%d/%y %T", aperio.map(|(date, time)| format!("{date} {time}"))),
            ("%m/%d/%Y %T", aperio.map(|(date, time)| format!("{date} {time}"))),
            ("%d/%m/%Y %T", text("mirax.GENERAL.SLIDE_CREATIONDATETIME").map(Into::into)),
            ("%Y:%m:%d %T", text("tiff.DateTime").map(Into::into)),
        ];
        let mut times =
            stated.into_iter().filter_map(|(form, it)| DateTime::strptime(form, it?).ok());
        times.find(|time| *time > UNKNOWN_TIME)
    }

    fn optical_path(&self) -> io::Result<DataSet> {
        let profile = match &self.icc_profile {
            Some(profile) => profile.clone(),
            None => srgb_profile()?,
        };
        let brightfield = Code::new("111744", "DCM", "Brightfield illumination");
        let path = DataSet::new()
            .text(OPTICAL_PATH_IDENTIFIER, OPTICAL_PATH)
            .code(ILLUMINATION_TYPE_CODE_SEQUENCE, &brightfield)
            .code(ILLUMINATION_COLOR_CODE_SEQUENCE, &Code::new("414298005", "SCT", "Full Spectrum"))
            .bytes(ICC_PROFILE, profile);
        let power = self.properties.number::<f64>("openslide.objective-power");
        Ok(match power.filter(|power| power.is_normal()) {
            Some(power) => path.number(OBJECTIVE_LENS_POWER, power),
            None => path,
        })
    }

    fn geometry(&self, image: &Image) -> DataSet {
        let image_type = match image.level {
            Some(0) => ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            Some(_) => ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED"],
            None => ["DERIVED", "PRIMARY", "THUMBNAIL", "RESAMPLED"],
        };
        let organization = DataSet::new().text(DIMENSION_ORGANIZATION_UID, self.uid("dimensions"));
        let frame_type = DataSet::new().texts(FRAME_TYPE, image_type);
        let path = DataSet::new().text(OPTICAL_PATH_IDENTIFIER, OPTICAL_PATH);
        let shared = DataSet::new()
            .item(WHOLE_SLIDE_MICROSCOPY_IMAGE_FRAME_TYPE_SEQUENCE, frame_type)
            .item(OPTICAL_PATH_IDENTIFICATION_SEQUENCE, path);
        let matrix = DataSet::new()
            .texts(IMAGE_TYPE, image_type)
            .text(VOLUMETRIC_PROPERTIES, "VOLUME")
            .text(DIMENSION_ORGANIZATION_TYPE, "TILED_FULL")
            .item(DIMENSION_ORGANIZATION_SEQUENCE, organization)
            .integer(TOTAL_PIXEL_MATRIX_COLUMNS, image.size.0)
            .integer(TOTAL_PIXEL_MATRIX_ROWS, image.size.1)
            .integer(TOTAL_PIXEL_MATRIX_FOCAL_PLANES, 1)
            .numbers(IMAGE_ORIENTATION_SLIDE, ORIENTATION);
        let Some(base_um) = self.pixel_size_um() else { return matrix };

        let to_mm = |(across, down): (f64, f64)| (across * base_um.x / 1e3, down * base_um.y / 1e3);
        let (across_mm, down_mm) = to_mm(image.scale);
        let base = self.images[0].size;
        let (width_mm, height_mm) = to_mm((base.0.into(), base.1.into()));
        // The scan's place on the glass is not known. This one keeps every position above zero.
        // The origin is the middle of the first pixel, so it differs from level to level.
        let origin = DataSet::new()
            .number(X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, height_mm.ceil() + 1.0 - down_mm / 2.0)
            .number(Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, width_mm.ceil() + 1.0 - across_mm / 2.0);
        let measures = DataSet::new()
            .numbers(PIXEL_SPACING, [down_mm, across_mm])
            .number(SLICE_THICKNESS, NOMINAL_DEPTH_UM / 1e3);
        matrix
            .number(IMAGED_VOLUME_WIDTH, width_mm)
            .number(IMAGED_VOLUME_HEIGHT, height_mm)
            .number(IMAGED_VOLUME_DEPTH, NOMINAL_DEPTH_UM)
            .item(TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE, origin)
            .item(SHARED_FUNCTIONAL_GROUPS_SEQUENCE, shared.item(PIXEL_MEASURES_SEQUENCE, measures))
    }
}

fn pixels(image: &Image, frame_bytes: Option<u64>) -> DataSet {
    let (columns, rows) = image.frame_size();
    let raw_bytes = 3.0 * f64::from(columns * rows) * image.frame_count() as f64;
    let ratio = frame_bytes.map_or(1.0, |bytes| raw_bytes / bytes as f64).min(9999.0);
    let is_rgb = image.copied.as_ref().is_some_and(|tiles| tiles.is_rgb);
    DataSet::new()
        .integer(COLUMNS, columns)
        .integer(ROWS, rows)
        .integer(NUMBER_OF_FRAMES, image.frame_count() as u32)
        .integer(SAMPLES_PER_PIXEL, 3)
        .text(PHOTOMETRIC_INTERPRETATION, if is_rgb { "RGB" } else { "YBR_FULL_422" })
        .integer(PLANAR_CONFIGURATION, 0)
        .integer(BITS_ALLOCATED, 8)
        .integer(BITS_STORED, 8)
        .integer(HIGH_BIT, 7)
        .integer(PIXEL_REPRESENTATION, 0)
        .text(BURNED_IN_ANNOTATION, "NO")
        .text(SPECIMEN_LABEL_IN_IMAGE, "NO")
        .text(LOSSY_IMAGE_COMPRESSION, "01")
        .text(LOSSY_IMAGE_COMPRESSION_METHOD, "ISO_10918_1")
        .text(LOSSY_IMAGE_COMPRESSION_RATIO, format!("{ratio:<8.2}"))
}

/// Content items that keep an analysis from taking absent tiles, which are white, for glass.
fn tissue_cut(image: &Image) -> impl Iterator<Item = DataSet> {
    let place = image.tissue_cut_at.into_iter().flat_map(<[u32; 2]>::from);
    slide::Image::tissue_cut_codes().into_iter().zip(place).map(|(name, pixels)| {
        DataSet::new()
            .text(VALUE_TYPE, "NUMERIC")
            .code(CONCEPT_NAME_CODE_SEQUENCE, &name)
            .number(NUMERIC_VALUE, pixels.into())
            .code(MEASUREMENT_UNITS_CODE_SEQUENCE, &Code::new("{pixels}", "UCUM", "pixels"))
    })
}

/// PS3.16 TID 8001 and 8003.
fn staining(specimen: &str, stain: &str) -> Option<DataSet> {
    let item = |value_type: &str, name: &Code| {
        DataSet::new().text(VALUE_TYPE, value_type).code(CONCEPT_NAME_CODE_SEQUENCE, name)
    };
    let text = |name: &Code, value: &str| item("TEXT", name).text(TEXT_VALUE, value);
    let coded = |name: &Code, value: &str, meaning: &str| {
        item("CODE", name).code(CONCEPT_CODE_SEQUENCE, &Code::new(value, "SCT", meaning))
    };
    let mut items = vec![
        text(&Code::new("121041", "DCM", "Specimen Identifier"), specimen),
        coded(&Code::new("111701", "DCM", "Processing type"), "127790008", "Staining"),
    ];
    let substance = &Code::new("424361007", "SCT", "Using substance");
    match stain {
        "" => return None,
        _ if stains_fit(&[stain.into()], [&"H&E".into()]) => items.extend([
            coded(substance, "12710003", "hematoxylin stain"),
            coded(substance, "36879007", "water soluble eosin stain"),
        ]),
        _ => items.push(text(substance, stain)),
    }
    Some(DataSet::new().items(SPECIMEN_PREPARATION_STEP_CONTENT_ITEM_SEQUENCE, items))
}

/// With a fixed date, where the library would write the present one.
fn srgb_profile() -> io::Result<Vec<u8>> {
    let mut profile = ColorProfile::new_srgb();
    profile.creation_date_time = ColorDateTime {
        year: 1970,
        month: 1,
        day_of_the_month: 1,
        hours: 0,
        minutes: 0,
        seconds: 0,
    };
    profile.encode().map_err(io::Error::other)
}
