//! What the worklist says of a case: the slides of one patient under one accession number.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::findings::Verdict;
use serde::{Deserialize, Serialize};

use super::slide::{Gap, ListedSlide, Patient};
use crate::ledger::{CaseId, CaseRow, Result, Time, Tx};
use crate::node::status::Status;

/// The worklist's filters. A case lies on each shelf that it fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shelf {
    #[default]
    All,
    /// A flagged slide waits for a reader.
    ToReview,
    /// By a bundle, or by a reader who has confirmed an object.
    Flagged,
    /// Not all that was received has been analysed.
    Incomplete,
    /// All that was received has been analysed, and none of it flagged.
    NoneFlagged,
}

impl Shelf {
    pub const EACH: [Self; 5] =
        [Self::All, Self::ToReview, Self::Flagged, Self::Incomplete, Self::NoneFlagged];

    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// The node can't know how many slides a case has, so nothing here calls it complete or clear.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedCase {
    pub id: CaseId,
    pub accession_number: Option<String>,
    pub study_uid: String,
    pub patient: Patient,
    pub last_received: Time,
    /// Of its most suspicious slide.
    pub score: Option<f64>,
    /// These count slides.
    pub received: usize,
    pub flagged: usize,
    pub to_review: usize,
    /// With an object that a reader has confirmed, whatever the verdict.
    pub confirmed: usize,
    /// Flagged, with all their flagged objects rejected and none confirmed.
    pub rejected: usize,
    pub not_flagged: usize,
    /// By a bundle that flags nothing, and so has not screened them.
    pub measured: usize,
    /// By such a bundle, beside what another says of them.
    #[serde(default)]
    pub also_measured: usize,
    pub gaps: BTreeMap<Gap, usize>,
    /// Further scans of a container.
    pub rescans: usize,
    /// A destination has refused a result.
    pub refused: usize,
    /// Another case shares its accession number or a study, and may hold more of its slides.
    pub has_namesake: bool,
}

impl ListedCase {
    pub(super) fn of(id: CaseId, slides: &[ListedSlide], has_namesake: bool) -> Option<Self> {
        let first = slides.iter().min_by_key(|slide| slide.id)?;
        let count = |holds: fn(&ListedSlide) -> bool| slides.iter().filter(|it| holds(it)).count();
        let mut gaps = BTreeMap::new();
        slides.iter().filter_map(|it| it.gap).for_each(|gap| *gaps.entry(gap).or_default() += 1);
        // Converters write "Unknown" where they know no container.
        let containers = slides.iter().filter_map(|slide| slide.container_id.as_ref());
        let containers = containers.filter(|name| !name.eq_ignore_ascii_case("unknown"));
        let is_flagged = slides.iter().any(ListedSlide::is_flagged);
        let scored = slides.iter().filter(|slide| slide.is_flagged() == is_flagged);
        Some(Self {
            id,
            accession_number: first.accession_number.clone(),
            study_uid: first.study_uid.clone(),
            patient: first.patient.clone(),
            last_received: slides.iter().map(|slide| slide.received).max()?,
            score: scored.filter_map(|slide| slide.score).reduce(f64::max),
            received: slides.len(),
            flagged: count(ListedSlide::is_flagged),
            to_review: count(ListedSlide::awaits_review),
            confirmed: count(ListedSlide::is_confirmed),
            rejected: count(|it| it.is_flagged() && !it.awaits_review() && !it.is_confirmed()),
            measured: count(|it| it.gap.is_none() && it.verdict == Some(Verdict::Measured)),
            also_measured: count(|it| it.has_measurements && it.verdict != Some(Verdict::Measured)),
            has_namesake,
            not_flagged: count(|it| it.gap.is_none() && it.verdict == Some(Verdict::NotSuspicious)),
            gaps,
            rescans: containers.clone().count() - containers.collect::<BTreeSet<_>>().len(),
            refused: count(|slide| slide.status == Status::Refused),
        })
    }

    pub(super) fn lies_on(&self, shelf: Shelf) -> bool {
        match shelf {
            Shelf::All => true,
            Shelf::ToReview => self.to_review > 0,
            Shelf::Flagged => self.flagged + self.confirmed > 0,
            Shelf::Incomplete => !self.gaps.is_empty(),
            Shelf::NoneFlagged => {
                self.not_flagged == self.received && self.confirmed == 0 && !self.has_namesake
            }
        }
    }
}

pub(super) fn store(tx: &Tx<'_>, id: CaseId, slides: &[ListedSlide]) -> Result<()> {
    let has_namesake = !tx.namesakes(id)?.is_empty();
    let Some(case) = ListedCase::of(id, slides, has_namesake) else { return tx.unlist_case(id) };
    let mut names = BTreeSet::new();
    for slide in slides {
        // A study UID's digits would match any number that is searched for.
        let is_shown = |key: &&String| **key != slide.study_uid || slide.accession_number.is_none();
        let keys = slide.keys.iter().filter(is_shown);
        names.extend(keys.chain(&slide.names).chain(&slide.container_id).map(String::as_str));
    }
    let shelves = Shelf::EACH.into_iter().filter(|shelf| case.lies_on(*shelf));
    let row = CaseRow {
        rank: slides.iter().map(ListedSlide::rank).min().unwrap_or_default(),
        score: case.score,
        received: slides.iter().map(|slide| slide.updated).fold(case.last_received, Time::max),
        shelves: shelves.map(Shelf::bit).sum(),
        search: &Vec::from_iter(names).join(" ").to_lowercase(),
        summary: &case,
    };
    tx.list_case(id, &row)
}
