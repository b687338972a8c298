//! The tables of `bundle.toml` by which a bundle guards itself.

use std::fmt;

use serde::Deserialize;

use crate::dicom::Sha256;

/// `[known_answer]`, which pins a [`KnownAnswer`](super::KnownAnswer).
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerPin {
    pub file: String,
    pub sha256: Sha256,
    /// The greatest root-mean-square difference of any class's probabilities.
    pub tolerance: f64,
}

/// `[limits]`: what a slide must keep to be cleared.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// On whose pixels colour and sharpness are judged. If absent, the finest that has no gate.
    pub stage: Option<String>,
    pub color: Option<ColorLimit>,
    pub min_sharpness: Option<f64>,
    /// Absolute, since a lesion is no larger on a large slide.
    pub max_outside_mm2: f64,
    /// Of the judged area, for a slide that is smaller than `max_outside_mm2`.
    pub max_outside_share: f64,
    pub min_area: Option<AreaLimit>,
    pub novelty: Option<NoveltyLimit>,
}

/// Only so much of a slide may be more novel than `max`. Every slide has something odd.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NoveltyLimit {
    pub max: f64,
    pub allowed_mm2: f64,
    /// Of the judged area, which decides on a small slide.
    pub allowed_share: f64,
}

/// The stain absorbs `channel` more than either other, by this share of the optical density.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColorLimit {
    pub channel: Channel,
    pub min_lead: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Red,
    #[default]
    Green,
    Blue,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AreaLimit {
    pub finding: String,
    pub area_um2: f64,
}

impl AnswerPin {
    /// int8 has moved a network's answer by up to 0.06, and the mildest wrong scaling by 0.09.
    pub const USUAL_TOLERANCE: f64 = 0.075;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            stage: None,
            color: None,
            min_sharpness: None,
            max_outside_mm2: 0.25,
            max_outside_share: 0.2,
            min_area: None,
            novelty: None,
        }
    }
}

impl Default for NoveltyLimit {
    fn default() -> Self {
        Self { max: 1.0, allowed_mm2: 5.0, allowed_share: 0.25 }
    }
}

impl NoveltyLimit {
    /// Sound tissue of no more than this area varies too much for its novelty to mean anything.
    pub const LEAST_MM2: f64 = 0.3;

    pub fn allowed_mm2(&self, judged_mm2: f64) -> f64 {
        self.allowed_mm2.min(Self::LEAST_MM2.max(self.allowed_share * judged_mm2))
    }
}

impl Limits {
    pub fn judges_regions(&self) -> bool {
        self.color.is_some() || self.min_sharpness.is_some() || self.novelty.is_some()
    }
}

impl Channel {
    pub const ALL: [Self; 3] = [Self::Red, Self::Green, Self::Blue];
}

impl fmt::Display for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Red => "red",
            Self::Green => "green",
            Self::Blue => "blue",
        })
    }
}
