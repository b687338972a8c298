//! Keeps the best of a finding's objects in bounded memory, and counts the others.

use std::cmp::Ordering;

use crate::analysis::components::Component;
use crate::analysis::rounded;

/// Of one finding, in `result.json`.
pub const MAX_OBJECTS: usize = 500_000;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub pixels: u64,
}

pub struct Best {
    threshold: Option<f64>,
    kept: Vec<Component>,
    pub left_out: Tally,
    pub flagged_left_out: Tally,
}

/// Rounded before any comparison, so that the figure in a result is the one that decided.
pub fn probability_of(object: &Component) -> f64 {
    rounded(object.value_sum / object.pixels as f64)
}

fn raster_place(object: &Component) -> (i64, i64) {
    (object.first.1, object.first.0)
}

/// No two are equal, so the order in which they come does not matter.
fn best_first(a: &Component, b: &Component) -> Ordering {
    (probability_of(b).total_cmp(&probability_of(a)))
        .then(b.pixels.cmp(&a.pixels))
        .then(raster_place(a).cmp(&raster_place(b)))
}

impl Best {
    pub fn new(threshold: Option<f64>) -> Self {
        let (kept, left_out, flagged_left_out) = Default::default();
        Self { threshold, kept, left_out, flagged_left_out }
    }

    pub fn is_flagged(&self, object: &Component) -> bool {
        self.threshold.is_some_and(|threshold| probability_of(object) >= threshold)
    }

    pub fn add(&mut self, object: Component) {
        self.kept.push(object);
        if self.kept.len() >= 2 * MAX_OBJECTS {
            self.trim();
        }
    }

    /// Those that are kept, in raster order.
    pub fn finish(&mut self) -> Vec<Component> {
        self.trim();
        self.kept.sort_unstable_by_key(raster_place);
        std::mem::take(&mut self.kept)
    }

    fn trim(&mut self) {
        if self.kept.len() <= MAX_OBJECTS {
            return;
        }
        self.kept.select_nth_unstable_by(MAX_OBJECTS, best_first);
        for object in &self.kept[MAX_OBJECTS..] {
            self.left_out.add(object);
            if self.is_flagged(object) {
                self.flagged_left_out.add(object);
            }
        }
        self.kept.truncate(MAX_OBJECTS);
    }
}

impl Tally {
    fn add(&mut self, object: &Component) {
        self.count += 1;
        self.pixels += object.pixels;
    }
}
