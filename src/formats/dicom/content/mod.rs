//! What an object says, apart from how a file encodes it: whatever its VRs, lengths, padding and
//! character set, and without private attributes and empty ones.

mod digest;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use dicom_core::{Tag, VR};
use dicom_dictionary_std::{tags, uids};
pub use digest::ContentDigest;

use super::parser::{Element, ParseError, Parser};
use super::{CharacterSet, DataSet, DicomFile, Value, transfer_syntax_name};

/// Pixel Data's 4 GB, and the groups that describe its frames.
pub const MAX_OBJECT_BYTES: u64 = 5 << 30;
const IMAGE_PIXEL_GROUP: u16 = 0x0028;
/// What stands before a data set once it is inflated.
const EXPLICIT_VR_META: &[u8] = b"DICM\x02\0\x10\0UI\x14\x001.2.840.10008.1.2.1\0";

#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    Text(String),
    Binary(VR, Vec<u8>),
}

/// A sequence, and the index of one of its items.
pub type Step = (Tag, usize);

pub enum Pixels {
    Absent,
    Native(Frames),
    /// With the name of the transfer syntax.
    Compressed(String),
}

/// Gives `visit` each value of the file but its pixels, with the items that it lies in.
pub fn walk(path: &Path, visit: &mut dyn FnMut(&[Step], Tag, Leaf)) -> Result<Pixels, ParseError> {
    let mut file = DicomFile::open(path)?;
    let syntax = file.transfer_syntax_uid();
    if syntax == uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN {
        return walk(inflate(path, file.parser.position())?.path(), visit);
    }
    let scope = file.top_level()?;
    let mut walker = Walker { visit, steps: Vec::new(), top: DataSet::default() };
    let mut pixels = Pixels::Absent;
    while let Some(element) = file.parser.next(scope)? {
        if element.tag != tags::PIXEL_DATA {
            walker.element(&mut file.parser, element)?;
            continue;
        }
        let start = file.parser.position();
        file.parser.skip(element)?;
        pixels = match element.length {
            Some(_) => {
                Pixels::Native(Frames::new(path, start..file.parser.position(), &walker.top)?)
            }
            None => Pixels::Compressed(transfer_syntax_name(&syntax)),
        };
    }
    Ok(pixels)
}

/// PS3.5 A.5.
fn inflate(path: &Path, start: u64) -> io::Result<tempfile::NamedTempFile> {
    let (mut deflated, mut inflated) = (File::open(path)?, tempfile::NamedTempFile::new()?);
    deflated.seek(SeekFrom::Start(start))?;
    inflated.write_all(&[&[0; 128], EXPLICIT_VR_META].concat())?;
    let mut data_set = flate2::read::DeflateDecoder::new(deflated).take(MAX_OBJECT_BYTES);
    io::copy(&mut data_set, &mut inflated)?;
    Ok(inflated)
}

struct Walker<'a> {
    visit: &'a mut dyn FnMut(&[Step], Tag, Leaf),
    steps: Vec<Step>,
    /// The attributes that say how text and pixels are encoded.
    top: DataSet,
}

impl Walker<'_> {
    fn element(&mut self, parser: &mut Parser, element: Element) -> Result<(), ParseError> {
        let Element { tag, vr, length, .. } = element;
        match length {
            _ if tag.group() % 2 == 1 || tag.element() == 0 => parser.skip(element),
            _ if tag == tags::DATA_SET_TRAILING_PADDING => parser.skip(element),
            _ if vr == VR::SQ => {
                let mut index = 0;
                parser.items(element, |parser, item| {
                    parser.renew_limits();
                    self.steps.push((tag, index));
                    while let Some(inner) = parser.next(item)? {
                        self.element(parser, inner)?;
                    }
                    self.steps.pop();
                    index += 1;
                    Ok(true)
                })
            }
            None => parser.skip(element),
            Some(length) => {
                parser.extent(element, length)?;
                let mut bytes = vec![0; length as usize];
                parser.fill(&mut bytes)?;
                let encodes =
                    tag == tags::SPECIFIC_CHARACTER_SET || tag.group() == IMAGE_PIXEL_GROUP;
                if encodes && self.steps.is_empty() {
                    self.top.push(tag, Value::Bytes(vr, bytes.clone()));
                }
                if let Some(leaf) = leaf(vr, bytes, || self.top.character_set().unwrap_or_default())
                {
                    (self.visit)(&self.steps, tag, leaf);
                }
                Ok(())
            }
        }
    }
}

/// `None` if the value is empty.
fn leaf(vr: VR, bytes: Vec<u8>, character_set: impl Fn() -> CharacterSet) -> Option<Leaf> {
    use VR::*;
    if matches!(vr, AT | FD | FL | OB | OD | OF | OL | OV | OW | SL | SS | SV | UL | US | UV) {
        return (!bytes.is_empty()).then_some(Leaf::Binary(vr, bytes));
    }
    let is_plain = bytes.iter().all(|byte| matches!(byte, 0 | b' '..=b'~'));
    let character_set = if is_plain { CharacterSet::default() } else { character_set() };
    let text = character_set.decode(&bytes, vr).unwrap_or_else(|| bytes.escape_ascii().to_string());
    let text = match vr {
        LT | ST | UT => text.trim_end_matches([' ', '\0']).to_owned(),
        // A name's trailing delimiters are optional (PS3.5 6.2.1).
        PN => text.trim_matches([' ', '\0']).trim_end_matches(['^', '=']).to_owned(),
        _ => {
            Vec::from_iter(text.split('\\').map(|value| value.trim_matches([' ', '\0']))).join("\\")
        }
    };
    (!text.is_empty()).then_some(Leaf::Text(text))
}

/// Uncompressed frames, each of whole bytes.
pub struct Frames {
    file: File,
    start: u64,
    frame_bytes: u64,
    is_planar: bool,
    pub count: u64,
    pub columns: u16,
    pub rows: u16,
    pub samples: u16,
    pub bits: u16,
}

impl Frames {
    fn new(path: &Path, extent: Range<u64>, image: &DataSet) -> Result<Self, ParseError> {
        let [columns, rows, samples, bits] =
            [tags::COLUMNS, tags::ROWS, tags::SAMPLES_PER_PIXEL, tags::BITS_ALLOCATED]
                .map(|tag| image.integer::<u16>(tag).unwrap_or(0));
        let frame_bytes = [columns, rows, samples, bits].map(u64::from).iter().product::<u64>() / 8;
        let count = image.integer(tags::NUMBER_OF_FRAMES).unwrap_or(1);
        if (extent.end - extent.start).checked_div(frame_bytes).is_none_or(|held| held < count) {
            return Err(ParseError::NotAsDescribed);
        }
        let is_planar = samples > 1 && image.integer(tags::PLANAR_CONFIGURATION) == Some(1);
        let (file, start) = (File::open(path)?, extent.start);
        Ok(Self { file, start, frame_bytes, is_planar, count, columns, rows, samples, bits })
    }

    /// A frame, counted from 0, with each pixel's samples together.
    pub fn read(&self, frame: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.frame_bytes as usize];
        self.file.read_exact_at(&mut bytes, self.start + frame * self.frame_bytes)?;
        if !self.is_planar {
            return Ok(bytes);
        }
        let plane_bytes = (bytes.len() / usize::from(self.samples)).max(1);
        let samples_of = |pixel| bytes.iter().skip(pixel).step_by(plane_bytes).copied();
        Ok((0..plane_bytes).flat_map(samples_of).collect())
    }
}
