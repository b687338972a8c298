//! Keeps a flood of refusals from filling the audit log.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);
const REPORTS_IN_A_PERIOD: u32 = 60;

#[derive(Default)]
pub struct Throttle {
    period_start: Option<Instant>,
    reported: u32,
    withheld: u64,
}

impl Throttle {
    /// If this refusal is to be reported: how many before it were not.
    pub fn pass(&mut self, now: Instant) -> Option<u64> {
        if self.period_start.is_none_or(|start| now.duration_since(start) >= PERIOD) {
            (self.period_start, self.reported) = (Some(now), 0);
        }
        if self.reported == REPORTS_IN_A_PERIOD {
            self.withheld += 1;
            return None;
        }
        self.reported += 1;
        Some(std::mem::take(&mut self.withheld))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_the_count_reported() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| throttle.pass(start)).count(), 60);
        assert_eq!(throttle.pass(start + PERIOD), Some(940));
        assert_eq!(throttle.pass(start + PERIOD), Some(0));
    }
}
