//! Walks the elements of a little-endian data set (PS3.5 7), within fixed limits.
//!
//! It trusts no length, and knows each element's place in the file, so that frames can be read
//! later without holding them.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::StandardDataDictionary;

use super::dataset::{DataSet, Value};
use super::encoding::{ITEM, ITEM_END, SEQUENCE_END, UNDEFINED_LENGTH, has_long_length, tag_of};

const MAX_DEPTH: u32 = 32;
/// Elements and items in a header, or in one frame's functional groups. Private ones are only walked.
const MAX_ELEMENTS: u32 = 5_000_000;
const MAX_LOADED_BYTES: u64 = 32 << 20;
/// What a loaded element or item is taken to cost beside its value.
const OVERHEAD_BYTES: u64 = 128;
/// Longer values stay in the file.
const MAX_TEXT_BYTES: u32 = 1 << 20;
const MAX_BINARY_BYTES: u32 = 1 << 10;

/// Each displays as a clause about the file. None quotes a value, which might name a patient.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a DICOM file")]
    NotDicom,
    #[error("the file is cut short at byte {0}")]
    Cut(u64),
    #[error("element {tag} at byte {offset} declares {length} bytes, but only {remaining} remain")]
    TooLong { tag: Tag, offset: u64, length: u64, remaining: u64 },
    #[error("the element before byte {0} runs past the end of its sequence")]
    Overrun(u64),
    #[error("sequences are nested more than {MAX_DEPTH} deep at element {0}")]
    TooDeep(Tag),
    #[error(
        "the header holds more than {MAX_ELEMENTS} elements, or takes over {MAX_LOADED_BYTES} bytes"
    )]
    TooLarge,
    #[error("element {tag} at byte {offset} has no valid value representation")]
    BadVr { tag: Tag, offset: u64 },
    #[error("tag {tag} is out of place at byte {offset}")]
    Misplaced { tag: Tag, offset: u64 },
    #[error("its transfer syntax is {0}, which is not read")]
    TransferSyntax(String),
    #[error("it has no Pixel Data")]
    NoPixelData,
    #[error("its Pixel Data does not hold the frames that its header describes")]
    NotAsDescribed,
    #[error("it holds more than {0} fragments of pixel data")]
    TooManyFragments(usize),
}

/// The data set or item being walked.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// `None` if a delimiter ends it.
    end: Option<u64>,
    /// The nearest end of anything that encloses it.
    limit: u64,
    depth: u32,
    explicit_vr: bool,
}

/// An element whose value comes next.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub tag: Tag,
    pub vr: VR,
    pub length: Option<u32>,
    offset: u64,
    /// For its items. A sequence that travelled as UN holds implicit VR (PS3.5 6.2.2).
    explicit_vr: bool,
    scope: Scope,
}

pub(super) struct Parser {
    reader: BufReader<File>,
    position: u64,
    length: u64,
    elements_seen: u32,
    bytes_loaded: u64,
}

impl Parser {
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let reader = BufReader::new(file);
        Ok(Self { reader, position: 0, length, elements_seen: 0, bytes_loaded: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn remaining(&self) -> u64 {
        self.length.saturating_sub(self.position)
    }

    pub fn top_level(&self, explicit_vr: bool) -> Scope {
        Scope { end: Some(self.length), limit: self.length, depth: 0, explicit_vr }
    }

    /// Starts the limits on size afresh, once what was loaded has been dropped.
    pub fn renew_limits(&mut self) {
        (self.elements_seen, self.bytes_loaded) = (0, 0);
    }

    pub fn seek(&mut self, position: u64) -> Result<(), ParseError> {
        if position > self.length {
            return Err(ParseError::Cut(self.length));
        }
        match position.checked_signed_diff(self.position) {
            Some(distance) => self.reader.seek_relative(distance)?,
            None => drop(self.reader.seek(SeekFrom::Start(position))?),
        }
        self.position = position;
        Ok(())
    }

    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<(), ParseError> {
        if buffer.len() as u64 > self.remaining() {
            return Err(ParseError::Cut(self.length));
        }
        self.reader.read_exact(buffer)?;
        self.position += buffer.len() as u64;
        Ok(())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// A tag and the four bytes after it, which for an item or a delimiter are its length.
    pub fn tag_and_length(&mut self) -> Result<(Tag, u32), ParseError> {
        let [a, b, c, d, length @ ..] = self.array::<8>()?;
        Ok((tag_of([a, b, c, d]), u32::from_le_bytes(length)))
    }

    /// The next tag in `scope`, or `None` at its end.
    fn step(&mut self, scope: Scope, delimiter: Tag) -> Result<Option<(Tag, u32)>, ParseError> {
        if scope.end == Some(self.position) {
            return Ok(None);
        }
        self.elements_seen += 1;
        if self.elements_seen > MAX_ELEMENTS {
            return Err(ParseError::TooLarge);
        }
        let (tag, length) = self.tag_and_length()?;
        if self.position > scope.limit {
            return Err(ParseError::Overrun(self.position));
        }
        // Some writers give a length and a delimiter too.
        let ends = tag == delimiter && scope.end.is_none_or(|end| end == self.position);
        Ok((!ends).then_some((tag, length)))
    }

    pub fn next(&mut self, scope: Scope) -> Result<Option<Element>, ParseError> {
        let offset = self.position;
        let Some((tag, word)) = self.step(scope, ITEM_END)? else { return Ok(None) };
        if tag.group() == ITEM.group() {
            return Err(ParseError::Misplaced { tag, offset });
        }
        let (mut vr, mut length) = (VR::UN, word);
        if scope.explicit_vr {
            let [a, b, short @ ..] = word.to_le_bytes();
            vr = VR::from_binary([a, b]).ok_or(ParseError::BadVr { tag, offset })?;
            length = match has_long_length(vr) {
                true => u32::from_le_bytes(self.array()?),
                false => u16::from_le_bytes(short).into(),
            };
        }
        let length = (length != UNDEFINED_LENGTH).then_some(length);
        let explicit_vr = vr != VR::UN;
        if vr == VR::UN {
            vr = match StandardDataDictionary.by_tag(tag) {
                Some(entry) => entry.vr().relaxed(),
                None if length.is_none() => VR::SQ,
                None => VR::UN,
            };
        }
        Ok(Some(Element { tag, vr, length, offset, explicit_vr, scope }))
    }

    /// Hands each item of a sequence to `visit`, which must walk it to its end or return `false`.
    pub fn items(
        &mut self,
        sequence: Element,
        mut visit: impl FnMut(&mut Self, Scope) -> Result<bool, ParseError>,
    ) -> Result<(), ParseError> {
        let depth = sequence.scope.depth + 1;
        if depth > MAX_DEPTH {
            return Err(ParseError::TooDeep(sequence.tag));
        }
        let within = |outer: Scope, start: u64, length: Option<u32>| {
            let end = length.map(|length| start + u64::from(length));
            let limit = end.map_or(outer.limit, |end| end.min(outer.limit));
            Scope { end, limit, depth, explicit_vr: sequence.explicit_vr }
        };
        let scope = within(sequence.scope, self.position, sequence.length);
        while let Some((tag, length)) = self.step(scope, SEQUENCE_END)? {
            if tag != ITEM {
                return Err(ParseError::Misplaced { tag, offset: self.position - 8 });
            }
            let length = (length != UNDEFINED_LENGTH).then_some(length);
            if !visit(self, within(scope, self.position, length))? {
                break;
            }
        }
        Ok(())
    }

    /// Where the value of an element of defined length lies.
    pub fn extent(&self, element: Element, length: u32) -> Result<Range<u64>, ParseError> {
        let Element { tag, offset, scope, .. } = element;
        let (length, remaining) = (u64::from(length), scope.limit.saturating_sub(self.position));
        if length > remaining {
            return Err(ParseError::TooLong { tag, offset, length, remaining });
        }
        Ok(self.position..self.position + length)
    }

    pub fn skip(&mut self, element: Element) -> Result<(), ParseError> {
        let end = element.length.map(|length| self.extent(element, length)).transpose()?;
        let walked = match (element.vr, &end) {
            (VR::SQ, _) => self.items(element, |parser, item| {
                while let Some(inner) = parser.next(item)? {
                    parser.skip(inner)?;
                }
                Ok(true)
            }),
            // Encapsulated pixels, such as an icon's.
            (_, None) => self.items(element, |parser, fragment| {
                parser.seek(fragment.end.unwrap_or(u64::MAX)).map(|()| true)
            }),
            _ => Ok(()),
        };
        match (walked, end) {
            (Err(error @ (ParseError::TooDeep(_) | ParseError::TooLarge)), _) => Err(error),
            // A fault inside something unwanted does no harm while its end is known.
            (_, Some(extent)) => self.seek(extent.end),
            (walked, None) => walked,
        }
    }

    /// Reads an element into `dataset`. Private ones and group lengths are passed over.
    pub fn load(&mut self, element: Element, dataset: &mut DataSet) -> Result<(), ParseError> {
        let Element { tag, vr, length, .. } = element;
        let value = match length {
            _ if tag.group() % 2 == 1 || tag.element() == 0 => return self.skip(element),
            _ if vr == VR::SQ => {
                let mut items = Vec::new();
                self.items(element, |parser, item| {
                    parser.charge(OVERHEAD_BYTES)?;
                    items.push(parser.dataset(item, |_| true)?);
                    Ok(true)
                })?;
                Value::Items(items)
            }
            None => return self.skip(element),
            Some(length) => {
                let extent = self.extent(element, length)?;
                let binary = has_long_length(vr) && !matches!(vr, VR::UC | VR::UR | VR::UT);
                if length > if binary { MAX_BINARY_BYTES } else { MAX_TEXT_BYTES } {
                    self.seek(extent.end)?;
                    Value::InFile(extent)
                } else {
                    self.charge(length.into())?;
                    let mut bytes = vec![0; length as usize];
                    self.fill(&mut bytes)?;
                    Value::Bytes(vr, bytes)
                }
            }
        };
        dataset.push(tag, value);
        self.charge(OVERHEAD_BYTES)
    }

    fn charge(&mut self, bytes: u64) -> Result<(), ParseError> {
        self.bytes_loaded += bytes;
        if self.bytes_loaded > MAX_LOADED_BYTES { Err(ParseError::TooLarge) } else { Ok(()) }
    }

    pub fn dataset(
        &mut self,
        scope: Scope,
        wanted: fn(Tag) -> bool,
    ) -> Result<DataSet, ParseError> {
        let mut dataset = DataSet::default();
        while let Some(element) = self.next(scope)? {
            match wanted(element.tag) {
                true => self.load(element, &mut dataset)?,
                false => self.skip(element)?,
            }
        }
        Ok(dataset)
    }
}
