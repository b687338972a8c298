//! An object's attributes in memory, and the content items of a report.

use std::path::Path;

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags};
use fimbria_formats::dicom::ParseError;
use fimbria_formats::dicom::content::{self, Leaf, Pixels, Step};

/// A data set, or an item of a sequence.
#[derive(Clone, Default)]
pub struct Item {
    pub leaves: Vec<(Tag, Leaf)>,
    pub sequences: Vec<(Tag, Vec<Item>)>,
}

impl Item {
    pub fn read(path: &Path) -> Result<(Self, Pixels), ParseError> {
        let mut root = Self::default();
        let pixels = content::walk(path, &mut |steps, tag, leaf| root.insert(steps, tag, leaf))?;
        Ok((root, pixels))
    }

    /// Values come in the file's order, so each belongs to the latest sequence or to a new one.
    fn insert(&mut self, steps: &[Step], tag: Tag, leaf: Leaf) {
        let Some((&(sequence, index), rest)) = steps.split_first() else {
            return self.leaves.push((tag, leaf));
        };
        if self.sequences.last().is_none_or(|(latest, _)| *latest != sequence) {
            self.sequences.push((sequence, Vec::new()));
        }
        if let Some((_, items)) = self.sequences.last_mut() {
            items.resize_with(items.len().max(index + 1), Self::default);
            items[index].insert(rest, tag, leaf);
        }
    }

    pub fn leaf(&self, tag: Tag) -> Option<&Leaf> {
        self.leaves.iter().find(|(found, _)| *found == tag).map(|(_, leaf)| leaf)
    }

    pub fn items(&self, tag: Tag) -> &[Self] {
        self.sequences.iter().find(|(found, _)| *found == tag).map_or(&[], |(_, items)| items)
    }

    /// Follows the first item of each sequence.
    pub fn at(&self, sequences: &[Tag]) -> Option<&Self> {
        sequences.iter().try_fold(self, |item, tag| item.items(*tag).first())
    }

    pub fn text(&self, tag: Tag) -> Option<&str> {
        match self.leaf(tag)? {
            Leaf::Text(text) => Some(text),
            Leaf::Binary(..) => None,
        }
    }

    /// The first value of that attribute at any depth.
    pub fn find_text(&self, tag: Tag) -> Option<&str> {
        let mut below = self.sequences.iter().flat_map(|(_, items)| items);
        self.text(tag).or_else(|| below.find_map(|item| item.find_text(tag)))
    }

    /// Whether they are written as text or in binary.
    pub fn numbers(&self, tag: Tag) -> Vec<f64> {
        fn each<const N: usize, T: Into<f64>>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<f64> {
            bytes.as_chunks().0.iter().map(|value| read(*value).into()).collect()
        }
        match self.leaf(tag) {
            Some(Leaf::Text(text)) => text.split('\\').map_while(|it| it.parse().ok()).collect(),
            Some(Leaf::Binary(VR::US, bytes)) => each(bytes, u16::from_le_bytes),
            Some(Leaf::Binary(VR::UL | VR::OL, bytes)) => each(bytes, u32::from_le_bytes),
            Some(Leaf::Binary(VR::SL, bytes)) => each(bytes, i32::from_le_bytes),
            Some(Leaf::Binary(VR::FL | VR::OF, bytes)) => each(bytes, f32::from_le_bytes),
            Some(Leaf::Binary(VR::FD | VR::OD, bytes)) => each(bytes, f64::from_le_bytes),
            _ => Vec::new(),
        }
    }

    pub fn number(&self, tag: Tag) -> Option<f64> {
        self.numbers(tag).first().copied()
    }

    /// The Code Value in a code sequence.
    pub fn code(&self, sequence: Tag) -> Option<&str> {
        let code = self.at(&[sequence])?;
        let values = [tags::CODE_VALUE, tags::LONG_CODE_VALUE, tags::URN_CODE_VALUE];
        values.into_iter().find_map(|tag| code.text(tag))
    }

    /// The Code Value of a content item's name.
    pub fn concept(&self) -> Option<&str> {
        self.code(tags::CONCEPT_NAME_CODE_SEQUENCE)
    }

    /// The Code Meaning of a content item's name.
    pub fn concept_meaning(&self) -> &str {
        let name = self.at(&[tags::CONCEPT_NAME_CODE_SEQUENCE]);
        name.and_then(|name| name.text(tags::CODE_MEANING)).unwrap_or_default()
    }

    pub fn children(&self) -> &[Self] {
        self.items(tags::CONTENT_SEQUENCE)
    }

    pub fn child(&self, concept: &str) -> Option<&Self> {
        self.children().iter().find(|child| child.concept() == Some(concept))
    }

    /// The value of a NUM item, as viewers show it.
    pub fn measured(&self) -> Option<f64> {
        self.at(&[tags::MEASURED_VALUE_SEQUENCE])?.number(tags::NUMERIC_VALUE)
    }

    /// The UCUM code of a NUM item's unit.
    pub fn unit(&self) -> Option<&str> {
        self.at(&[tags::MEASURED_VALUE_SEQUENCE])?.code(tags::MEASUREMENT_UNITS_CODE_SEQUENCE)
    }

    /// The value of a NUM item that is an area.
    pub fn area_um2(&self) -> Option<f64> {
        Some(self.measured()? * if self.unit() == Some("mm2") { 1e6 } else { 1.0 })
    }
}

/// The attribute's keyword in PS3.6.
pub fn keyword(tag: Tag) -> String {
    StandardDataDictionary.by_tag(tag).map_or_else(|| tag.to_string(), |entry| entry.alias().into())
}
