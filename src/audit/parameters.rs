//! Algorithm Parameters, read back. `results::parameters` writes them.

use std::collections::BTreeMap;

use fimbria_formats::dicom::Sha256;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::error::ReadError;

const FORMAT: i64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameters {
    pub software: String,
    pub created: jiff::Timestamp,
    pub bundle: BundleName,
    /// Of the report and the summary. Releases up to 0.3.0 state none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<u32>,
    /// Absent in what `analyze` made, and before 0.3.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Absent where no network ran.
    pub engine: Option<Engine>,
    #[serde(default, rename(deserialize = "stage"))]
    pub stages: BTreeMap<String, Table>,
    #[serde(default, rename(deserialize = "finding"))]
    pub findings: BTreeMap<String, Table>,
    /// The instances that were analysed, by SOP Instance UID.
    #[serde(default, rename = "source", skip_serializing)]
    pub sources: BTreeMap<String, SourceFile>,
    /// How many did not fit the attribute.
    #[serde(default)]
    pub lines_left_out: u64,
    /// What a later release has added.
    #[serde(flatten)]
    pub other: Table,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleName {
    pub name: String,
    pub version: String,
    pub sha256: Sha256,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub name: String,
    pub version: String,
    pub device: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SourceFile {
    pub sha256: Option<Sha256>,
}

impl Parameters {
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let damaged = |error: toml::de::Error| ReadError::Parameters(error.message().into());
        let mut table: Table = text.parse().map_err(damaged)?;
        match table.remove("format").and_then(|format| format.as_integer()) {
            Some(FORMAT) => table.try_into().map_err(damaged),
            Some(other) => Err(ReadError::Newer(other)),
            None => Err(ReadError::Parameters("they state no format".into())),
        }
    }
}

impl std::fmt::Display for BundleName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

impl std::fmt::Display for Engine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {} on {}", self.name, self.version, self.device)
    }
}
