//! How many slides were flagged, not assessed or rejected, by month, scanner and bundle.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fimbria_formats::findings::Verdict;
use fimbria_formats::spreadsheet::{Sheet, identifier};
use serde_json::{Map, Value, json};

use super::form::{ExportError, Form, heading};
use crate::audit::{Period, records};
use fimbria_ledger::{LedgerError, ReviewTally, Tx};
use fimbria_lifecycle::Summary;

/// The slide does not say, or it came before the node kept that.
const UNKNOWN_SCANNER: &str = "unknown";

#[derive(PartialEq, Eq, PartialOrd, Ord, Default)]
struct Group {
    month: String,
    scanner: String,
    /// Absent for the slides that no bundle has taken.
    bundle: Option<String>,
}

#[derive(Default)]
struct Counts {
    slides: usize,
    results: usize,
    flagged: usize,
    not_assessed: usize,
    measured: usize,
    /// Flagged slides of which readers have confirmed one object, or rejected all.
    decided: usize,
    rejected: usize,
    objects: ReviewTally,
}

impl Counts {
    fn add_result(&mut self, summary: &Summary, reviews: ReviewTally) {
        let is_rejected =
            summary.flagged_objects > 0 && reviews.rejected == summary.flagged_objects;
        self.results += 1;
        self.flagged += usize::from(summary.verdict == Verdict::Suspicious);
        self.not_assessed += usize::from(summary.verdict == Verdict::NotAssessed);
        self.measured += usize::from(summary.verdict == Verdict::Measured);
        self.decided += usize::from(is_rejected || reviews.confirmed > 0);
        self.rejected += usize::from(is_rejected);
        self.objects.confirmed += reviews.confirmed;
        self.objects.rejected += reviews.rejected;
    }
}

/// A slide counts in the month in which it came, with its current result from each bundle. The
/// rows are written even if the ledger can't be trusted, and then it says why.
pub fn shares(
    tx: &Tx<'_>,
    period: &Period,
    form: Form,
    out: &mut impl Write,
) -> Result<Vec<String>, ExportError> {
    let faults = records::faults(tx)?;
    let groups = count(tx, period)?;
    let rows = groups.iter().map(|(group, counts)| row(group, counts, period));
    match form {
        Form::Csv => {
            let columns = row(&Group::default(), &Counts::default(), period).map(|(name, _)| name);
            let mut sheet = Sheet::begin(out, &columns)?;
            for row in rows {
                sheet.row(&row.map(|(name, value)| match value {
                    Value::Null => String::new(),
                    Value::String(month) if name == "month" => month,
                    Value::String(words) => identifier(&words),
                    number => number.to_string(),
                }))?;
            }
            sheet.finish()?;
        }
        Form::Json => {
            let mut document = heading(period);
            document["faults"] = json!(faults);
            let named = |(name, value): (&str, Value)| (name.to_owned(), value);
            document["shares"] = rows.map(|row| Map::from_iter(row.map(named))).collect();
            serde_json::to_writer_pretty(&mut *out, &document).map_err(io::Error::from)?;
            writeln!(out)?;
        }
    }
    Ok(faults)
}

fn count(tx: &Tx<'_>, period: &Period) -> Result<BTreeMap<Group, Counts>, LedgerError> {
    let mut groups = BTreeMap::<_, Counts>::new();
    for slide in tx.slides()?.into_iter().filter(|slide| period.holds(slide.received.0)) {
        let scanner = tx.scanner_of(slide.id)?.unwrap_or(UNKNOWN_SCANNER.into());
        let group = |bundle| Group {
            month: period.month(slide.received.0),
            scanner: scanner.clone(),
            bundle,
        };
        let tasks = tx.tasks_of(slide.id)?;
        if tasks.is_empty() {
            groups.entry(group(None)).or_default().slides += 1;
        }
        for task in tasks {
            let job = tx.current_job(task.id)?;
            let sha256 = job.as_ref().map_or(task.bundle_sha256, |job| job.bundle_sha256);
            let (name, version) = tx.bundle_title(sha256)?;
            let counts = groups.entry(group(Some(format!("{name} {version}")))).or_default();
            counts.slides += 1;
            if let Some((id, summary)) = job.and_then(|job| Some((job.id, job.summary?))) {
                counts.add_result(&summary, tx.review_tally(id)?);
            }
        }
    }
    Ok(groups)
}

fn row(group: &Group, counts: &Counts, period: &Period) -> [(&'static str, Value); 17] {
    let share = |part: usize, whole: usize| {
        json!((whole > 0).then(|| (part as f64 / whole as f64 * 1e4).round() / 1e4))
    };
    let Counts { slides, results, flagged, not_assessed, measured, decided, rejected, objects } =
        *counts;
    let objects_reviewed = objects.confirmed + objects.rejected;
    [
        ("month", json!(group.month)),
        ("time_zone", json!(period.zone_name())),
        ("scanner", json!(group.scanner)),
        ("bundle", json!(group.bundle)),
        ("slides", json!(slides)),
        ("results", json!(results)),
        ("flagged", json!(flagged)),
        // A bundle that only measures flags nothing, and a share of 0 would read as good news.
        ("flagged_share", share(flagged, if measured > 0 { 0 } else { results })),
        ("not_assessed", json!(not_assessed)),
        ("not_assessed_share", share(not_assessed, results)),
        ("decided", json!(decided)),
        ("rejected", json!(rejected)),
        ("rejected_share", share(rejected, decided)),
        ("objects_reviewed", json!(objects_reviewed)),
        ("objects_rejected", json!(objects.rejected)),
        ("objects_rejected_share", share(objects.rejected, objects_reviewed)),
        ("measured", json!(measured)),
    ]
}
