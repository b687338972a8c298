//! A slide's stains, from its specimens' preparation steps (PS3.16 TID 8001 and 8003).

use dicom_dictionary_std::tags;

use crate::dicom::{CharacterSet, Code, DataSet};

const H_AND_E: &str = "H&E";
const MAX_STAINS: usize = 32;

// Each SNOMED CT code is followed by the retired SRT one, which older writers use.
const PROCESSING_TYPE: &[&str] = &["111701"];
const STAINING: &[&str] = &["127790008", "P3-00003"];
const USING_SUBSTANCE: &[&str] = &["424361007", "G-C350"];
const H_AND_E_METHOD: &[&str] = &["104210008", "P3-50495"];
const HAEMATOXYLIN: &[&str] = &["12710003", "C-22968"];
const EOSINS: &[&str] = &["36879007", "C-22919", "83600004", "C-22920", "1346008", "C-22921"];

struct Substance {
    name: String,
    haematoxylin: bool,
    eosin: bool,
}

impl Substance {
    fn coded(code: Code) -> Self {
        let among = |codes: &[&str]| codes.contains(&code.value.as_str());
        let name = if code.meaning.is_empty() { &code.value } else { &code.meaning };
        let named = Self::named(name.clone());
        Self {
            haematoxylin: among(H_AND_E_METHOD) || among(HAEMATOXYLIN) || named.haematoxylin,
            eosin: among(H_AND_E_METHOD) || among(EOSINS) || named.eosin,
            ..named
        }
    }

    fn named(name: String) -> Self {
        let lower = name.to_lowercase();
        let words = lower.split(|character: char| !character.is_alphanumeric());
        let words: Vec<&str> = words.filter(|word| !["", "and", "n"].contains(word)).collect();
        // A letter alone proves nothing: E-cadherin is an immunostain.
        let both = words.windows(2).any(|pair| pair == ["h", "e"])
            || words.iter().any(|word| ["he", "hne", "hande"].contains(word));
        let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
        let haematoxylin = both || has(&["matoxyl", "matoxil", "matossil", "malum", "malaun"]);
        Self { haematoxylin, eosin: both || has(&["eosin", "éosin"]), name }
    }
}

/// Whether a route or bundle that asks for one of these stains, in a user's words, takes a slide
/// that states those. Asking for none takes every slide, and a slide that states none is taken.
pub fn stains_fit<'a>(asked: &[String], stated: impl IntoIterator<Item = &'a String>) -> bool {
    // "Ki-67" and "KI67" are one stain.
    let plain = |name: &str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    let stated: Vec<_> = stated.into_iter().map(|name| plain(name)).collect();
    // Haematoxylin and eosin, listed apart, ask for H&E as well.
    let together = names(asked.iter().map(|text| Substance::named(text.clone())).collect());
    let mut names = asked.iter().map(|text| stain_name(text)).chain(together);
    asked.is_empty() || stated.is_empty() || names.any(|name| stated.contains(&plain(&name)))
}

/// The name that [`Header::stains`](super::Header::stains) gives a stain written this way.
fn stain_name(text: &str) -> String {
    names(vec![Substance::named(text.trim().into())]).concat()
}

pub(super) fn stains(specimens: &[DataSet], character_set: &CharacterSet) -> Vec<String> {
    let is = |item: &DataSet, tag, codes: &[&str]| {
        item.codes(tag, character_set).iter().any(|code| codes.contains(&code.value.as_str()))
    };
    let steps = specimens
        .iter()
        .flat_map(|specimen| specimen.items(tags::SPECIMEN_PREPARATION_SEQUENCE))
        .map(|step| step.items(tags::SPECIMEN_PREPARATION_STEP_CONTENT_ITEM_SEQUENCE));
    // Fixing and embedding use substances too.
    let is_other_type = |item: &DataSet| {
        is(item, tags::CONCEPT_NAME_CODE_SEQUENCE, PROCESSING_TYPE)
            && !is(item, tags::CONCEPT_CODE_SEQUENCE, STAINING)
    };
    let substances = steps
        .filter(|step| !step.iter().any(is_other_type))
        .flatten()
        .filter(|item| is(item, tags::CONCEPT_NAME_CODE_SEQUENCE, USING_SUBSTANCE))
        .filter_map(|item| match item.codes(tags::CONCEPT_CODE_SEQUENCE, character_set).pop() {
            Some(code) => Some(Substance::coded(code)),
            None => item.text(tags::TEXT_VALUE, character_set).map(Substance::named),
        });
    names(substances.take(MAX_STAINS).collect())
}

fn names(substances: Vec<Substance>) -> Vec<String> {
    // Haematoxylin alone is also the counterstain of every immunostain.
    let h_and_e = substances.iter().any(|substance| substance.haematoxylin)
        && substances.iter().any(|substance| substance.eosin);
    let mut names = Vec::new();
    for Substance { name, haematoxylin, eosin } in substances {
        let name = if h_and_e && (haematoxylin || eosin) { H_AND_E.into() } else { name };
        let unstated = ["unknown", "unkown", "unspecified", "n/a", "?"];
        if !names.contains(&name) && !unstated.contains(&name.to_lowercase().as_str()) {
            names.push(name);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coded(substances: &[(&str, &str)]) -> Vec<String> {
        let code =
            |&(value, meaning): &(&str, &str)| Substance::coded(Code::new(value, "SCT", meaning));
        names(substances.iter().map(code).collect())
    }

    #[test]
    fn the_ways_to_write_h_and_e_give_one_name() {
        let texts = [
            "H&E",
            "h & e",
            "HE",
            "H+E",
            "H/E",
            "H and E",
            "HnE",
            "H&E recut",
            "Hämatoxylin-Eosin",
            "Haematoxylin and eosin stain",
            "Hématoxyline éosine",
        ];
        for text in texts {
            assert_eq!(stain_name(text), "H&E", "{text}");
        }
        assert_eq!(coded(&[("104210008", "")]), ["H&E"]);
        for eosin in ["36879007", "83600004", "1346008"] {
            assert_eq!(coded(&[("12710003", "a"), (eosin, "b")]), ["H&E"]);
        }
    }

    #[test]
    fn an_immunostain_and_its_counterstain_are_not_h_and_e() {
        for stain in ["p53", "Ki-67", "E-cadherin", "HE4", "HER2"] {
            let found = coded(&[("1", stain), ("12710003", "hematoxylin stain")]);
            assert_eq!(found, [stain, "hematoxylin stain"]);
        }
    }

    #[test]
    fn a_placeholder_leaves_the_stain_unstated() {
        assert!(coded(&[("261665006", "Unknown")]).is_empty());
    }
}
