//! Which queued jobs go on offer to a cluster's workers.
//!
//! Only a few at a time: the store then holds few slides, and an urgent job waits behind few others.

use std::collections::{BTreeMap, BTreeSet};

use fimbria_formats::dicom::Sha256;

use fimbria_ledger::DueJob;
use fimbria_lifecycle::JobId;

/// One that it works on, and one that is ready when it has finished.
const OFFERS_PER_WORKER: usize = 2;

/// `due` is in the queue's order, without the jobs on offer. `offered` has the bundle of each of
/// those, and `workers` the bundles of each worker that takes jobs.
pub fn choose(due: &[DueJob], offered: &[Sha256], workers: &[BTreeSet<Sha256>]) -> Vec<JobId> {
    let mut counts = BTreeMap::<Sha256, usize>::new();
    offered.iter().for_each(|bundle| *counts.entry(*bundle).or_default() += 1);
    let (mut workers, mut chosen) = (Vec::from_iter(workers), Vec::new());
    for equals in due.chunk_by(|a, b| a.priority == b.priority) {
        let mut wanting = BTreeSet::new();
        for DueJob { id, bundle_sha256: bundle, .. } in equals {
            if wanting.contains(bundle) {
                continue;
            }
            let count = counts.entry(*bundle).or_default();
            if *count < OFFERS_PER_WORKER * workers.iter().filter(|it| it.contains(bundle)).count()
            {
                *count += 1;
                chosen.push(*id);
            } else {
                wanting.insert(*bundle);
            }
        }
        // A worker that could run a job which has to wait is not there for less urgent ones.
        workers.retain(|bundles| bundles.is_disjoint(&wanting));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a bundle. A capital in `due` is an urgent job.
    fn chosen(due: &str, offered: &str, workers: &[&str]) -> Vec<i64> {
        let bundle = |letter: u8| Sha256::of(&[letter.to_ascii_lowercase()]);
        let job = |(letter, id): (u8, i64)| DueJob {
            id: JobId(id),
            bundle_sha256: bundle(letter),
            priority: letter.is_ascii_uppercase().into(),
            failures: Default::default(),
        };
        let due: Vec<_> = due.bytes().zip(1..).map(job).collect();
        let workers: Vec<_> = workers.iter().map(|it| it.bytes().map(bundle).collect()).collect();
        let offered: Vec<_> = offered.bytes().map(bundle).collect();
        choose(&due, &offered, &workers).iter().map(|id| id.0).collect()
    }

    #[test]
    fn offers_follow_the_workers_and_the_priorities() {
        assert_eq!(chosen("aaaaa", "a", &["a", "a"]), [1, 2, 3]);
        assert_eq!(chosen("bbba", "", &["a"]), [4], "a job with no worker holds up no other");
        assert_eq!(chosen("Bbba", "", &["a"]), [4], "nor does an urgent one");
        assert_eq!(chosen("AAAbb", "", &["ab"]), [1, 2], "the less urgent wait");
        assert_eq!(chosen("AAAbb", "", &["ab", "b"]), [1, 2, 4, 5], "but no worker idles for that");
    }
}
