//! Takes over a source's elements, without the faults in their values.

use std::str;

use dicom_core::{Tag, VR};
use dicom_dictionary_std::tags;
use dicom_parser::dataset::DataToken;
use dicom_parser::dataset::read::{DataSetReader, DataSetReaderOptions, ValueReadStrategy};
use dicom_transfer_syntax_registry::entries::EXPLICIT_VR_LITTLE_ENDIAN;

use super::data_set::{DataSet, vr_of};
use super::value::{Repertoire, decimal_string, is_decimal_string, is_prose, max_length};
use crate::dicom::uid;

/// Archives and viewers match on these, so a result keeps them even where they break a rule:
/// a mended one could file it under another patient or slide.
const KEYS: [Tag; 10] = [
    tags::SPECIFIC_CHARACTER_SET,
    tags::PATIENT_NAME,
    tags::PATIENT_ID,
    tags::ISSUER_OF_PATIENT_ID,
    tags::ACCESSION_NUMBER,
    tags::STUDY_ID,
    tags::STUDY_INSTANCE_UID,
    tags::CONTAINER_IDENTIFIER,
    tags::SPECIMEN_IDENTIFIER,
    tags::SPECIMEN_UID,
];
/// The most that an element with a 16-bit length holds.
const MAX_VALUE_BYTES: usize = 0xFFFE;

impl DataSet {
    /// From elements in Explicit VR Little Endian. Text keeps its bytes. A value that breaks its VR's
    /// rules is mended where its meaning is plain, and otherwise left out, as are empty and private ones.
    pub fn copied(encoded: &[u8], repertoire: Repertoire) -> Self {
        let options = DataSetReaderOptions::default().value_read(ValueReadStrategy::Raw);
        let syntax = EXPLICIT_VR_LITTLE_ENDIAN.erased();
        let reader = DataSetReader::new_with_ts_options(encoded, &syntax, options);
        read(&mut reader.into_iter().flatten().map_while(Result::ok), repertoire)
    }
}

/// Reads to the end of an item, or of all tokens.
fn read(tokens: &mut impl Iterator<Item = DataToken>, repertoire: Repertoire) -> DataSet {
    let mut data_set = DataSet::new();
    while let Some(token) = tokens.next() {
        match token {
            DataToken::ElementHeader(header) => {
                let Some(DataToken::PrimitiveValue(value)) = tokens.next() else { break };
                if let Some(value) = mended(header.tag, header.vr, &value.to_bytes(), repertoire) {
                    data_set = data_set.bytes(header.tag, value);
                }
            }
            DataToken::SequenceStart { tag, .. } => {
                let mut items = Vec::new();
                while let Some(DataToken::ItemStart { .. }) = tokens.next() {
                    items.push(read(tokens, repertoire));
                }
                if vr_of(tag) == VR::SQ {
                    data_set = data_set.items(tag, items);
                }
            }
            _ => break,
        }
    }
    data_set
}

fn mended(tag: Tag, stated_vr: VR, value: &[u8], repertoire: Repertoire) -> Option<Vec<u8>> {
    let vr = vr_of(tag);
    if tag.group() % 2 == 1 || tag.element() == 0 || value.len() > MAX_VALUE_BYTES {
        return None;
    }
    let padding = value.iter().rev().take_while(|byte| matches!(byte, b' ' | 0)).count();
    let text = &value[..value.len() - padding];
    let value = match vr {
        _ if KEYS.contains(&tag) => text.to_vec(),
        VR::SH | VR::LO | VR::PN | VR::ST | VR::LT | VR::UT | VR::UC | VR::UR => {
            free_text(text, vr, repertoire)
        }
        VR::AS | VR::CS | VR::DA | VR::DS | VR::DT | VR::IS | VR::TM | VR::UI => {
            let values = str::from_utf8(text).ok()?.split('\\').map(|one| formal(one.trim(), vr));
            values.collect::<Option<Vec<_>>>()?.join("\\").into_bytes()
        }
        VR::US | VR::SS | VR::UL | VR::SL | VR::FL | VR::FD if stated_vr == vr => value.to_vec(),
        _ => return None,
    };
    Some(value).filter(|value| !value.is_empty())
}

fn free_text(text: &[u8], vr: VR, repertoire: Repertoire) -> Vec<u8> {
    // In another character set we can't tell where a character ends.
    let Some(text) = str::from_utf8(text).ok().filter(|_| repertoire == Repertoire::Utf8) else {
        return text.to_vec();
    };
    let is_legal = |letter: char| !letter.is_control() || is_prose(vr) && "\r\n".contains(letter);
    let values = text.split(|letter| letter == '\\' && !is_prose(vr)).map(|value| {
        let letters = value.chars().map(|letter| if is_legal(letter) { letter } else { ' ' });
        letters.take(max_length(vr)).collect::<String>()
    });
    values.collect::<Vec<_>>().join("\\").into_bytes()
}

/// One value of a VR that has a grammar.
fn formal(text: &str, vr: VR) -> Option<String> {
    let (value, is_valid): (String, fn(&str) -> bool) = match vr {
        VR::AS => (text.into(), is_age),
        VR::CS => (text.to_ascii_uppercase(), is_code_string),
        VR::DA => (year_first(text)?, is_date),
        VR::DS if !is_decimal_string(text) => {
            (decimal_string(text.parse().ok()?), is_decimal_string)
        }
        VR::DS => (text.into(), is_decimal_string),
        VR::DT => (text.into(), is_date_time),
        VR::IS => (text.parse::<i32>().ok()?.to_string(), |_| true),
        VR::TM => (text.replace(':', ""), is_time),
        _ => (text.into(), uid::is_valid),
    };
    is_valid(&value).then_some(value)
}

/// A date without its separators, unless they show an order that could be misread.
fn year_first(text: &str) -> Option<String> {
    const SEPARATORS: [char; 3] = ['-', '.', '/'];
    text.find(SEPARATORS).is_none_or(|at| at == 4).then(|| text.replace(SEPARATORS, ""))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_age(text: &str) -> bool {
    text.len() == 4 && text.strip_suffix(['D', 'W', 'M', 'Y']).is_some_and(is_digits)
}

fn is_code_string(text: &str) -> bool {
    let is_legal = |byte: u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' ' | b'_');
    text.len() <= max_length(VR::CS) && text.bytes().all(is_legal)
}

fn is_date(text: &str) -> bool {
    text.len() == 8 && is_digits(text) && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_time(text: &str) -> bool {
    let (whole, fraction) = text.split_once('.').map_or((text, None), |(a, b)| (a, Some(b)));
    let mut fields = whole.as_bytes().chunks(2).zip([b"23", b"59", b"60"]);
    matches!(whole.len(), 2 | 4 | 6)
        && is_digits(whole)
        && fields.all(|(field, highest)| field <= highest.as_slice())
        && fraction.is_none_or(|digits| whole.len() == 6 && digits.len() <= 6 && is_digits(digits))
}

fn is_date_time(text: &str) -> bool {
    let (local, offset) = text.split_once(['+', '-']).unwrap_or((text, "0000"));
    let is_local = match local.split_at_checked(8) {
        Some((date, time)) => is_date(date) && (time.is_empty() || is_time(time)),
        None => matches!(local.len(), 4 | 6) && is_digits(local),
    };
    is_local && offset.len() == 4 && is_digits(offset)
}
