use dicom_core::{Tag, VR};
use dicom_dictionary_std::{tags, uids};
use proptest::prelude::*;

use super::value::fitted;
use super::*;
use crate::dicom::Code;

#[test]
fn a_decimal_string_keeps_what_fits() {
    for (number, text) in [
        (0.00024 * 3.0, "0.00072"),
        (49.7423007099768, "49.7423007099768"),
        (-1.0 / 3.0, "-0.3333333333333"),
        (9.999999999999998, "10"),
        (-0.0, "0"),
        (1.0 / 3e20, "3.33333333e-21"),
    ] {
        assert_eq!(decimal_string(number), text);
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(256))]

    #[test]
    fn any_number_fits_16_characters(mantissa in -10.0..10.0f64, exponent in -20..20) {
        let number = mantissa * 10f64.powi(exponent);
        let text = decimal_string(number);
        prop_assert!(is_decimal_string(&text), "{text}");
        prop_assert!((text.parse::<f64>().unwrap() - number).abs() <= number.abs() * 1e-8);
    }
}

#[test]
fn text_is_cut_between_characters_and_stays_one_value() {
    assert_eq!(fitted(&"卵".repeat(6), VR::SH, Repertoire::Utf8), "卵".repeat(5));
    assert_eq!(fitted("a\\b\nµ", VR::LO, Repertoire::Utf8), "a/b µ");
    assert_eq!(fitted("a\\b\nµ\t", VR::UT, Repertoire::Ascii), "a\\b\n? ");
}

#[test]
fn a_code_value_goes_where_its_length_and_form_say() {
    for (value, tag) in [
        ("1234567890123456", tags::CODE_VALUE),
        ("12345678901234567", tags::LONG_CODE_VALUE),
        ("urn:example:x", tags::URN_CODE_VALUE),
    ] {
        let item = DataSet::of_code(&Code::new(value, "SCT", "Meaning"));
        assert_eq!(item.value(tag), Some(value.as_bytes()));
    }
}

#[test]
fn copied_values_are_mended_or_left_out() {
    let copy = |Tag(group, element): Tag, vr: &[u8], value: &str| {
        let header = [group.to_le_bytes(), element.to_le_bytes()].concat();
        let length = (value.len() as u16).to_le_bytes();
        let encoded = [&header, vr, &length, value.as_bytes()].concat();
        let copied = DataSet::copied(&encoded, Repertoire::Utf8);
        copied.value(Tag(group, element)).map(|value| String::from_utf8_lossy(value).into_owned())
    };
    let long = "x".repeat(70);
    for (tag, vr, value, expected) in [
        (tags::STUDY_DATE, b"DA", "2009-12-29", Some("20091229")),
        (tags::STUDY_DATE, b"DA", "10.11.1210", None),
        (tags::STUDY_DATE, b"DA", "20090231", None),
        (tags::STUDY_TIME, b"TM", "09:59:15", Some("095915")),
        (tags::STUDY_TIME, b"TM", "2500", None),
        (tags::PATIENT_AGE, b"AS", "54", None),
        (tags::PATIENT_WEIGHT, b"DS", "70.123456789012345", Some("70.1234567890124")),
        (tags::PATIENT_WEIGHT, b"DS", "nan ", None),
        (tags::STUDY_DESCRIPTION, b"LO", &long, Some(&long[..64])),
        (tags::PATIENT_ID, b"LO", &long, Some(&long)),
        (Tag(0x0011, 0x0010), b"LO", "PRIVATE ", None),
    ] {
        assert_eq!(copy(tag, vr, value).as_deref(), expected, "{value}");
    }
}

#[test]
fn dicom_object_reads_a_stream_inside_a_sequence() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("object.dcm");
    let data_set = DataSet::new()
        .text(tags::SPECIFIC_CHARACTER_SET, "ISO_IR 192")
        .text(tags::SOP_CLASS_UID, uids::SEGMENTATION_STORAGE)
        .text(tags::SOP_INSTANCE_UID, "1.2.3")
        .item(tags::CONTENT_SEQUENCE, DataSet::new().streamed(tags::CONTENT_SEQUENCE));
    let items = (0..3).map(|index| DataSet::new().text(tags::TEXT_VALUE, format!("µ{index}")));
    let frames = [vec![1, 2], vec![3, 4]].into_iter().map(Ok);
    Part10File::create(&path, &data_set, items).unwrap().finish_with_frames(2, frames).unwrap();

    let read = dicom_object::open_file(&path).unwrap();
    assert_eq!(read.meta().media_storage_sop_instance_uid(), "1.2.3");
    let last =
        read.value_at((tags::CONTENT_SEQUENCE, 0, tags::CONTENT_SEQUENCE, 2, tags::TEXT_VALUE));
    assert_eq!(last.unwrap().to_str().unwrap(), "µ2");
    assert_eq!(*read.element(tags::PIXEL_DATA).unwrap().to_bytes().unwrap(), [1, 2, 3, 4]);
}
