//! A worker's configuration file. `deploy/worker.toml` explains each key.

use std::path::{Path, PathBuf};

use fimbria_pipeline::engine;
use serde::Deserialize;

use super::rules::require;
use super::{Cluster, ConfigError, Log, Name, Problem};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerConfig {
    pub scratch_dir: PathBuf,
    /// Bundles' folders, or the names of built-in ones.
    #[serde(deserialize_with = "super::values::list")]
    pub models: Vec<PathBuf>,
    pub name: Option<Name>,
    #[serde(default)]
    pub engine: engine::Settings,
    #[serde(default)]
    pub log: Log,
    pub cluster: Cluster,
    /// Where relative paths start. Absolute.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl WorkerConfig {
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        super::read(file, Self::parse)
    }

    pub(super) fn parse(text: &str, folder: &Path) -> Result<Self, Problem> {
        let config: Self = super::from_toml(text)?;
        require(!config.scratch_dir.as_os_str().is_empty(), "scratch_dir is empty: name a folder")
            .and(require(!config.models.is_empty(), "models is empty: name a bundle"))
            .and(config.cluster.check())
            .map_err(Problem::Rule)?;
        Ok(Self { scratch_dir: folder.join(&config.scratch_dir), folder: folder.into(), ..config })
    }
}
