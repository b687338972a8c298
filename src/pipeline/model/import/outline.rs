//! The manifest of networks that no other bundle describes, less what their files tell.

use std::collections::HashSet;

use fimbria_formats::bundle::{Draft, inline};
use fimbria_formats::dicom::Code;
use toml_edit::{Array, ArrayOfTables, Item, Table, Value};

use super::request::{Request, for_file};
use crate::model::ModelError;

const PIXEL_THRESHOLD: f64 = 0.2;
const MIN_AREA_UM2: i64 = 100;

pub fn draft(request: &Request) -> Result<Draft, ModelError> {
    let mut draft = Draft::default();
    let top = &mut draft.document;
    top["format"] = 1.into();
    // These hold their places at the top.
    for key in ["name", "version", "intended_use"] {
        top[key] = "".into();
    }
    if !request.stain.is_empty() {
        top["stains"] = Value::from_iter(&request.stain).into();
    }

    // Which classes are tissue is for their maker to say.
    top["tissue"] = Array::new().into();

    let (mut stages, mut classes) = (ArrayOfTables::new(), Vec::new());
    let mut stage_names = HashSet::new();
    for (index, (path, names)) in request.files.iter().zip(&request.classes).enumerate() {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let stage = distinct(&stem, &mut stage_names);
        let names: Vec<_> = names.split(',').map(str::trim).collect();
        stages.push(table([
            ("name", stage.as_str().into()),
            ("file", format!("{stage}.onnx").into()),
            ("sha256", "".into()),
            ("spacing_um", for_file(&request.spacing_um, index).unwrap_or_default().into()),
            ("classes", names.iter().copied().collect()),
        ]));
        let is_alone = names.len() == 1;
        let each = names.into_iter().enumerate();
        classes.extend(each.map(|(channel, name)| Class {
            stage: stage.clone(),
            name,
            channel,
            is_alone,
        }));
    }
    top["stage"] = stages.into();

    // Of two stages with the same class, the later one flags.
    let (mut findings, mut taken, mut rules) = (Vec::new(), HashSet::new(), Vec::new());
    for (name, threshold) in &request.flag {
        let place = classes.iter().rposition(|class| class.name == name).ok_or_else(|| {
            ModelError::Refused(format!("--flag names {name:?}, which is not among --classes"))
        })?;
        let finding = distinct(name, &mut taken);
        findings
            .push(classes.remove(place).finding(&finding, Some(PIXEL_THRESHOLD.min(*threshold))));
        rules.push(inline([("finding", finding.into()), ("threshold", (*threshold).into())]));
    }
    // The first of several classes is whatever the others are not.
    for class in classes.iter().filter(|class| class.is_alone || class.channel > 0) {
        findings
            .push(class.finding(&distinct(class.name, &mut taken), class.is_alone.then_some(0.5)));
    }
    top["finding"] = ArrayOfTables::from_iter(findings).into();

    let mut rules = rules.into_iter();
    if let Some(first) = rules.next() {
        top["verdict"] = first.into_table().into();
        if rules.len() > 0 {
            top["verdict"]["also"] = Array::from_iter(rules).into();
        }
    }
    Ok(draft)
}

struct Class<'a> {
    stage: String,
    name: &'a str,
    channel: usize,
    /// Its network's only class, which has no rival to be likelier than.
    is_alone: bool,
}

impl Class<'_> {
    /// Objects if there is a pixel threshold, else an area.
    fn finding(&self, name: &str, pixel_threshold: Option<f64>) -> Table {
        let mut finding = table([
            ("name", name.into()),
            ("kind", pixel_threshold.map_or("area", |_| "objects").into()),
            ("stage", self.stage.as_str().into()),
            ("class", self.name.into()),
        ]);
        if let Some(threshold) = pixel_threshold {
            finding["pixel_threshold"] = threshold.into();
            finding["min_area_um2"] = MIN_AREA_UM2.into();
        }
        let code = inline([
            ("value", name.to_uppercase().into()),
            ("scheme", Code::PRIVATE_SCHEME.into()),
            ("meaning", self.name.into()),
        ]);
        finding["code"] = Item::Value(code.into());
        finding
    }
}

fn table<const N: usize>(pairs: [(&str, Value); N]) -> Table {
    inline(pairs).into_table()
}

/// A name that can be part of a file's, and that no other has.
fn distinct(text: &str, taken: &mut HashSet<String>) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '_' { letter } else { '-' };
    let stem: String = text.chars().take(56).map(plain).collect();
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = std::iter::once(stem.clone()).chain(numbered);
    names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
}
