//! What a user says of their networks.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::model::probe::Scale;

#[derive(Args)]
pub struct Request {
    /// One network for each stage, in the order in which they run
    #[arg(required = true, value_name = "FILE.onnx")]
    pub files: Vec<PathBuf>,
    /// The new bundle's folder. It must be absent or empty
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Take the stages, findings and verdict from this bundle, which needs no weights
    #[arg(long, value_name = "DIR", conflicts_with_all = ["classes", "spacing_um", "flag", "stain"])]
    pub like: Option<PathBuf>,
    /// The bundle's name [default: the folder's]
    #[arg(long)]
    pub name: Option<String>,
    /// What it is for, and for whom. Every result repeats this
    #[arg(long, value_name = "TEXT")]
    pub intended_use: Option<String>,
    /// A network's classes in its order, with commas. Give it once for each file
    #[arg(long, value_name = "NAMES")]
    pub classes: Vec<String>,
    /// The pixel size that it was trained on, in µm. Once for all files, or once for each
    #[arg(long, value_name = "UM")]
    pub spacing_um: Vec<f64>,
    /// The input that it was trained on. Once for all files, or once for each
    #[arg(long, value_enum)]
    pub scaling: Vec<Scaling>,
    /// The side of a window, for files that fix none [default: 512]
    #[arg(long, value_name = "PX")]
    pub window: Option<u32>,
    /// Give each class of a network that returns logits a sigmoid, and not all of them a softmax
    #[arg(long)]
    pub sigmoid: bool,
    /// Flag a slide that has an object of this class and probability, such as aberrant=0.3. The
    /// first gives the score [default: the bundle only measures]
    #[arg(long, value_name = "CLASS=THRESHOLD", value_parser = flag)]
    pub flag: Vec<(String, f64)>,
    /// A stain that it is for, such as H&E [default: any]
    #[arg(long)]
    pub stain: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Scaling {
    /// RGB from 0 to 1
    #[default]
    Unit,
    /// RGB from 0 to 1, less ImageNet's mean and over its standard deviation
    Imagenet,
    /// RGB from -1 to 1
    Signed,
    /// RGB from 0 to 255
    Bytes,
}

impl Scaling {
    pub fn scale(self) -> Scale {
        match self {
            Self::Unit => ([0.0; 3], [1.0; 3]),
            Self::Imagenet => ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            Self::Signed => ([0.5; 3], [0.5; 3]),
            Self::Bytes => ([0.0; 3], [1.0 / 255.0; 3]),
        }
    }
}

impl Request {
    /// A line for each thing that no file can tell, and that the user has not.
    pub fn questions(&self) -> Vec<&'static str> {
        let (files, is_new) = (self.files.len(), self.like.is_none());
        let for_each = |given: usize| given == 1 || given == files;
        let asked = [
            (
                is_new && self.classes.len() != files,
                "--classes: the name of each channel, in order and with commas, once for each file",
            ),
            (
                is_new && !for_each(self.spacing_um.len()),
                "--spacing-um: the pixel size that it was trained on, once or once for each file",
            ),
            (
                !for_each(self.scaling.len()),
                "--scaling: its input in training, once or once for each file: unit (0 to 1), imagenet, signed (-1 to 1) or bytes (0 to 255)",
            ),
            (is_new && self.intended_use.is_none(), "--intended-use: what it is for, and for whom"),
        ];
        asked.into_iter().filter(|(is_open, _)| *is_open).map(|(_, question)| question).collect()
    }
}

/// The value for one file, of an option that is given once or once for each.
pub fn for_file<T: Copy>(values: &[T], index: usize) -> Option<T> {
    values.get(index).or(values.first()).copied()
}

fn flag(text: &str) -> Result<(String, f64), &'static str> {
    let parts = text.rsplit_once('=');
    let parsed = parts.and_then(|(class, it)| Some((class.trim().into(), it.trim().parse().ok()?)));
    parsed.ok_or("write a class and its threshold, such as aberrant=0.3")
}
