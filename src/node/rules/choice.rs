//! Which of a job's files a destination gets.

use fimbria_formats::findings::{ResultFile, ResultKind};
use fimbria_pipeline::results::Extras;

use crate::config::{Destination, ResultChoice};

/// In the order of sending. The last one states the verdict: a result from before the destination
/// asked for summaries has none, so the report goes in its place.
pub fn files<'a>(destination: Option<&Destination>, all: &'a [ResultFile]) -> Vec<&'a ResultFile> {
    let choice = destination.map(|destination| destination.results).unwrap_or_default();
    let has_summary = all.iter().any(|file| file.kind == ResultKind::Summary);
    let is_chosen = |file: &&ResultFile| match file.kind {
        ResultKind::Segmentation => choice.segmentation,
        ResultKind::Points => choice.points,
        ResultKind::Annotations => choice.annotations,
        ResultKind::Summary => choice.summary,
        ResultKind::Report => choice.report || !has_summary,
        _ => false,
    };
    all.iter().filter(is_chosen).collect()
}

/// Whether the destination is to get the file of that name.
pub fn includes(destination: Option<&Destination>, all: &[ResultFile], name: &str) -> bool {
    files(destination, all).iter().any(|file| file.name == name)
}

/// What jobs write. Not only for the slide's own routes: an operator may resend it anywhere.
pub fn extras(destinations: &[Destination]) -> Extras {
    let any = |asks: fn(ResultChoice) -> bool| destinations.iter().any(|it| asks(it.results));
    Extras {
        annotations: any(|choice| choice.annotations),
        summary: any(|choice| choice.summary),
        ..Extras::default()
    }
}
