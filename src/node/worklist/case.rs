//! What the worklist says of a case: the slides of one patient under one accession number.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::findings::Verdict;
use serde::{Deserialize, Serialize};

use fimbria_ledger::{CaseId, CaseRow, MissingInstance, Result, Tx};
use fimbria_lifecycle::{Status, Time};

use super::case_name::{CaseName, Patient};
use super::slide::{Gap, ListedSlide, RANK_OF_A_GAP};
use crate::status::MissingSlide;

/// The worklist's filters. A case is in each that it fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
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

impl Category {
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
    pub also_measured: usize,
    pub gaps: BTreeMap<Gap, usize>,
    /// Those that `gaps` counts as missing.
    pub missing: Vec<MissingSlide>,
    /// Further scans of a container.
    pub rescans: usize,
    /// A destination has refused a result.
    pub refused: usize,
    /// Another case shares its accession number or a study, and may hold more of its slides.
    pub has_namesake: bool,
}

impl ListedCase {
    pub(super) fn of(
        id: CaseId,
        slides: &[ListedSlide],
        missing: &[MissingInstance],
        has_namesake: bool,
    ) -> Option<Self> {
        let first = slides.iter().min_by_key(|slide| slide.id).map(ListedSlide::case_name);
        let name = first.or_else(|| Some(CaseName::of(&missing.first()?.header)))?;
        let missing = MissingSlide::among(missing);
        let count = |holds: fn(&ListedSlide) -> bool| slides.iter().filter(|it| holds(it)).count();
        let mut gaps =
            BTreeMap::from_iter((!missing.is_empty()).then_some((Gap::Missing, missing.len())));
        slides.iter().filter_map(|it| it.gap).for_each(|gap| *gaps.entry(gap).or_default() += 1);
        // Converters write "Unknown" where they know no container.
        let containers = slides.iter().filter_map(|slide| slide.container_id.as_ref());
        let containers = containers.filter(|name| !name.eq_ignore_ascii_case("unknown"));
        let is_flagged = slides.iter().any(ListedSlide::is_flagged);
        let scored = slides.iter().filter(|slide| slide.is_flagged() == is_flagged);
        Some(Self {
            id,
            accession_number: name.accession_number,
            study_uid: name.study_uid,
            patient: name.patient,
            last_received: slides
                .iter()
                .map(|slide| slide.received)
                .chain(missing.iter().map(|it| it.time))
                .max()?,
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
            missing,
            rescans: containers.clone().count() - containers.collect::<BTreeSet<_>>().len(),
            refused: count(|slide| slide.status == Status::Refused),
        })
    }

    pub(super) fn is_in(&self, category: Category) -> bool {
        match category {
            Category::All => true,
            Category::ToReview => self.to_review > 0,
            Category::Flagged => self.flagged + self.confirmed > 0,
            Category::Incomplete => !self.gaps.is_empty(),
            Category::NoneFlagged => {
                self.not_flagged == self.received
                    && self.gaps.is_empty()
                    && self.confirmed == 0
                    && !self.has_namesake
            }
        }
    }
}

pub(super) fn store(tx: &Tx<'_>, id: CaseId, slides: &[ListedSlide]) -> Result<()> {
    let has_namesake = !tx.namesakes(id)?.is_empty();
    let missing = tx.missing_instances_of(id)?;
    let Some(case) = ListedCase::of(id, slides, &missing, has_namesake) else {
        return tx.unlist_case(id);
    };
    let of_missing = case.missing.iter().flat_map(|it| &it.description.container_id);
    let own = [&case.accession_number, &case.patient.name, &case.patient.id].into_iter().flatten();
    let mut names = BTreeSet::from_iter(own.chain(of_missing).map(String::as_str));
    for slide in slides {
        // A study UID's digits would match any number that is searched for.
        let is_shown = |key: &&String| **key != slide.study_uid || slide.accession_number.is_none();
        let keys = slide.keys.iter().filter(is_shown);
        names.extend(keys.chain(&slide.names).chain(&slide.container_id).map(String::as_str));
    }
    let categories = Category::EACH.into_iter().filter(|category| case.is_in(*category));
    let row = CaseRow {
        rank: slides
            .iter()
            .map(ListedSlide::rank)
            .chain(missing.first().map(|_| RANK_OF_A_GAP))
            .min()
            .unwrap_or_default(),
        score: case.score,
        received: slides.iter().map(|slide| slide.updated).fold(case.last_received, Time::max),
        categories: categories.map(Category::bit).sum(),
        search: &Vec::from_iter(names).join(" ").to_lowercase(),
        summary: &case,
    };
    tx.list_case(id, &row)
}
