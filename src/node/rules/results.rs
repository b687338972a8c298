//! When a slide needs another analysis, and whether that one's result is issued.

use fimbria_formats::findings::Verdict;

use crate::ledger::{Cause, Inputs, JobRecord, JobState, Summary};

#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    Job(Cause, Inputs),
    /// The current result has outdated details, and nothing may replace it.
    Operator,
}

/// `jobs` are one task's, oldest first. `present` is what the slide consists of now.
pub fn need(jobs: &[JobRecord], rerun: bool, present: &Inputs) -> Need {
    if jobs.iter().any(|job| job.state.is_unfinished()) {
        return Need::Nothing;
    }
    let Some(current) = jobs.iter().find(|job| job.state == JobState::Current) else {
        return Need::Job(Cause::First, present.clone());
    };
    if rerun {
        return Need::Job(Cause::Rerun, present.clone());
    }
    let mut as_corrected = present.clone();
    as_corrected.retain(|id, _| current.inputs.contains_key(id));
    let is_corrected =
        as_corrected != current.inputs || jobs.iter().any(|job| job.state == JobState::Doubled);
    let is_flagged = current.summary.as_ref().is_some_and(is_flagged);

    // A flag goes to the right patient from the very instances that raised it: with later ones
    // the analysis might not raise it again.
    let candidates = (is_corrected && is_flagged && !as_corrected.is_empty())
        .then_some(&as_corrected)
        .into_iter();
    let since_current = || jobs.iter().filter(|job| job.id >= current.id);
    let is_untried = |inputs: &&Inputs| since_current().all(|job| job.inputs != **inputs);
    match (candidates.chain([present]).find(is_untried), is_corrected) {
        (Some(inputs), true) => Need::Job(Cause::Correction, inputs.clone()),
        (Some(inputs), false) => Need::Job(Cause::LateInstance, inputs.clone()),
        (None, true) => Need::Operator,
        (None, false) => Need::Nothing,
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Issue {
    /// It becomes the current result, and is sent.
    Publish,
    /// The current result stands, for this reason.
    Withhold(&'static str),
}

pub fn issue(cause: Cause, current: Option<&Summary>, new: &Summary) -> Issue {
    let Some(current) = current else { return Issue::Publish };
    // Only an operator withdraws a flag, and only with an analysis that saw the whole slide.
    let may_withdraw = cause == Cause::Rerun && new.verdict != Verdict::NotAssessed;
    let finds_more = !current.full_coverage && new.flagged_objects > current.flagged_objects;
    if is_flagged(current) && !is_flagged(new) && !may_withdraw {
        Issue::Withhold("It would withdraw a flag.")
    } else if cause == Cause::LateInstance && new.verdict == current.verdict && !finds_more {
        Issue::Withhold("The verdict is unchanged.")
    } else {
        Issue::Publish
    }
}

fn is_flagged(summary: &Summary) -> bool {
    summary.verdict == Verdict::Suspicious
}

#[cfg(test)]
mod tests {
    use JobState::{Current, Queued, Superseded, Withheld};
    use Verdict::{NotAssessed, NotSuspicious, Suspicious};
    use fimbria_formats::dicom::Sha256;

    use super::*;
    use crate::ledger::{Failures, InstanceId, JobId, TaskId, Time};

    fn summary(verdict: Verdict) -> Summary {
        Summary {
            verdict,
            score: None,
            best_flagged: None,
            reason: None,
            flagged_objects: usize::from(verdict == Suspicious),
            full_coverage: verdict != NotAssessed,
            files: Vec::new(),
        }
    }

    /// Instances 0, 1, ... at these revisions.
    fn inputs(revisions: &[u32]) -> Inputs {
        (0..).map(InstanceId).zip(revisions.iter().copied()).collect()
    }

    fn history(jobs: &[(JobState, Verdict, &[u32])]) -> Vec<JobRecord> {
        let record = |(&(state, verdict, revisions), id)| JobRecord {
            id: JobId(id),
            task: TaskId(1),
            bundle_sha256: Sha256([0; 32]),
            cause: Cause::First,
            inputs: inputs(revisions),
            uid_seed: uuid::Uuid::nil(),
            state,
            failures: Failures::default(),
            note: None,
            created: Time(jiff::Timestamp::UNIX_EPOCH),
            finished: None,
            summary: Some(summary(verdict)),
        };
        jobs.iter().zip(1..).map(record).collect()
    }

    #[test]
    fn only_news_or_an_operator_makes_a_job() {
        let done = history(&[(Current, NotSuspicious, &[0])]);
        let job = |cause, revisions| Need::Job(cause, inputs(revisions));
        assert_eq!(need(&[], false, &inputs(&[0])), job(Cause::First, &[0]));
        assert_eq!(need(&done, false, &inputs(&[0])), Need::Nothing);
        assert_eq!(need(&done, true, &inputs(&[0])), job(Cause::Rerun, &[0]));
        assert_eq!(need(&done, false, &inputs(&[0, 0])), job(Cause::LateInstance, &[0, 0]));
        assert_eq!(need(&done, false, &inputs(&[1, 0])), job(Cause::Correction, &[1, 0]));
        assert_eq!(
            need(&history(&[(Queued, NotAssessed, &[0])]), true, &inputs(&[0])),
            Need::Nothing
        );
    }

    #[test]
    fn a_late_instance_is_analysed_once_even_if_nothing_is_issued() {
        let jobs = history(&[(Current, Suspicious, &[0]), (Withheld, NotSuspicious, &[0, 0])]);
        assert_eq!(need(&jobs, false, &inputs(&[0, 0])), Need::Nothing);
    }

    #[test]
    fn a_flag_follows_a_correction_from_the_instances_that_raised_it() {
        let present = inputs(&[1, 1]);
        let flagged = history(&[(Current, Suspicious, &[0]), (Withheld, NotSuspicious, &[0, 0])]);
        assert_eq!(need(&flagged, false, &present), Need::Job(Cause::Correction, inputs(&[1])));

        let moved = history(&[(Superseded, Suspicious, &[0]), (Current, Suspicious, &[1])]);
        assert_eq!(need(&moved, false, &present), Need::Job(Cause::LateInstance, present.clone()));
    }

    #[test]
    fn a_correction_that_cannot_be_issued_calls_for_an_operator() {
        let jobs = history(&[(Current, Suspicious, &[0]), (Withheld, NotAssessed, &[1])]);
        assert_eq!(need(&jobs, false, &inputs(&[1])), Need::Operator);
    }

    #[test]
    fn only_a_rerun_that_assesses_the_slide_withdraws_a_flag() {
        use Cause::{Correction, LateInstance, Rerun};
        for (cause, old, new, published) in [
            (LateInstance, NotAssessed, NotSuspicious, true),
            (LateInstance, NotSuspicious, Suspicious, true),
            (LateInstance, NotSuspicious, NotAssessed, true),
            (LateInstance, NotSuspicious, NotSuspicious, false),
            (LateInstance, NotAssessed, NotAssessed, false),
            (LateInstance, Suspicious, Suspicious, false),
            (LateInstance, Suspicious, NotSuspicious, false),
            (LateInstance, Suspicious, NotAssessed, false),
            (Correction, NotSuspicious, NotSuspicious, true),
            (Correction, Suspicious, Suspicious, true),
            (Correction, Suspicious, NotSuspicious, false),
            (Rerun, Suspicious, Suspicious, true),
            (Rerun, Suspicious, NotSuspicious, true),
            (Rerun, Suspicious, NotAssessed, false),
        ] {
            let issued = issue(cause, Some(&summary(old)), &summary(new));
            assert_eq!(issued == Issue::Publish, published, "{cause:?}: {old} to {new}");
        }
    }

    #[test]
    fn a_lesion_in_a_late_part_is_reported_although_the_slide_was_flagged() {
        let partial = Summary { full_coverage: false, ..summary(Suspicious) };
        let whole = Summary { flagged_objects: 2, ..summary(Suspicious) };
        assert_eq!(issue(Cause::LateInstance, Some(&partial), &whole), Issue::Publish);
    }
}
