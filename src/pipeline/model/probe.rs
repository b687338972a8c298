//! Finds out what an ONNX file is, by reading it and by running it.

use std::fs;
use std::path::{Path, PathBuf};

use fimbria_formats::bundle::{Bundle, Draft, Location, onnx};
use fimbria_formats::dicom::Sha256;
use fimbria_formats::slide::Slide;

use super::{ModelError, answer};
use crate::engine::{Engine, NetworkError, Settings};

/// Logits that stay between 0 and 1 over this many tiles are no network's.
const TILES: usize = 2;

pub struct OnnxFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub sha256: Sha256,
    pub fixed_window: Option<u32>,
}

/// The mean and the standard deviation of a stage.
pub type Scale = ([f64; 3], [f64; 3]);

pub struct Output {
    pub channels: usize,
    pub is_logits: bool,
}

impl OnnxFile {
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        let bytes =
            fs::read(path).map_err(|cause| ModelError::File { path: path.into(), cause })?;
        let fixed_window = onnx::fixed_window(&bytes)
            .map_err(|cause| ModelError::Onnx { path: path.into(), cause })?;
        Ok(Self { path: path.into(), sha256: Sha256::of(&bytes), bytes, fixed_window })
    }

    /// Runs it as the only stage of a bundle, whose refusals tell what it returns.
    pub fn output(
        &self,
        window: u32,
        (mean, std): Scale,
        settings: &Settings,
        sample: &Slide,
    ) -> Result<Output, ModelError> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("network.onnx"), &self.bytes)?;
        let tiles = answer::tiles(sample, 1.0)?;
        let refused =
            |cause: String| ModelError::Refused(format!("{}: {cause}", self.path.display()));
        let run = |channels: usize| {
            let classes: Vec<_> = (0..channels).map(|index| index.to_string()).collect();
            let text = format!(
                "format = 1\nname = 'trial'\nversion = '0'\nintended_use = 'None'\n\
                 [[stage]]\nname = 'trial'\nfile = 'network.onnx'\nsha256 = '{}'\nspacing_um = 1.0\n\
                 window = {window}\nclasses = {classes:?}\nmean = {mean:?}\nstd = {std:?}\n\
                 [[finding]]\nname = 'trial'\nkind = 'objects'\nstage = 'trial'\nclass = '0'\n\
                 pixel_threshold = 0.5\ncode = {{ value = '0', scheme = '0', meaning = '0' }}",
                self.sha256
            );
            Draft::of(text.as_bytes())?.save(folder.path())?;
            let bundle = Bundle::load(&Location::Folder(folder.path().into()))?;
            let engine =
                Engine::load(&bundle, settings).map_err(|error| refused(error.to_string()))?;
            let stage = &bundle.manifest().stages[0];
            let mut each = tiles.iter().take(TILES);
            each.try_for_each(|tile| answer::ask(&engine, 0, stage, tile).map(drop))
        };
        let (channels, ran) = match run(1) {
            Err(ModelError::Network { cause: NetworkError::Shape { expected, found }, .. }) => {
                match found[..] {
                    [_, channels, height, width] if [height, width] == expected[2..] => {
                        (channels, run(channels))
                    }
                    _ => {
                        return Err(refused(format!(
                            "it returns the shape {found:?}, not N×C×{window}×{window}: a value for each class and each pixel"
                        )));
                    }
                }
            }
            ran => (1, ran),
        };
        match ran {
            Ok(()) => Ok(Output { channels, is_logits: false }),
            Err(ModelError::Network { cause: NetworkError::NotAProbability(value), .. })
                if value.is_finite() =>
            {
                Ok(Output { channels, is_logits: true })
            }
            Err(ModelError::Network { cause, .. }) => {
                Err(refused(format!("on a window of {window} pixels, the network {cause}")))
            }
            Err(other) => Err(other),
        }
    }
}
