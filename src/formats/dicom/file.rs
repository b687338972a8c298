//! A Part 10 file, read from front to back and no further than asked.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};
use dicom_encoding::TransferSyntaxIndex;
use dicom_transfer_syntax_registry::TransferSyntaxRegistry;

use super::Sha256;
use super::dataset::{DataSet, Value};
use super::encoding::{EXPLICIT_VR_BIG_ENDIAN, PREAMBLE_BYTES};
use super::parser::{Element, ParseError, Parser, Scope};

const META_GROUP: u16 = 2;

pub struct DicomFile {
    /// The File Meta Information.
    pub meta: DataSet,
    /// What has been read so far, without the per-frame functional groups and the pixels.
    pub dataset: DataSet,
    pub(super) parser: Parser,
    /// An element that was met but not wanted yet.
    pending: Option<Element>,
}

impl DicomFile {
    /// Reads the File Meta Information.
    pub fn open(path: &Path) -> Result<Self, ParseError> {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(ParseError::NotDicom);
        }
        let mut parser = Parser::new(File::open(path)?)?;
        match parser.array::<{ PREAMBLE_BYTES + 4 }>() {
            Ok(start) if start.ends_with(b"DICM") => {}
            Err(error @ ParseError::Io(_)) => return Err(error),
            _ => return Err(ParseError::NotDicom),
        }
        let mut meta = DataSet::default();
        // The group's stated length is often wrong, so its tags decide where it ends.
        loop {
            let start = parser.position();
            let group = u16::from_le_bytes(parser.array()?);
            parser.seek(start)?;
            if group != META_GROUP {
                return Ok(Self { meta, dataset: DataSet::default(), parser, pending: None });
            }
            if let Some(element) = parser.next(parser.top_level(true))? {
                parser.load(element, &mut meta)?;
            }
        }
    }

    pub fn transfer_syntax_uid(&self) -> String {
        self.meta.ascii(tags::TRANSFER_SYNTAX_UID).unwrap_or_default()
    }

    /// How far the file has been read. After `open`, that is where its data set starts.
    pub fn position(&self) -> u64 {
        self.parser.position()
    }

    pub(super) fn top_level(&self) -> Result<Scope, ParseError> {
        match self.transfer_syntax_uid().as_str() {
            uid @ ("" | EXPLICIT_VR_BIG_ENDIAN | uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN) => {
                Err(ParseError::TransferSyntax(transfer_syntax_name(uid)))
            }
            uid => Ok(self.parser.top_level(uid != uids::IMPLICIT_VR_LITTLE_ENDIAN)),
        }
    }

    /// Adds the elements before `tag` to `dataset`. After an error, those before the fault stay.
    pub fn read_before(&mut self, tag: Tag) -> Result<(), ParseError> {
        let scope = self.top_level()?;
        loop {
            if self.pending.is_none() {
                self.pending = self.parser.next(scope)?;
            }
            match self.pending.take_if(|element| element.tag < tag) {
                Some(element) => self.parser.load(element, &mut self.dataset)?,
                None => return Ok(()),
            }
        }
    }

    /// Reads up to the element `tag`, and gives it if it is there.
    pub(super) fn reach(&mut self, tag: Tag) -> Result<Option<Element>, ParseError> {
        self.read_before(tag)?;
        Ok(self.pending.take_if(|element| element.tag == tag))
    }

    /// Streams each frame's functional groups, of which it loads the `wanted` ones. Once `visit`
    /// has returned `false`, nothing more can be read.
    pub fn each_frame_groups(
        &mut self,
        wanted: fn(Tag) -> bool,
        mut visit: impl FnMut(DataSet) -> bool,
    ) -> Result<(), ParseError> {
        let Some(sequence) = self.reach(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE)? else {
            return Ok(());
        };
        self.parser.items(sequence, |parser, item| {
            parser.renew_limits();
            Ok(visit(parser.dataset(item, wanted)?))
        })
    }

    /// The bytes of a value of this file, or `None` if there are more than `max_bytes`.
    pub fn bytes(&mut self, value: &Value, max_bytes: u64) -> Result<Option<Vec<u8>>, ParseError> {
        match value {
            Value::Bytes(_, bytes) => Ok(Some(bytes.clone())),
            Value::InFile(extent) if extent.end - extent.start <= max_bytes => {
                let resume = self.parser.position();
                let mut bytes = vec![0; (extent.end - extent.start) as usize];
                self.parser.seek(extent.start)?;
                self.parser.fill(&mut bytes)?;
                self.parser.seek(resume)?;
                Ok(Some(bytes))
            }
            _ => Ok(None),
        }
    }

    /// A hash of all but the File Meta Information, which each program that stores a file rewrites.
    pub fn dataset_digest(path: &Path) -> Result<Sha256, ParseError> {
        let (start, mut file) = (Self::open(path)?.position(), File::open(path)?);
        file.seek(SeekFrom::Start(start))?;
        Ok(Sha256::of_reader(file)?)
    }
}

/// For messages: the UID, after its name in the standard if it has one.
pub fn transfer_syntax_name(uid: &str) -> String {
    match TransferSyntaxRegistry.get(uid) {
        Some(syntax) => format!("{} ({uid})", syntax.name()),
        None => format!("{uid:?}"),
    }
}
