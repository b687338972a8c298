//! What the node and its child say to each other: a line of JSON for each message. Both are the
//! same executable, so this is no stored format.

use std::path::PathBuf;

use fimbria_formats::bundle::Location;
use fimbria_formats::findings::EngineUsed;
use serde::{Deserialize, Serialize};

use super::tiles::Tile;
use crate::engine::Settings;
use crate::job::Job;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Load { bundle: Location, settings: Settings },
    Run { job: Box<Job>, folder: PathBuf },
    Tile(Box<Tile>),
}

/// A tile gets `Tile`. Each other request gets `Loaded`, any number of `Progress`, and `Done`; or `Fault` at any point.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Comes first if the bundle is not loaded yet.
    Loading,
    Loaded(Loaded),
    Progress(Step),
    Done,
    Fault(String),
    /// The picture in Base64, or why there is none.
    Tile(Result<String, String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub engine: EngineUsed,
    /// One line, where a faster engine or device could be had.
    pub advice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub done: u64,
    pub total: u64,
}
