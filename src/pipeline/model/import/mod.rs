//! Makes a bundle of someone's own ONNX files.

mod outline;
mod request;

use std::fs;
use std::path::Path;

use fimbria_formats::bundle::{Bundle, BundleError, Draft, Limits, Location};
use fimbria_formats::slide::Slide;
pub use request::Request;
use request::{Scaling, for_file};
use toml_edit::{Item, Table, Value};

use super::probe::{OnnxFile, Output};
use super::{ModelError, answer};
use crate::engine::{Engine, Settings};

const USUAL_WINDOW_PX: u32 = 512;
const FIRST_VERSION: &str = "0.1.0";

struct Network {
    file: OnnxFile,
    window: u32,
    scaling: Scaling,
    output: Output,
}

/// Writes the bundle whole or not at all. `tell` hears what was found out, a sentence at a time.
pub fn run(
    request: &Request,
    settings: &Settings,
    sample: &Slide,
    tell: &dyn Fn(&str),
) -> Result<(), ModelError> {
    let out = &request.out;
    let unwritable = |cause| ModelError::File { path: out.clone(), cause };
    if out.exists() && out.read_dir().map_err(unwritable)?.next().is_some() {
        let refusal = format!("{} is not empty. Name a new folder in --out", out.display());
        return Err(ModelError::Refused(refusal));
    }
    let (like, like_windows) = template(request)?.unzip();

    let mut networks = Vec::new();
    for (index, path) in request.files.iter().enumerate() {
        let file = OnnxFile::read(path)?;
        let usual = like_windows.as_ref().and_then(|windows| for_file(windows, index));
        let window = file.fixed_window.or(request.window).or(usual).unwrap_or(USUAL_WINDOW_PX);
        let scaling = for_file(&request.scaling, index).unwrap_or_default();
        let output = file.output(window, scaling.scale(), settings, sample)?;
        let network = Network { file, window, scaling, output };
        tell(&network.describe(request));
        networks.push(network);
    }
    if let questions @ [_, ..] = &request.questions()[..] {
        let list = questions.join("\n  ");
        return Err(ModelError::Refused(format!("the files can't tell the rest. Add:\n  {list}")));
    }

    let mut draft = like.map_or_else(|| outline::draft(request), Ok)?;
    let whole = std::path::absolute(out).map_err(unwritable)?;
    let folder_name = whole.file_name().unwrap_or_default().to_string_lossy();
    let top = &mut draft.document;
    top["name"] = request.name.as_deref().unwrap_or(&folder_name).into();
    top["version"] = FIRST_VERSION.into();
    if let Some(intended_use) = &request.intended_use {
        top["intended_use"] = intended_use.into();
    }
    let stages = top["stage"].as_array_of_tables_mut().into_iter().flat_map(|it| it.iter_mut());
    for (stage, network) in stages.zip(&networks) {
        network.fill_in(stage, request)?;
    }

    let parent = whole.parent().unwrap_or(&whole);
    fs::create_dir_all(parent).map_err(unwritable)?;
    let staging = tempfile::tempdir_in(parent).map_err(unwritable)?;
    let folder = staging.path().join("bundle");
    write(&mut draft, &networks, &folder, settings, sample)?.iter().for_each(|it| tell(it));
    // A folder that has gained a file in the meantime is not replaced.
    fs::rename(folder, out).map_err(unwritable)
}

/// The manifest that `--like` names, less what belongs to its own weights, and its stages' windows.
fn template(request: &Request) -> Result<Option<(Draft, Vec<u32>)>, ModelError> {
    let Some(like) = &request.like else { return Ok(None) };
    let location = Location::named(like, Path::new(""));
    let (manifest, text) = location
        .manifest()
        .map_err(|problem| BundleError { location: location.clone(), problem })?;
    if manifest.stages.len() != request.files.len() {
        let names: Vec<_> = manifest.stages.iter().map(|stage| &stage.name).collect();
        let refusal = format!("bundle {location} has the stages {names:?}. Give a file for each");
        return Err(ModelError::Refused(refusal));
    }
    let mut draft = Draft::of(&text)?;
    for key in ["weights_help", "known_answer", "limits"] {
        draft.document.remove(key);
    }
    // Calibration can't know which area a bundle that only measures can't do without.
    if let (None, Some(Limits { min_area: Some(least), .. })) =
        (&manifest.verdict, &manifest.limits)
    {
        draft.set_limits(&Limits { min_area: Some(least.clone()), ..Limits::default() });
    }
    // The comment at the top speaks of the other bundle.
    draft.document.iter_mut().take(1).for_each(|(mut key, _)| key.leaf_decor_mut().clear());
    Ok(Some((draft, manifest.stages.iter().map(|stage| stage.window).collect())))
}

/// Returns the known answer's warnings.
fn write(
    draft: &mut Draft,
    networks: &[Network],
    folder: &Path,
    settings: &Settings,
    sample: &Slide,
) -> Result<Vec<String>, ModelError> {
    fs::create_dir(folder)?;
    draft.save(folder)?;
    let location = Location::Folder(folder.into());
    for (stage, network) in location.manifest()?.0.stages.iter().zip(networks) {
        let path = folder.join(&stage.file);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, &network.file.bytes)?;
    }
    let bundle = Bundle::load(&location)?;
    let engine = Engine::load(&bundle, settings)?;
    let warnings = answer::renew(draft, bundle.manifest(), &engine, sample)?;
    draft.save(folder)?;
    Ok(warnings)
}

impl Network {
    fn activation(&self, request: &Request) -> Option<&'static str> {
        let each_alone = request.sigmoid || self.output.channels == 1;
        self.output.is_logits.then_some(if each_alone { "sigmoid" } else { "softmax" })
    }

    fn describe(&self, request: &Request) -> String {
        let size = match self.file.fixed_window {
            Some(side) => format!("windows of {side} pixels only"),
            None => format!("windows of {} pixels, since it fixes no size", self.window),
        };
        let kind = match self.activation(request) {
            Some(activation) => format!("logits, which get a {activation}"),
            None => "probabilities".into(),
        };
        let (path, channels) = (self.file.path.display(), self.output.channels);
        let plural = if channels == 1 { "" } else { "s" };
        format!("{path} gets {size}, and returns {channels} channel{plural} of {kind}.")
    }

    fn fill_in(&self, stage: &mut Table, request: &Request) -> Result<(), ModelError> {
        let classes = stage.get("classes").and_then(Item::as_array).cloned().unwrap_or_default();
        let has_novelty = stage.get("novelty").and_then(Item::as_bool) == Some(true)
            && self.output.channels == classes.len() + 1;
        if !has_novelty {
            stage.remove("novelty");
        }
        if classes.len() + usize::from(has_novelty) != self.output.channels {
            return Err(ModelError::Refused(format!(
                "{} returns {} channels, but {} classes are named: {}",
                self.file.path.display(),
                self.output.channels,
                classes.len(),
                classes.to_string().trim()
            )));
        }
        stage["sha256"] = self.file.sha256.to_string().into();
        let window = i64::from(self.window);
        if stage.get("window").and_then(Item::as_integer) != Some(window) {
            stage["window"] = window.into();
            stage["margin"] = (window / 8).into();
        }
        for key in ["mean", "std", "activation"] {
            stage.remove(key);
        }
        if self.scaling != Scaling::Unit {
            let (mean, std) = self.scaling.scale();
            stage["mean"] = Value::from_iter(mean).into();
            stage["std"] = Value::from_iter(std).into();
        }
        if let Some(activation) = self.activation(request) {
            stage["activation"] = activation.into();
        }
        Ok(())
    }
}
