//! The layers that a result has, and their colours.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::bundle::FindingKind;
use crate::findings::ResultKind;
use crate::node::stored::StoredResult;
use crate::results::colour;
use crate::slide::Rgb;

/// Blue through teal to yellow. Lightness rises all the way, and no step needs red against green.
const COLOUR_BLIND_STOPS: [Rgb; 3] = [[0, 60, 200], [0, 180, 190], [255, 235, 0]];

/// The colours of a map of probabilities.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Palette {
    /// The paper's.
    #[default]
    GreenToRed,
    BlueToYellow,
}

impl Palette {
    fn colour(self, probability: u8) -> Rgb {
        let [low, middle, high] = COLOUR_BLIND_STOPS;
        let (from, to, share) = match (self, 2.0 * f64::from(probability) / 255.0) {
            (Self::GreenToRed, _) => return colour::of_probability(probability),
            (_, share @ ..1.0) => (low, middle, share),
            (_, share) => (middle, high, share - 1.0),
        };
        std::array::from_fn(|channel| {
            (f64::from(from[channel]) * (1.0 - share) + f64::from(to[channel]) * share) as u8
        })
    }

    /// Evenly spaced from 0 to 1, for a legend.
    pub fn stops(self) -> Vec<String> {
        [0, 64, 128, 191, 255].map(|probability| css(self.colour(probability))).into()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Probability,
    Mask,
}

#[derive(Serialize)]
pub struct Layer {
    /// The stem of its files' names.
    pub name: String,
    kind: Kind,
    finding: String,
    meaning: String,
    #[serde(serialize_with = "as_css")]
    color: Rgb,
    threshold: Option<f64>,
    /// Whether it is on at first: all that can flag a slide, or with no verdict, everything.
    shown: bool,
    /// Finest first.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl Layer {
    /// From the bottom up: areas, objects, maps.
    pub fn all(StoredResult { folder, outcome, manifest, .. }: &StoredResult) -> Vec<Self> {
        let mut findings: Vec<_> = manifest.findings.iter().collect();
        findings.sort_by_key(|finding| finding.kind != FindingKind::Area);
        let mut layers = Vec::new();
        for (kind, prefix) in [(Kind::Mask, "seg"), (Kind::Probability, "probability")] {
            for finding in &findings {
                let name = format!("{prefix}-{}", finding.name);
                let files = (outcome.files.iter())
                    .filter(|file| file.kind == ResultKind::Segmentation)
                    .filter(|file| file.name.rsplitn(3, '.').last() == Some(&name));
                let threshold = manifest.threshold_of(&finding.name);
                let shown = manifest.verdict.as_ref().is_none_or(|rule| {
                    kind == Kind::Probability
                        || (threshold.is_some() && rule.finding != finding.name)
                });
                layers.push(Self {
                    files: files.map(|file| folder.join(&file.name)).collect(),
                    name,
                    kind,
                    finding: finding.name.clone(),
                    meaning: finding.code.meaning.clone(),
                    color: colour::of(finding, manifest),
                    threshold,
                    shown,
                });
            }
        }
        layers.retain(|layer| !layer.files.is_empty());
        layers
    }

    /// The colour of each of its values.
    pub fn colours(&self, palette: Palette) -> Vec<Rgb> {
        match self.kind {
            Kind::Mask => vec![self.color; 2],
            Kind::Probability => (0..=u8::MAX).map(|value| palette.colour(value)).collect(),
        }
    }
}

fn css(colour: Rgb) -> String {
    format!("#{}", hex::encode(colour))
}

fn as_css<S: serde::Serializer>(colour: &Rgb, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&css(*colour))
}
