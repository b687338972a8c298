//! A slide's findings, set against its tissue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// What the shares are of.
    pub tissue_um2: f64,
    /// The areas that make up the tissue. If there are none, it is the tissue mask's.
    pub tissue_findings: Vec<String>,
    /// For each finding that has an area. Empty if there is no tissue.
    pub shares: BTreeMap<String, f64>,
    /// For each finding of points.
    pub densities: BTreeMap<String, Densities>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Densities {
    /// Absent where the tissue is the mask's, and a gate hid some of it from the points' stage.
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
