//! Cohen's kappa for each pair of readers, on the slides that both read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::bootstrap;
use super::cohort::Readings;
use super::interval::{self, Interval};
use super::roc::FEWEST;

#[derive(Serialize)]
pub struct Agreement {
    pub readers: [String; 2],
    pub slides: usize,
    /// On the labels as they were given.
    pub full: Kappa,
    /// On positive against negative.
    pub binary: Kappa,
}

/// Undefined where both readers only ever gave one and the same label.
#[derive(Serialize)]
pub struct Kappa {
    pub kappa: Option<f64>,
    pub kappa_ci: Option<Interval>,
}

pub fn of_each_pair(slides: &[Readings], seed: u64) -> Vec<Agreement> {
    let readers: BTreeSet<_> = slides.iter().flat_map(Readings::keys).collect();
    let pairs =
        readers.iter().flat_map(|&a| readers.iter().filter(move |&&b| a < b).map(move |&b| (a, b)));
    let agreements = pairs.map(|(a, b)| {
        let both: Vec<_> =
            slides.iter().filter_map(|slide| slide.get(a).zip(slide.get(b))).collect();
        let sides: Vec<_> = both.iter().map(|(a, b)| (a.positive, b.positive)).collect();
        Agreement {
            readers: [a.clone(), b.clone()],
            slides: both.len(),
            full: Kappa::of(&both, seed),
            binary: Kappa::of(&sides, seed),
        }
    });
    agreements.filter(|agreement| agreement.slides > 0).collect()
}

impl Kappa {
    fn of<T: Ord>(pairs: &[(T, T)], seed: u64) -> Self {
        let counts = Counts::of(pairs, &vec![1; pairs.len()]);
        let drawn =
            bootstrap::interval(pairs.len(), seed, |weights| Counts::of(pairs, weights).kappa());
        // The bootstrap fails where the readers seldom differ, or seldom agree.
        let is_rare = counts.agreed.min(counts.total - counts.agreed) < FEWEST;
        let exact = counts.interval().filter(|_| is_rare);
        Self { kappa: counts.kappa(), kappa_ci: interval::widest(drawn, exact) }
    }
}

struct Counts {
    agreed: usize,
    total: usize,
    /// Of `total`² pairings of the one reader's labels with the other's, those that agree.
    by_chance: usize,
}

impl Counts {
    fn of<T: Ord>(pairs: &[(T, T)], weights: &[usize]) -> Self {
        let (mut uses, mut agreed, mut total) = (BTreeMap::<&T, [usize; 2]>::new(), 0, 0);
        for ((first, second), weight) in pairs.iter().zip(weights) {
            uses.entry(first).or_default()[0] += weight;
            uses.entry(second).or_default()[1] += weight;
            agreed += if first == second { *weight } else { 0 };
            total += weight;
        }
        Self { agreed, total, by_chance: uses.values().map(|[first, second]| first * second).sum() }
    }

    fn kappa(&self) -> Option<f64> {
        self.kappa_if(self.agreed as f64)
    }

    fn kappa_if(&self, agreed: f64) -> Option<f64> {
        let room = self.total * self.total - self.by_chance;
        (room > 0).then(|| (agreed * self.total as f64 - self.by_chance as f64) / room as f64)
    }

    /// From the exact interval of the share that agrees, with chance agreement as it was seen.
    fn interval(&self) -> Option<Interval> {
        let shares = interval::of_share(self.agreed, self.total)?;
        let [low, high] = shares.map(|share| self.kappa_if(share * self.total as f64));
        Some([low?.max(-1.0), high?])
    }
}
