//! Specific Character Set: from a value's bytes to text (PS3.3 C.12.1.1.2, PS3.5 6.1).

use dicom_core::VR;
use encoding_rs::Encoding;

const ESCAPE: u8 = 0x1B;

/// What a data set declares. The default is ASCII.
#[derive(Clone, Debug, Default)]
pub struct CharacterSet(Scheme);

#[derive(Clone, Debug, Default)]
enum Scheme {
    #[default]
    Ascii,
    /// UTF-8, GB18030 and GBK, which allow no code extensions.
    Whole(&'static Encoding),
    /// With the set that bytes over 127 belong to until an escape sequence names another.
    Iso2022(Option<Set>),
}

/// A graphic character set that an escape sequence can designate.
#[derive(Clone, Copy, Debug)]
enum Set {
    Ascii,
    JisX0208,
    JisX0212,
    Katakana,
    SingleByte(&'static Encoding),
    DoubleByte(&'static Encoding),
}

/// ISO-IR number, escape sequence and set. The Windows encodings are supersets of the ISO ones.
static SETS: [(&str, &[u8], Set); 18] = [
    ("6", b"(B", Set::Ascii),
    // JIS X 0201 differs from ASCII in the yen sign, which DICOM reads as a backslash.
    ("14", b"(J", Set::Ascii),
    ("87", b"$B", Set::JisX0208),
    ("159", b"$(D", Set::JisX0212),
    ("13", b")I", Set::Katakana),
    ("100", b"-A", Set::SingleByte(encoding_rs::WINDOWS_1252)),
    ("101", b"-B", Set::SingleByte(encoding_rs::ISO_8859_2)),
    ("109", b"-C", Set::SingleByte(encoding_rs::ISO_8859_3)),
    ("110", b"-D", Set::SingleByte(encoding_rs::ISO_8859_4)),
    ("144", b"-L", Set::SingleByte(encoding_rs::ISO_8859_5)),
    ("127", b"-G", Set::SingleByte(encoding_rs::ISO_8859_6)),
    ("126", b"-F", Set::SingleByte(encoding_rs::ISO_8859_7)),
    ("138", b"-H", Set::SingleByte(encoding_rs::ISO_8859_8)),
    ("148", b"-M", Set::SingleByte(encoding_rs::WINDOWS_1254)),
    ("203", b"-b", Set::SingleByte(encoding_rs::ISO_8859_15)),
    ("166", b"-T", Set::SingleByte(encoding_rs::WINDOWS_874)),
    ("149", b"$)C", Set::DoubleByte(encoding_rs::EUC_KR)),
    ("58", b"$)A", Set::DoubleByte(encoding_rs::GBK)),
];

impl Set {
    /// Whether it takes the bytes over 127 (G1), not those under (G0).
    fn is_upper(self) -> bool {
        matches!(self, Self::Katakana | Self::SingleByte(_) | Self::DoubleByte(_))
    }

    /// Appends the first character of `bytes` to `text`, and gives the rest.
    fn decode_one<'a>(self, bytes: &'a [u8], text: &mut String) -> Option<&'a [u8]> {
        let width = match self {
            Self::Ascii | Self::Katakana | Self::SingleByte(_) => 1,
            Self::JisX0208 | Self::JisX0212 | Self::DoubleByte(_) => 2,
        };
        let (character, rest) = bytes.split_at_checked(width)?;
        // EUC-JP holds the three Japanese sets, with the top bit set and a prefix for two of them.
        let euc_jp = |prefix: &[u8]| {
            let raised = character.iter().map(|byte| byte | 0x80);
            decode(encoding_rs::EUC_JP, &prefix.iter().copied().chain(raised).collect::<Vec<u8>>())
        };
        text.push_str(&match self {
            Self::Ascii => decode(encoding_rs::UTF_8, character),
            Self::JisX0208 => euc_jp(&[]),
            Self::JisX0212 => euc_jp(&[0x8F]),
            Self::Katakana => euc_jp(&[0x8E]),
            Self::SingleByte(encoding) | Self::DoubleByte(encoding) => decode(encoding, character),
        }?);
        Some(rest)
    }
}

fn decode(encoding: &'static Encoding, bytes: &[u8]) -> Option<String> {
    encoding.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
}

impl CharacterSet {
    /// From the values of Specific Character Set. Case, spaces, hyphens and underscores don't
    /// matter. Under an unknown term only ASCII decodes.
    pub fn named(terms: &[String]) -> Self {
        let mut upper = None;
        for term in terms {
            let mut term = term.to_ascii_uppercase();
            term.retain(|character| character.is_ascii_alphanumeric());
            let number = ["ISO2022IR", "ISOIR"].iter().find_map(|start| term.strip_prefix(start));
            match number.unwrap_or(&term) {
                "192" | "UTF8" => return Self(Scheme::Whole(encoding_rs::UTF_8)),
                "GB18030" | "GBK" | "ISO2022GBK" => {
                    return Self(Scheme::Whole(encoding_rs::GB18030));
                }
                "" => {}
                number => match SETS.iter().find(|(known, ..)| *known == number) {
                    Some(&(.., set)) => upper = upper.or(set.is_upper().then_some(set)),
                    None => return Self(Scheme::Ascii),
                },
            }
        }
        Self(Scheme::Iso2022(upper))
    }

    /// `None` if the bytes are not text in this character set.
    pub fn decode(&self, bytes: &[u8], vr: VR) -> Option<String> {
        match self.0 {
            Scheme::Whole(encoding) => decode(encoding, bytes),
            _ if bytes.is_ascii() && !bytes.contains(&ESCAPE) => decode(encoding_rs::UTF_8, bytes),
            Scheme::Ascii => None,
            Scheme::Iso2022(upper) => decode_iso_2022(bytes, upper, vr),
        }
    }
}

fn decode_iso_2022(mut bytes: &[u8], first_upper: Option<Set>, vr: VR) -> Option<String> {
    // After each of these, the first sets hold again (PS3.5 6.1.2.5.3).
    let delimiters: &[u8] = match vr {
        VR::PN => b"\\^=",
        VR::LT | VR::ST | VR::UT => b"",
        _ => b"\\",
    };
    let (mut lower, mut upper) = (Set::Ascii, first_upper);
    let mut text = String::new();
    while let [byte, rest @ ..] = bytes {
        bytes = match *byte {
            ESCAPE => {
                let &(_, sequence, set) = SETS.iter().find(|entry| rest.starts_with(entry.1))?;
                if set.is_upper() {
                    upper = Some(set);
                } else {
                    lower = set;
                }
                rest.get(sequence.len()..)?
            }
            0x80.. => upper?.decode_one(bytes, &mut text)?,
            b' ' => Set::Ascii.decode_one(bytes, &mut text)?,
            byte if byte < b' ' || (matches!(lower, Set::Ascii) && delimiters.contains(&byte)) => {
                (lower, upper) = (Set::Ascii, first_upper.or(upper));
                lower.decode_one(bytes, &mut text)?
            }
            _ => lower.decode_one(bytes, &mut text)?,
        };
    }
    Some(text)
}

#[cfg(test)]
mod tests;
