use DeliveryState::{Pending, Refused, Stored, Uncommitted};

use super::*;
use crate::ledger::JobId;

const NOW: Time = Time(jiff::Timestamp::UNIX_EPOCH);

/// Two Segmentations and a report.
fn parcel() -> Vec<Delivery> {
    let file = |index| Delivery {
        job: JobId(1),
        destination: "pacs".into(),
        file: format!("{index}.dcm"),
        sop_class_uid: String::new(),
        sop_instance_uid: String::new(),
        is_report: index == 2,
        state: Pending,
        failures: 0,
        losses: 0,
        not_before: NOW,
        note: None,
        changed: NOW,
    };
    (0..3).map(file).collect()
}

fn outage() -> Outcome {
    Outcome::Failed(SendError::Outage("aborted".into()))
}

fn send(parcel: &mut [Delivery], outcomes: &[Outcome], destination_is_up: bool) -> Option<usize> {
    let tried = Try { outcomes, destination_is_up, asks_commitment: false, now: NOW };
    after_sending(parcel, &tried, &config::Delivery::default())
}

fn states(parcel: &[Delivery]) -> Vec<DeliveryState> {
    parcel.iter().map(|file| file.state).collect()
}

#[test]
fn a_destination_that_is_down_is_tried_for_ever_at_growing_pauses() {
    let mut outage = None;
    let mut pauses = Vec::new();
    for _ in 0..1000 {
        let next = prolong(outage.as_ref(), "no connection", NOW, &config::Delivery::default());
        pauses.push(next.not_before.since(NOW).as_secs());
        outage = Some(next);
    }
    assert_eq!(pauses[..7], [1, 2, 4, 8, 16, 32, 60]);
    assert!(pauses[7..].iter().all(|pause| *pause == 60));
}

#[test]
fn a_refusal_is_final_and_a_warning_counts_as_stored() {
    let mut parcel = parcel();
    let refusal = Outcome::Failed(SendError::Refused("class not accepted".into()));
    send(
        &mut parcel,
        &[refusal, Outcome::StoredWithWarning(Status(0xB000)), Outcome::Stored],
        true,
    );
    assert_eq!(states(&parcel), [Refused, Stored, Stored]);
    assert_eq!(parcel[0].note.as_deref(), Some("class not accepted"));
    assert!(parcel[1].note.as_ref().unwrap().contains("B000"));
}

#[test]
fn a_processing_failure_is_tried_for_half_a_minute() {
    let mut parcel = parcel();
    let faltered = [Outcome::Faltered(Status::PROCESSING_FAILURE)];
    for seconds in [1, 2, 4, 8, 16] {
        send(&mut parcel[..1], &faltered, true);
        assert_eq!(
            (parcel[0].state, parcel[0].not_before.since(NOW).as_secs()),
            (Pending, seconds)
        );
    }
    send(&mut parcel[..1], &faltered, true);
    assert_eq!(parcel[0].state, Refused);
}

#[test]
fn an_outage_is_not_held_against_the_files() {
    let mut parcel = parcel();
    for _ in 0..100 {
        assert_eq!(send(&mut parcel, &[outage(), outage(), outage()], false), None);
    }
    assert_eq!(parcel, self::parcel());
}

#[test]
fn the_report_waits_for_a_failing_file_but_not_for_ever() {
    let mut parcel = parcel();
    for seconds in [1, 2, 4, 8] {
        assert_eq!(send(&mut parcel, &[outage(), outage(), outage()], true), None);
        assert!(parcel.iter().all(|file| file.not_before.since(NOW).as_secs() == seconds));
    }
    assert_eq!(send(&mut parcel, &[outage(), outage(), outage()], true), Some(1));
    assert_eq!(states(&parcel), [Pending; 3]);
    assert_eq!(parcel.iter().map(|file| file.failures).collect::<Vec<_>>(), [5, 0, 0]);
}

#[test]
fn a_file_that_is_not_committed_is_sent_three_times() {
    let settings = config::Delivery::default();
    let mut parcel = parcel();
    for after in [Pending, Pending, Refused] {
        let outcomes = &[Outcome::Stored];
        let tried = Try { outcomes, destination_is_up: true, asks_commitment: true, now: NOW };
        after_sending(&mut parcel[..1], &tried, &settings);
        assert_eq!(parcel[0].state, Uncommitted);
        after_loss(&mut parcel[0], Status::NO_SUCH_SOP_INSTANCE, NOW, &settings);
        assert_eq!(parcel[0].state, after);
    }
}

#[test]
fn every_kind_of_failure_ends_in_a_report_and_a_crash_soonest() {
    let settings = config::Analysis::default();
    let failed = |crashes, faults, interruptions| Failures { crashes, faults, interruptions };
    assert!(!gives_up(failed(2, 11, 19), &settings) && !endangers_node(failed(2, 11, 19)));
    assert!(gives_up(failed(3, 0, 0), &settings));
    assert!(gives_up(failed(0, 12, 0), &settings));
    assert!(endangers_node(failed(0, 0, 20)));

    assert_eq!(analysis_pause(failed(0, 0, 3), &settings), Duration::ZERO);
    let waited: Duration =
        (1..12).map(|faults| analysis_pause(failed(0, faults, 0), &settings)).sum();
    assert_eq!(waited.as_secs() / 60, 23);
}
