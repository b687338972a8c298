//! A slide's findings, set against its tissue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// What the shares are of. Absent if the bundle has no tissue types: the tissue mask will not do,
    /// since it takes tinted glass for tissue.
    pub tissue_um2: Option<f64>,
    /// The areas that make up the tissue.
    pub tissue_findings: Vec<String>,
    /// For objects, and for areas but those that enclose the tissue. Empty if there is no tissue.
    pub shares: BTreeMap<String, f64>,
    /// For each finding of points.
    pub densities: BTreeMap<String, Densities>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Densities {
    /// Absent if the bundle has no tissue types.
    pub tissue: Option<Density>,
    /// By the name of each area finding.
    pub within: BTreeMap<String, Density>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Density {
    pub count: u64,
    /// Only the part in which points were looked for.
    pub area_um2: f64,
    /// Absent if the area is 0.
    pub per_mm2: Option<f64>,
}
