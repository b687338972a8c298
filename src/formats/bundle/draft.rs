//! Changes a bundle's `bundle.toml`, and keeps its owner's comments and order.

use std::io::Write;
use std::path::Path;

use toml_edit::{DocumentMut, InlineTable, Item, Table, Value};

use super::{AnswerPin, KnownAnswer, Limits, MANIFEST_FILE, NoveltyLimit, Problem, parse};
use crate::dicom::Sha256;
use crate::disk;

const ANSWER_FILE: &str = "known-answer.json";

#[derive(Default)]
pub struct Draft {
    pub document: DocumentMut,
    answer: Option<Vec<u8>>,
}

impl Draft {
    pub fn of(manifest_text: &[u8]) -> Result<Self, Problem> {
        let document = String::from_utf8_lossy(manifest_text).parse::<DocumentMut>();
        let document = document.map_err(|error| Problem::Rule(error.to_string()))?;
        Ok(Self { document, answer: None })
    }

    /// A tolerance that the manifest states stays.
    pub fn set_known_answer(&mut self, answer: &KnownAnswer) -> serde_json::Result<()> {
        let mut json = serde_json::to_vec(answer)?;
        json.push(b'\n');
        let table = self.table("known_answer");
        set(table, "file", ANSWER_FILE);
        set(table, "sha256", Sha256::of(&json).to_string());
        if table.get("tolerance").is_none() {
            set(table, "tolerance", AnswerPin::USUAL_TOLERANCE);
        }
        self.answer = Some(json);
        Ok(())
    }

    pub fn set_limits(&mut self, limits: &Limits) {
        let table = self.table("limits");
        match &limits.stage {
            Some(stage) => set(table, "stage", stage),
            None => drop(table.as_table_like_mut().and_then(|table| table.remove("stage"))),
        }
        if let Some(color) = limits.color {
            let channel = color.channel.to_string();
            let pairs = [("channel", channel.into()), ("min_lead", color.min_lead.into())];
            set(table, "color", inline(pairs));
        }
        if let Some(sharpness) = limits.min_sharpness {
            set(table, "min_sharpness", sharpness);
        }
        set(table, "max_outside_mm2", limits.max_outside_mm2);
        set(table, "max_outside_share", limits.max_outside_share);
        if let Some(least) = &limits.min_area {
            let finding = least.finding.as_str();
            let pairs = [("finding", finding.into()), ("area_um2", least.area_um2.into())];
            set(table, "min_area", inline(pairs));
        }
        if let Some(NoveltyLimit { max, allowed_mm2, allowed_share }) = limits.novelty {
            let pairs =
                [("max", max), ("allowed_mm2", allowed_mm2), ("allowed_share", allowed_share)];
            set(table, "novelty", inline(pairs.map(|(key, value)| (key, value.into()))));
        }
    }

    /// Writes nothing unless the manifest keeps every rule.
    pub fn save(&self, folder: &Path) -> Result<(), Problem> {
        let text = self.document.to_string();
        parse(text.as_bytes())?;
        let answer = self.answer.iter().map(|json| (ANSWER_FILE, json.as_slice()));
        for (file, bytes) in answer.chain([(MANIFEST_FILE, text.as_bytes())]) {
            disk::replace(folder, file, |out| out.write_all(bytes))
                .map_err(|cause| Problem::Unwritable { file: file.into(), cause })?;
        }
        Ok(())
    }

    fn table(&mut self, name: &str) -> &mut Item {
        self.document.entry(name).or_insert(Item::Table(Table::new()))
    }
}

pub fn inline<const N: usize>(pairs: [(&str, Value); N]) -> InlineTable {
    pairs.into_iter().collect()
}

/// Keeps a comment that stands after the old value.
fn set(table: &mut Item, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    if let Some(old) = table.get(key).and_then(Item::as_value) {
        *value.decor_mut() = old.decor().clone();
    }
    table[key] = Item::Value(value);
}
