//! Cohen's kappa for each pair of readers, on the slides that both read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::bootstrap;
use super::cohort::Readings;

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
    pub kappa_ci: Option<[f64; 2]>,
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
        Self {
            kappa: kappa(pairs, &vec![1; pairs.len()]),
            kappa_ci: bootstrap::interval(pairs.len(), seed, |weights| kappa(pairs, weights)),
        }
    }
}

fn kappa<T: Ord>(pairs: &[(T, T)], weights: &[usize]) -> Option<f64> {
    let (mut uses, mut agreed, mut total) = (BTreeMap::<&T, [usize; 2]>::new(), 0, 0);
    for ((first, second), weight) in pairs.iter().zip(weights) {
        uses.entry(first).or_default()[0] += weight;
        uses.entry(second).or_default()[1] += weight;
        agreed += if first == second { *weight } else { 0 };
        total += weight;
    }
    let by_chance: usize = uses.values().map(|[first, second]| first * second).sum();
    let room = total * total - by_chance;
    (room > 0).then(|| ((agreed * total) as f64 - by_chance as f64) / room as f64)
}
