//! Files put together byte by byte, as PS3.5 and PS3.10 lay them out.

use dicom_dictionary_std::tags;
use tempfile::NamedTempFile;

use super::*;

const UNDEFINED: [u8; 4] = [0xFF; 4];
const SEQUENCE_END: &[u8] = b"\xFE\xFF\xDD\xE0\0\0\0\0";
const JPEG: Storage = Storage::Encapsulated { starts: &[b"\xFF\xD8"] };

fn short(tag: &[u8; 4], vr: &str, value: &[u8]) -> Vec<u8> {
    [tag, vr.as_bytes(), &(value.len() as u16).to_le_bytes(), value].concat()
}

fn item(content: &[u8]) -> Vec<u8> {
    [b"\xFE\xFF\x00\xE0", &(content.len() as u32).to_le_bytes(), content].concat()
}

fn delimited(tag: &[u8; 4], vr: &str, items: &[&[u8]]) -> Vec<u8> {
    let items: Vec<u8> = items.iter().flat_map(|content| item(content)).collect();
    [tag, vr.as_bytes(), &[0, 0], &UNDEFINED, &items, SEQUENCE_END].concat()
}

fn name(value: &[u8]) -> Vec<u8> {
    short(b"\x10\0\x10\0", "PN", value)
}

fn pixels(table: &[u32], fragments: &[&[u8]]) -> Vec<u8> {
    let table: Vec<u8> = table.iter().flat_map(|offset| offset.to_le_bytes()).collect();
    delimited(b"\xE0\x7F\x10\0", "OB", &[&[&table[..]], fragments].concat())
}

fn file(elements: &[Vec<u8>]) -> NamedTempFile {
    let syntax = short(b"\x02\0\x10\0", "UI", b"1.2.840.10008.1.2.4.50");
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, [&[0; 128][..], b"DICM", &syntax, &elements.concat()].concat()).unwrap();
    file
}

fn identity(elements: &[Vec<u8>]) -> Identity {
    let file = file(elements);
    let mut opened = DicomFile::open(file.path()).unwrap();
    opened.read_before(tags::PIXEL_DATA).unwrap();
    Identity::of(&opened.dataset)
}

#[test]
fn frames_are_split_on_a_sound_table_and_else_on_start_markers() {
    let frames = |table: &[u32]| {
        let file = file(&[pixels(table, &[b"\xFF\xD8a", b"b", b"\xFF\xD8c"])]);
        let found = DicomFile::open(file.path()).unwrap().frame_table(JPEG, 2).unwrap().unwrap();
        assert!(found.damage.is_none());
        let read = |frame| found.read(file.path(), frame, 99).unwrap().escape_ascii().to_string();
        (0..found.count()).map(read).collect::<Vec<_>>()
    };
    for table in [&[][..], &[0, 20], &[0, 0], &[0, 7], &[0]] {
        assert_eq!(frames(table), ["\\xff\\xd8ab", "\\xff\\xd8c"], "{table:?}");
    }
    assert_eq!(frames(&[20, 0]), ["\\xff\\xd8c", "\\xff\\xd8ab"]);
}

#[test]
fn the_pixel_digest_sees_the_frames_alone_and_no_cut_file() {
    let digest = |elements: &[Vec<u8>]| DicomFile::pixel_digest(file(elements).path()).ok();
    let first = digest(&[name(b"A "), pixels(&[], &[b"ab", b"cd"])]);
    assert_eq!(first, Some(Sha256::of(b"abcd")));
    assert_eq!(digest(&[name(b"Corrected "), pixels(&[0, 10], &[b"ab", b"cd"])]), first);
    let whole = pixels(&[], &[b"ab", b"cd"]);
    for length in 0..whole.len() {
        assert_eq!(digest(&[name(b"A "), whole[..length].to_vec()]), None, "{length}");
    }
}

#[test]
fn identity_turns_into_utf8_and_leaves_private_elements_behind() {
    // A sequence sent as UN holds implicit VR.
    let specimen = [&b"\x40\0\x51\x05\x02\0\0\0\xE4 "[..], b"\x41\0\x10\0\x02\0\0\0XX"].concat();
    let identity = identity(&[
        short(b"\x08\0\x05\0", "CS", b"ISO_IR 100"),
        name(b"M\xFCller"),
        delimited(b"\x40\0\x60\x05", "UN", &[&specimen]),
    ]);
    assert!(identity.is_utf8());
    assert_eq!(identity.elements()[1].1, name("Müller ".as_bytes()));
    let content = item(&short(b"\x40\0\x51\x05", "LO", "ä".as_bytes()));
    assert_eq!(
        identity.elements()[2].1,
        [&b"\x40\0\x60\x05SQ\0\0\x12\0\0\0"[..], &content].concat()
    );
}

/// Found by fuzzing: after one, dicom-object took other bytes for a length of gigabytes.
#[test]
fn a_number_that_is_cut_short_is_not_copied() {
    let identity = identity(&[name(b"A "), short(b"\x12\0\x52\0", "FD", &[0; 6])]);
    assert_eq!(identity.elements().last().unwrap().0, tags::PATIENT_NAME);
}

#[test]
fn a_name_that_will_not_decode_keeps_its_bytes_and_declaration() {
    let source = [short(b"\x08\0\x05\0", "CS", b"UNHEARD OF"), name(b"M\xFCller")];
    let identity = identity(&source);
    assert!(!identity.is_utf8());
    assert!(identity.elements().into_iter().map(|(_, bytes)| bytes).eq(source));
}

#[test]
fn a_long_private_sequence_is_walked_but_one_as_long_is_not_loaded() {
    let read = |tag| {
        let file = file(&[delimited(tag, "SQ", &vec![&[][..]; 300_000])]);
        DicomFile::open(file.path()).unwrap().read_before(tags::PIXEL_DATA)
    };
    assert!(read(b"\x09\0\x01\x10").is_ok());
    assert!(matches!(read(b"\x08\0\x40\x11"), Err(ParseError::TooLarge)));
}
