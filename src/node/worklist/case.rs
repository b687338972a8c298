//! What the worklist says of a case: the slides of one patient under one accession number.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::slide::{Gap, ListedSlide, Patient};
use crate::findings::Verdict;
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
    /// Flagged, with an object that a reader has confirmed.
    pub confirmed: usize,
    /// Flagged, with all their flagged objects rejected.
    pub rejected: usize,
    pub not_flagged: usize,
    pub gaps: BTreeMap<Gap, usize>,
    /// Further scans of a container.
    pub rescans: usize,
    /// A destination has refused a result.
    pub refused: usize,
}

impl ListedCase {
    pub(super) fn of(id: CaseId, slides: &[ListedSlide]) -> Option<Self> {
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
            confirmed: count(|it| it.is_reviewed() && it.reviews.confirmed > 0),
            rejected: count(|it| it.is_reviewed() && it.reviews.confirmed == 0),
            not_flagged: count(|it| it.gap.is_none() && it.verdict == Some(Verdict::NotSuspicious)),
            gaps,
            rescans: containers.clone().count() - containers.collect::<BTreeSet<_>>().len(),
            refused: count(|slide| slide.status == Status::Refused),
        })
    }

    pub(super) fn lies_on(&self, shelf: Shelf) -> bool {
        match shelf {
            Shelf::All => true,
            Shelf::ToReview => self.flagged > self.confirmed + self.rejected,
            Shelf::Flagged => self.flagged > 0,
            Shelf::Incomplete => !self.gaps.is_empty(),
            Shelf::NoneFlagged => self.not_flagged == self.received,
        }
    }
}

pub(super) fn store(tx: &Tx<'_>, id: CaseId, slides: &[ListedSlide]) -> Result<()> {
    let Some(case) = ListedCase::of(id, slides) else { return tx.unlist_case(id) };
    let Patient { name, id: patient_id, .. } = &case.patient;
    let names = slides.iter().flat_map(|it| [Some(it.case_number()), it.container_id.as_deref()]);
    let names: BTreeSet<_> =
        names.chain([name.as_deref(), patient_id.as_deref()]).flatten().collect();
    let shelves = Shelf::EACH.into_iter().filter(|shelf| case.lies_on(*shelf));
    let row = CaseRow {
        rank: slides.iter().map(ListedSlide::rank).min().unwrap_or_default(),
        score: case.score,
        received: case.last_received,
        shelves: shelves.map(Shelf::bit).sum(),
        search: &Vec::from_iter(names).join(" ").to_lowercase(),
        summary: &case,
    };
    tx.list_case(id, &row)
}
