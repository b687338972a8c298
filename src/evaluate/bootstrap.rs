//! Percentile intervals from resampling.

const DRAWS: usize = 1000;

/// The 95 % interval of a statistic of `count` items. It is given how often each was drawn, and
/// draws for which it is undefined are left out.
pub fn interval(
    count: usize,
    seed: u64,
    statistic: impl Fn(&[usize]) -> Option<f64>,
) -> Option<[f64; 2]> {
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |_| {
        let mut weights = vec![0; count];
        (0..count).for_each(|_| weights[random.u64(..count as u64) as usize] += 1);
        statistic(&weights)
    };
    let mut values: Vec<f64> = (0..DRAWS).filter_map(draw).collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some([0.025, 0.975].map(|quantile| {
        let place = quantile * last as f64;
        let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }))
}
