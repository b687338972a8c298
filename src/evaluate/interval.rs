//! 95 % intervals that hold for few slides, and where no slide went wrong.

/// The standard normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;
const TAIL: f64 = 0.025;
const HALVINGS: usize = 50;

pub type Interval = [f64; 2];

/// Clopper and Pearson's exact interval.
pub fn of_share(part: usize, whole: usize) -> Option<Interval> {
    let lowest = |part| match part {
        0 => 0.0,
        _ => lowest_where(1.0, |chance| at_least(part, whole, chance) >= TAIL),
    };
    (whole > 0).then(|| [lowest(part), 1.0 - lowest(whole - part)])
}

/// Method 5 of Newcombe 2006 (Stat Med 25:559): the areas from which `auroc` lies within 1.96
/// standard errors. The error is that of each such area, so it does not vanish where `auroc` is 1.
pub fn of_auroc(auroc: f64, positives: usize, negatives: usize) -> Interval {
    let pairs = positives as f64 * negatives as f64;
    let others = (positives + negatives) as f64 / 2.0 - 1.0;
    let variance = |area: f64| {
        let spread = (1.0 - area) / (2.0 - area) + area / (1.0 + area);
        area * (1.0 - area) * (1.0 + others * spread) / pairs
    };
    let lowest = |seen| lowest_where(seen, |area| seen - area <= Z * variance(area).sqrt());
    [lowest(auroc), 1.0 - lowest(1.0 - auroc)]
}

/// The least that holds both.
pub fn widest(one: Option<Interval>, other: Option<Interval>) -> Option<Interval> {
    one.into_iter().chain(other).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// Where a condition that holds at `end`, and from some point before it, begins to.
fn lowest_where(end: f64, holds: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = (0.0, end);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        *(if holds(middle) { &mut high } else { &mut low }) = middle;
    }
    low
}

/// The binomial chance of `part` or more. Its terms are kept as logarithms, lest they underflow.
fn at_least(part: usize, whole: usize, chance: f64) -> f64 {
    let odds_against = ((1.0 - chance) / chance).ln();
    let (mut term, mut sum) = (whole as f64 * chance.ln(), 0.0);
    for count in (part..=whole).rev() {
        sum += term.exp();
        term += odds_against + (count as f64 / (whole - count + 1) as f64).ln();
    }
    sum
}
