//! The console's tiles. They are drawn in child processes, since a slide's pixels come from outside.

mod dots;
mod layer;
mod mapping;
mod points;
mod pyramid;
mod tissue;

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crossbeam_channel::RecvTimeoutError;
use fimbria_formats::geometry::{Grid, Rect};
use fimbria_formats::slide::{Instance, Rgb};
pub use mapping::Mapping;
pub use pyramid::Pyramid;
use serde::{Deserialize, Serialize};

use super::process::Process;
use super::protocol::{Reply, Request};

/// Far more than a tile takes, with the indexing of a large level before it.
const TIME_LIMIT: Duration = Duration::from_secs(45);

/// A rectangle of a grid that shares the slide's corner.
#[derive(Serialize, Deserialize)]
pub struct Tile {
    pub grid: Grid,
    pub rect: Rect,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub enum Content {
    /// Gives a JPEG.
    Tissue(Tissue),
    /// Gives a PNG. `files` are one Segmentation's levels, and `palette` has the colour of each
    /// of its values. Zero is transparent. `mapping` takes µm from the Segmentation's own corner.
    Layer { files: Vec<PathBuf>, palette: Vec<Rgb>, mapping: Mapping },
    /// Gives a PNG of these groups of a result's `points.dcm`, together.
    Points { file: PathBuf, groups: Vec<PointGroup> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PointGroup {
    /// Among the file's groups.
    pub index: usize,
    /// As `result.json` states it.
    pub count: u64,
    pub colour: Rgb,
    /// Takes X and Y in mm of the slide.
    pub mapping: Mapping,
}

#[derive(Serialize, Deserialize)]
pub struct Tissue {
    /// The instances of each level that still has its pixels, finest first.
    pub levels: Vec<Vec<Instance>>,
    /// A result's `overview.jpg`.
    pub overview: Option<(PathBuf, Grid)>,
}

#[derive(Debug, thiserror::Error)]
pub enum TileError {
    #[error("the process that draws tiles crashed ({0})")]
    Crashed(String),
    #[error("a tile took more than {} s", TIME_LIMIT.as_secs())]
    Hung,
    #[error("{0}")]
    Fault(String),
}

/// One child process, started when it is first needed.
#[derive(Default)]
pub struct Tiler(Option<Process>);

impl Tiler {
    pub fn draw(&mut self, tile: Tile) -> Result<Vec<u8>, TileError> {
        let fault = |error| TileError::Fault(format!("cannot start to draw tiles: {error}"));
        let alive = self.0.take().and_then(Process::if_alive);
        let mut process = alive.map_or_else(Process::spawn, Ok).map_err(fault)?;
        process.send(&Request::Tile(Box::new(tile))).map_err(fault)?;
        let drawn = match process.replies().recv_timeout(TIME_LIMIT) {
            Ok(Reply::Tile(drawn)) => drawn,
            Ok(Reply::Fault(message)) => return Err(TileError::Fault(message)),
            Err(RecvTimeoutError::Timeout) => return Err(TileError::Hung),
            _ => return Err(TileError::Crashed(process.end())),
        };
        self.0 = Some(process);
        (drawn.and_then(|text| BASE64_STANDARD.decode(text).map_err(|error| error.to_string())))
            .map_err(TileError::Fault)
    }
}

/// What the child keeps open from one tile to the next.
#[derive(Default)]
pub(super) struct Easel {
    tissue: tissue::Readers,
    layers: layer::Segmentations,
    points: points::Annotations,
}

impl Easel {
    pub fn draw(&mut self, Tile { grid, rect, content }: &Tile) -> Reply {
        let drawn: Result<_, Box<dyn Error>> = match content {
            Content::Tissue(tissue) => self.tissue.draw(tissue, grid, *rect),
            Content::Layer { files, palette, mapping } => {
                self.layers.draw(files, palette, mapping, grid, *rect)
            }
            Content::Points { file, groups } => self.points.draw(file, groups, grid, *rect),
        };
        Reply::Tile(drawn.map(|bytes| BASE64_STANDARD.encode(bytes)).map_err(|it| it.to_string()))
    }
}
