//! A destination's `results`: which DICOM objects it gets.

use fimbria_formats::findings::{ResultFile, ResultKind};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<Kind>")]
pub struct ResultChoice {
    pub segmentation: bool,
    pub points: bool,
    pub annotations: bool,
    pub summary: bool,
    pub report: bool,
}

impl ResultChoice {
    /// In the order of sending. The last one states the verdict: a result from before the destination
    /// asked for summaries has none, so the report goes in its place.
    pub(crate) fn files(self, all: &[ResultFile]) -> Vec<&ResultFile> {
        let has_summary = all.iter().any(|file| file.kind == ResultKind::Summary);
        let is_chosen = |file: &&ResultFile| match file.kind {
            ResultKind::Segmentation => self.segmentation,
            ResultKind::Points => self.points,
            ResultKind::Annotations => self.annotations,
            ResultKind::Summary => self.summary,
            ResultKind::Report => self.report || !has_summary,
            _ => false,
        };
        all.iter().filter(is_chosen).collect()
    }
}

/// As `result.json` spells them.
#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Segmentation,
    Points,
    /// Points go wherever Segmentations do, unless the list has this.
    NoPoints,
    Annotations,
    Summary,
    Report,
}

/// Annotations repeat the masks, and a summary is of use only where the others can't be shown.
impl Default for ResultChoice {
    fn default() -> Self {
        Self { segmentation: true, points: true, annotations: false, summary: false, report: true }
    }
}

impl TryFrom<Vec<Kind>> for ResultChoice {
    type Error = &'static str;

    fn try_from(kinds: Vec<Kind>) -> Result<Self, Self::Error> {
        let [segmentation, annotations, summary, report] =
            [Kind::Segmentation, Kind::Annotations, Kind::Summary, Kind::Report]
                .map(|kind| kinds.contains(&kind));
        if !report && !summary {
            return Err("results needs \"report\" or \"summary\": nothing else says that a slide \
                was not assessed, or that a result replaces another");
        }
        let points = match [Kind::Points, Kind::NoPoints].map(|kind| kinds.contains(&kind)) {
            [true, true] => return Err("results has both \"points\" and \"no_points\""),
            [asked, declined] => asked || (segmentation && !declined),
        };
        Ok(Self { segmentation, points, annotations, summary, report })
    }
}
