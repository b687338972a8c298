//! Parsed elements, and their values as text, numbers and codes.

use std::ops::Range;

use dicom_core::{Tag, VR};
use dicom_dictionary_std::tags;

use super::{CharacterSet, Code};

/// A header or an item. An absent, empty or malformed value reads as `None`.
#[derive(Clone, Debug, Default)]
pub struct DataSet(Vec<(Tag, Value)>);

#[derive(Clone, Debug)]
pub enum Value {
    Bytes(VR, Vec<u8>),
    Items(Vec<DataSet>),
    /// Too long to load unasked.
    InFile(Range<u64>),
}

impl DataSet {
    pub(super) fn push(&mut self, tag: Tag, value: Value) {
        self.0.push((tag, value));
    }

    pub(super) fn elements(&self) -> impl Iterator<Item = (Tag, &Value)> {
        self.0.iter().map(|(tag, value)| (*tag, value))
    }

    pub fn get(&self, tag: Tag) -> Option<&Value> {
        self.0.iter().find(|(found, _)| *found == tag).map(|(_, value)| value)
    }

    pub fn items(&self, tag: Tag) -> &[Self] {
        match self.get(tag) {
            Some(Value::Items(items)) => items,
            _ => &[],
        }
    }

    pub fn item(&self, tag: Tag) -> Option<&Self> {
        self.items(tag).first()
    }

    fn bytes(&self, tag: Tag) -> Option<(VR, &[u8])> {
        match self.get(tag)? {
            Value::Bytes(vr, bytes) => Some((*vr, bytes)),
            _ => None,
        }
    }

    /// A value of a kind that is ASCII whatever the character set, such as a UID, unpadded.
    pub fn ascii(&self, tag: Tag) -> Option<String> {
        unpadded(&String::from_utf8_lossy(self.bytes(tag)?.1))
    }

    /// Each of the values of [`Self::ascii`], empty ones too.
    pub fn ascii_values(&self, tag: Tag) -> Vec<String> {
        /// No attribute read this way has more in the standard.
        const MAX_VALUES: usize = 16;
        let Some(text) = self.ascii(tag) else { return Vec::new() };
        text.split('\\').take(MAX_VALUES).map(|value| value.trim().into()).collect()
    }

    /// Text that won't decode comes back with its bytes escaped, so that unlike values stay unlike.
    pub fn text(&self, tag: Tag, character_set: &CharacterSet) -> Option<String> {
        let (vr, bytes) = self.bytes(tag)?;
        let decoded = character_set.decode(bytes, vr);
        unpadded(&decoded.unwrap_or_else(|| bytes.escape_ascii().to_string()))
    }

    /// The first value, whether it is written as text or in binary.
    pub fn number(&self, tag: Tag) -> Option<f64> {
        let (vr, bytes) = self.bytes(tag)?;
        let number: f64 = match vr {
            VR::US => u16::from_le_bytes(*bytes.first_chunk()?).into(),
            VR::SS => i16::from_le_bytes(*bytes.first_chunk()?).into(),
            VR::UL => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            VR::SL => i32::from_le_bytes(*bytes.first_chunk()?).into(),
            VR::FL => f32::from_le_bytes(*bytes.first_chunk()?).into(),
            VR::FD => f64::from_le_bytes(*bytes.first_chunk()?),
            _ => {
                let first = str::from_utf8(bytes).ok()?.split('\\').next()?;
                first.trim_matches([' ', '\0']).parse().ok()?
            }
        };
        number.is_finite().then_some(number)
    }

    pub fn integer<T: TryFrom<i64>>(&self, tag: Tag) -> Option<T> {
        let number = self.number(tag).filter(|number| number.fract() == 0.0)?;
        T::try_from(number as i64).ok()
    }

    /// The items of a code sequence.
    pub fn codes(&self, tag: Tag, character_set: &CharacterSet) -> Vec<Code> {
        let code = |item: &Self| {
            let text = |tag| item.text(tag, character_set);
            let values = [tags::CODE_VALUE, tags::LONG_CODE_VALUE, tags::URN_CODE_VALUE];
            Some(Code {
                value: values.into_iter().find_map(text)?,
                scheme: text(tags::CODING_SCHEME_DESIGNATOR).unwrap_or_default(),
                meaning: text(tags::CODE_MEANING).unwrap_or_default(),
            })
        };
        self.items(tag).iter().filter_map(code).collect()
    }

    /// The character set that it declares, if it does.
    pub fn character_set(&self) -> Option<CharacterSet> {
        let terms = self.ascii_values(tags::SPECIFIC_CHARACTER_SET);
        (!terms.is_empty()).then(|| CharacterSet::named(&terms))
    }
}

/// Also cuts it to four times what any attribute read as text may hold.
pub(super) fn unpadded(text: &str) -> Option<String> {
    const MAX_CHARACTERS: usize = 256;
    let text = text.trim_matches([' ', '\0']);
    (!text.is_empty()).then(|| text.chars().take(MAX_CHARACTERS).collect())
}
