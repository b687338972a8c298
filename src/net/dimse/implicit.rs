//! Explicit to Implicit VR Little Endian, as a stream, for archives that take nothing else.

use std::io::{self, Read, Write};

use dicom_core::header::Header;
use dicom_dictionary_std::tags;
use dicom_parser::DynStatefulDecoder;
use dicom_parser::dataset::LazyDataToken as Token;
use dicom_parser::dataset::lazy_read::LazyDataSetReader;
use dicom_transfer_syntax_registry::entries::EXPLICIT_VR_LITTLE_ENDIAN;
use fimbria_formats::dicom::encoding::{ITEM, ITEM_END, SEQUENCE_END, UNDEFINED_LENGTH};

use crate::elements::implicit_header;

/// Values are copied byte for byte. Headers shrink, so sequences and items lose their stated
/// lengths, and group lengths are dropped.
pub fn transcode(explicit: impl Read, implicit: &mut dyn Write) -> io::Result<()> {
    let decoder = DynStatefulDecoder::new_with_ts(explicit, &EXPLICIT_VR_LITTLE_ENDIAN.erased(), 0);
    let mut tokens = LazyDataSetReader::new(decoder.map_err(io::Error::other)?);
    let is_group_length = |header: &dyn Header| header.tag().element() == 0;
    while let Some(token) = tokens.advance() {
        let (tag, length) = match token.map_err(io::Error::other)? {
            Token::ElementHeader(header) if is_group_length(&header) => continue,
            Token::ElementHeader(header) => (header.tag, header.len.0),
            Token::SequenceStart { tag, .. } => (tag, UNDEFINED_LENGTH),
            Token::ItemStart { .. } => (ITEM, UNDEFINED_LENGTH),
            Token::ItemEnd => (ITEM_END, 0),
            Token::SequenceEnd => (SEQUENCE_END, 0),
            value @ Token::LazyValue { header, .. } => {
                let copied = match is_group_length(&header) {
                    true => value.read_value_into(io::sink()),
                    false => value.read_value_into(&mut *implicit),
                };
                copied.map_err(io::Error::other)?;
                continue;
            }
            _ => {
                let cause = format!("{} is encapsulated in a native syntax", tags::PIXEL_DATA);
                return Err(io::Error::other(cause));
            }
        };
        implicit.write_all(&implicit_header(tag, length))?;
    }
    Ok(())
}
