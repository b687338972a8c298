//! A data set under construction. Each element's VR comes from the dictionary.

use std::collections::BTreeMap;

use dicom_core::{DataDictionary, Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags};

use super::value::{decimal_string, max_length};
use crate::dicom::Code;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSet {
    pub(super) elements: BTreeMap<Tag, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    /// Fitted to its VR and the object's character set as it is written.
    Texts(Vec<String>),
    /// Written as it is, and padded.
    Bytes(Vec<u8>),
    Items(Vec<DataSet>),
    /// Items that are made as the file is written.
    Streamed,
}

pub(super) fn vr_of(tag: Tag) -> VR {
    StandardDataDictionary.by_tag(tag).map_or(VR::UN, |entry| entry.vr.relaxed())
}

impl DataSet {
    pub fn new() -> Self {
        Self::default()
    }

    /// The item of a code sequence (PS3.3 8.8).
    pub fn of_code(code: &Code) -> Self {
        let value_tag = if code.value.starts_with("urn:") || code.value.contains("://") {
            tags::URN_CODE_VALUE
        } else if code.value.len() > max_length(VR::SH) {
            tags::LONG_CODE_VALUE
        } else {
            tags::CODE_VALUE
        };
        Self::new()
            .text(value_tag, &code.value)
            .text(tags::CODING_SCHEME_DESIGNATOR, &code.scheme)
            .text(tags::CODE_MEANING, &code.meaning)
    }

    fn with(mut self, tag: Tag, value: Value) -> Self {
        self.elements.insert(tag, value);
        self
    }

    /// A type 2 element with no value.
    pub fn empty(self, tag: Tag) -> Self {
        match vr_of(tag) {
            VR::SQ => self.items(tag, []),
            _ => self.bytes(tag, []),
        }
    }

    pub fn text(self, tag: Tag, text: impl Into<String>) -> Self {
        self.texts(tag, [text])
    }

    pub fn texts(self, tag: Tag, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(tag, Value::Texts(texts.into_iter().map(Into::into).collect()))
    }

    /// A value that is encoded already, such as a source's text in the source's character set.
    pub fn bytes(self, tag: Tag, bytes: impl Into<Vec<u8>>) -> Self {
        self.with(tag, Value::Bytes(bytes.into()))
    }

    /// For DS, FL, OF and FD.
    pub fn numbers(self, tag: Tag, numbers: impl IntoIterator<Item = f64>) -> Self {
        let numbers = numbers.into_iter();
        match vr_of(tag) {
            VR::FL | VR::OF => {
                self.binary(tag, numbers.map(|number| (number as f32).to_le_bytes()))
            }
            VR::FD => self.binary(tag, numbers.map(f64::to_le_bytes)),
            _ => self.texts(tag, numbers.map(decimal_string)),
        }
    }

    pub fn number(self, tag: Tag, number: f64) -> Self {
        self.numbers(tag, [number])
    }

    /// For IS, US, UL, OL and SL. The caller keeps to the VR's range.
    pub fn integers(self, tag: Tag, integers: impl IntoIterator<Item = u32>) -> Self {
        let integers = integers.into_iter();
        match vr_of(tag) {
            VR::US => self.binary(tag, integers.map(|integer| (integer as u16).to_le_bytes())),
            VR::UL | VR::OL | VR::SL => self.binary(tag, integers.map(u32::to_le_bytes)),
            _ => self.texts(tag, integers.map(|integer| integer.to_string())),
        }
    }

    pub fn integer(self, tag: Tag, integer: u32) -> Self {
        self.integers(tag, [integer])
    }

    /// For AT.
    pub fn pointer(self, tag: Tag, Tag(group, element): Tag) -> Self {
        self.binary(tag, [group, element].into_iter().map(u16::to_le_bytes))
    }

    fn binary<const N: usize>(self, tag: Tag, values: impl Iterator<Item = [u8; N]>) -> Self {
        self.bytes(tag, values.flatten().collect::<Vec<_>>())
    }

    pub fn items(self, tag: Tag, items: impl IntoIterator<Item = Self>) -> Self {
        self.with(tag, Value::Items(items.into_iter().collect()))
    }

    pub fn item(self, tag: Tag, item: Self) -> Self {
        self.items(tag, [item])
    }

    pub fn code(self, tag: Tag, code: &Code) -> Self {
        self.item(tag, Self::of_code(code))
    }

    /// Marks the one sequence, at any depth, whose items [`super::Part10File::create`] is given.
    pub fn streamed(self, tag: Tag) -> Self {
        self.with(tag, Value::Streamed)
    }

    /// Adds `other`'s elements, which win over those of the same tag.
    pub fn merged(mut self, mut other: Self) -> Self {
        self.elements.append(&mut other.elements);
        self
    }

    /// Moves out the elements whose tag is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(Tag) -> bool) -> Self {
        Self { elements: self.elements.extract_if(.., |tag, _| wanted(*tag)).collect() }
    }

    pub fn contains(&self, tag: Tag) -> bool {
        self.elements.contains_key(&tag)
    }

    pub fn has_value(&self, tag: Tag) -> bool {
        self.elements.get(&tag).is_some_and(|value| !value.is_empty())
    }

    /// The first value of a text element, without padding.
    pub fn value(&self, tag: Tag) -> Option<&[u8]> {
        let value = match self.elements.get(&tag)? {
            Value::Texts(texts) => texts.first()?.as_bytes(),
            Value::Bytes(bytes) => bytes,
            Value::Items(_) | Value::Streamed => return None,
        };
        Some(value).filter(|value| !value.is_empty())
    }

    pub fn items_of(&self, tag: Tag) -> &[Self] {
        match self.elements.get(&tag) {
            Some(Value::Items(items)) => items,
            _ => &[],
        }
    }

    /// Passes each item, innermost first, to `revise` with its sequence's tag, and keeps what comes
    /// back. A sequence that is left with no item is removed.
    pub fn revised(mut self, revise: &impl Fn(Tag, Self) -> Option<Self>) -> Self {
        self.elements.retain(|tag, value| {
            let Value::Items(items) = value else { return true };
            let old = std::mem::take(items).into_iter();
            items.extend(old.filter_map(|item| revise(*tag, item.revised(revise))));
            !items.is_empty()
        });
        self
    }
}

impl Value {
    fn is_empty(&self) -> bool {
        match self {
            Self::Texts(texts) => texts.is_empty(),
            Self::Bytes(bytes) => bytes.is_empty(),
            Self::Items(items) => items.is_empty(),
            Self::Streamed => false,
        }
    }
}
