//! When a slide's pixels may be deleted.

use std::time::Duration;

use crate::config::Storage;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// A decision, an analysis or a delivery is outstanding.
    pub is_owed: bool,
    pub is_whole: bool,
    /// Since its latest receipt, result or delivery.
    pub idle: Duration,
}

/// `deadline` is how long the node waits for any slide's next instance.
pub fn may_delete(facts: Facts, storage: &Storage, deadline: Duration) -> bool {
    let for_parts = if facts.is_whole { Duration::ZERO } else { storage.keep_incomplete };
    !facts.is_owed && facts.idle >= shortest(storage, deadline).max(for_parts)
}

/// No slide's pixels go sooner.
pub fn shortest(storage: &Storage, deadline: Duration) -> Duration {
    storage.keep_pixels.max(deadline)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn pixels_stay_while_anything_is_owed_or_a_part_may_come() {
        for (is_owed, is_whole, hours, deleted) in [
            (false, true, 7 * 24, true),
            (false, true, 7 * 24 - 1, false),
            (true, true, 100_000, false),
            (false, false, 30 * 24 - 1, false),
            (false, false, 30 * 24, true),
        ] {
            let facts = Facts { is_owed, is_whole, idle: hours * HOUR };
            assert_eq!(may_delete(facts, &Storage::default(), HOUR), deleted, "{facts:?}");
        }
    }

    #[test]
    fn even_with_no_retention_they_stay_until_the_deadline() {
        let storage = Storage { keep_pixels: Duration::ZERO, ..Storage::default() };
        let idle = |idle| Facts { is_owed: false, is_whole: true, idle };
        assert!(!may_delete(idle(HOUR / 2), &storage, HOUR));
        assert!(may_delete(idle(HOUR), &storage, HOUR));
    }
}
