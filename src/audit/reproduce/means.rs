//! Where a reproduction looks for the bundle and the slide, and how it runs.

use std::path::{Path, PathBuf};

use fimbria_formats::bundle::Location;
use fimbria_net::dicomweb::Peer;
use fimbria_pipeline::engine::Settings;

use fimbria_ledger::Ledger;

pub struct Means<'a> {
    /// Without one, the node's copy or a built-in bundle.
    pub bundle: Option<Location>,
    /// Files or folders. They come first, then the node's spool, then the archive.
    pub slide_paths: &'a [PathBuf],
    pub ledger: Option<&'a mut Ledger>,
    pub archive: Option<&'a Peer>,
    pub settings: Settings,
    /// Keeps the new results.
    pub out: Option<&'a Path>,
}
