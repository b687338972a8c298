//! What follows a failed analysis or delivery.

use std::time::Duration;

use fimbria_net::{Outcome, SendError, Status};

use crate::config;
use crate::ledger::{Delivery, DeliveryState, Failures, Outage, Time};

pub const LONGEST_ANALYSIS_PAUSE: Duration = Duration::from_secs(300);
/// A fault of the machine may pass, so it gets more tries than a crash: about 20 minutes.
const FAULTS_ALLOWED: u32 = 12;
/// A slide that exhausts the machine's memory may take the node with it at each try.
const INTERRUPTIONS_ALLOWED: u32 = 20;
/// Fewer in a cluster, where each may be another machine that the slide has taken down.
const WORKERS_LOST_ALLOWED: u32 = 6;
/// So many are put down to chance, and cost no pause.
const INTERRUPTIONS_FREE: u32 = 3;
/// After so many failures of one file, the files behind it no longer wait for it.
const FAILURES_BEFORE_OVERTAKING: u32 = 5;
const FALTERS_ALLOWED: u32 = 6;
const LOSSES_ALLOWED: u32 = 3;

/// Doubles with each failure.
pub fn back_off(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

pub fn analysis_pause(failures: Failures, settings: &config::Analysis) -> Duration {
    match failures.crashes
        + failures.faults
        + failures.interruptions.saturating_sub(INTERRUPTIONS_FREE)
    {
        0 => Duration::ZERO,
        count => back_off(count, settings.retry, LONGEST_ANALYSIS_PAUSE),
    }
}

/// A job that found the disk full is tried for ever, so its pauses grow with its age and no count.
pub fn pause_for_room(age: Duration, settings: &config::Analysis) -> Duration {
    (age / 8).max(settings.retry).min(LONGEST_ANALYSIS_PAUSE)
}

/// Whether, after a failed try, the slide is reported as not assessed.
pub fn gives_up(failures: Failures, settings: &config::Analysis) -> bool {
    failures.crashes >= settings.tries.get() || failures.faults >= FAULTS_ALLOWED
}

/// Whether even trying is too dangerous.
pub fn endangers_node(failures: Failures) -> bool {
    failures.interruptions >= INTERRUPTIONS_ALLOWED
}

pub fn endangers_workers(interruptions: u32) -> bool {
    interruptions >= WORKERS_LOST_ALLOWED
}

/// A destination is tried for as long as it is down.
pub fn prolong(
    outage: Option<&Outage>,
    problem: &str,
    now: Time,
    settings: &config::Delivery,
) -> Outage {
    let failures = outage.map_or(0, |outage| outage.failures).saturating_add(1);
    Outage {
        problem: problem.into(),
        since: outage.map_or(now, |outage| outage.since),
        failures,
        not_before: now.plus(back_off(failures, settings.retry, settings.retry_max)),
    }
}

/// What is known of one try to send a job's files.
pub struct Try<'a> {
    /// One for each file.
    pub outcomes: &'a [Outcome],
    /// If so, an outage is the fault of the file at which it began.
    pub destination_is_up: bool,
    pub asks_commitment: bool,
    pub now: Time,
}

/// Brings `parcel` up to date. Returns the index from which its files should be tried again at
/// once, because the one before has failed too often to keep a report waiting.
pub fn after_sending(
    parcel: &mut [Delivery],
    tried: &Try<'_>,
    settings: &config::Delivery,
) -> Option<usize> {
    let stored =
        if tried.asks_commitment { DeliveryState::Uncommitted } else { DeliveryState::Stored };
    let mut pause_ends = None;
    for (index, (file, outcome)) in parcel.iter_mut().zip(tried.outcomes).enumerate() {
        file.not_before = pause_ends.unwrap_or(tried.now);
        match outcome {
            Outcome::Stored => (file.state, file.note) = (stored, None),
            Outcome::StoredWithWarning(status) => {
                (file.state, file.note) = (stored, Some(format!("stored with {status}")));
            }
            Outcome::Faltered(status) => {
                file.failures = file.failures.saturating_add(1);
                file.note = Some(format!("the peer answered with {status}"));
                file.not_before =
                    tried.now.plus(back_off(file.failures, settings.retry, settings.retry_max));
                if file.failures >= FALTERS_ALLOWED {
                    file.state = DeliveryState::Refused;
                }
            }
            Outcome::Failed(SendError::Refused(why)) => {
                (file.state, file.note) = (DeliveryState::Refused, Some(why.clone()));
            }
            Outcome::Failed(error) if tried.destination_is_up && pause_ends.is_none() => {
                file.failures = file.failures.saturating_add(1);
                file.note = Some(error.to_string());
                let pause = back_off(file.failures, settings.retry, settings.retry_max);
                file.not_before = tried.now.plus(pause);
                pause_ends = Some(file.not_before);
                if file.failures >= FAILURES_BEFORE_OVERTAKING {
                    return Some(index + 1);
                }
            }
            Outcome::Failed(_) => {}
        }
    }
    None
}

/// The destination took the file and now says that it does not have it: send it again.
pub fn after_loss(file: &mut Delivery, status: Status, now: Time, settings: &config::Delivery) {
    file.losses = file.losses.saturating_add(1);
    file.note = Some(format!("Storage Commitment failed with {status}"));
    file.not_before = now.plus(back_off(file.losses, settings.retry, settings.retry_max));
    file.state =
        if file.losses < LOSSES_ALLOWED { DeliveryState::Pending } else { DeliveryState::Refused };
}

#[cfg(test)]
mod tests;
