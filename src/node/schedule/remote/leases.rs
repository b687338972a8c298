//! The open offers and who holds them, as rules with no clock or socket of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fimbria_formats::dicom::Sha256;
use fimbria_pipeline::runner::Step;
use uuid::Uuid;

use crate::cluster::{Presence, Report, Ruling, Update};
use crate::config::Name;
use crate::schedule::view::Trouble;

/// A worker that has vanished is shown for this long, unless one of its name comes back.
const LOST_WORKERS_SHOWN: Duration = Duration::from_secs(3600);

pub struct Leases<Job> {
    pub offers: BTreeMap<Uuid, Offered<Job>>,
    pub workers: BTreeMap<Uuid, Seen>,
    /// Since when the broker has answered without a break.
    pub steady_since: Option<Instant>,
    pub broker_trouble: Option<Trouble>,
    pub store_trouble: Option<Trouble>,
    /// The number in the store's marker, once the ledger knows this start's prefix.
    pub store: Option<Uuid>,
    /// A sentence on what can't be deleted from the store.
    pub leftovers: Option<String>,
}

pub struct Offered<Job> {
    pub job: Job,
    pub bundle: Sha256,
    pub stage: Stage,
    /// After so many lost workers no other may take it, although the offer is not closed yet.
    pub losses_allowed: usize,
    /// Where the job has failed before. The fault may be that machine's.
    failed_on: BTreeSet<Name>,
    /// By attempt. There are two when a worker that was given up for lost comes back.
    holders: BTreeMap<Uuid, Holder>,
    /// Attempts whose workers fell silent while all else was well.
    lost: BTreeMap<Uuid, Name>,
    /// Attempts that were handed back. A report that was overtaken must not revive them.
    ended: BTreeSet<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Uploading,
    Open {
        order: Sha256,
        published: Option<Instant>,
    },
    /// This attempt has had the last word, and is being downloaded.
    Delivered(Uuid),
}

struct Holder {
    worker: Name,
    heard: Instant,
    step: Option<Step>,
    /// Whether it has been at work since the broker was last in doubt. Only then is its silence
    /// held against the job.
    is_proven: bool,
}

pub struct Seen {
    pub presence: Presence,
    pub heard: Instant,
}

#[derive(Debug)]
pub enum Effect {
    None,
    /// The ledger should follow.
    Changed,
    Delivered(Delivered),
}

#[derive(Debug)]
pub struct Delivered {
    pub offer: Uuid,
    pub attempt: Uuid,
    pub worker: Name,
    pub order: Sha256,
    /// The answer's hash, or what has failed the worker.
    pub answer: Result<Sha256, String>,
}

impl<Job> Default for Leases<Job> {
    fn default() -> Self {
        Self {
            offers: BTreeMap::new(),
            workers: BTreeMap::new(),
            steady_since: None,
            broker_trouble: None,
            store_trouble: None,
            store: None,
            leftovers: None,
        }
    }
}

impl<Job> Leases<Job> {
    pub fn hear(&mut self, report: Report, now: Instant) -> (Ruling, Effect) {
        let Report { offer, attempt, worker, store, update } = report;
        let is_shunned = store != self.store
            || self.offers.get(&offer).is_some_and(|it| self.shuns(it, &worker, now));
        let Some(offered) = self.offers.get_mut(&offer) else {
            return (Ruling::Drop, Effect::None);
        };
        let order = match offered.stage {
            Stage::Open { order, .. } if !offered.ended.contains(&attempt) => order,
            // It has not heard the ruling, and asks again.
            Stage::Delivered(first) if first == attempt => return (Ruling::Go, Effect::None),
            _ => return (Ruling::Drop, Effect::None),
        };
        let was_lost = offered.lost.remove(&attempt).is_some();
        let was_held = offered.holders.remove(&attempt).is_some();
        let has_other_holder = !offered.holders.is_empty();
        let has_lost_too_many = offered.lost.len() >= offered.losses_allowed;
        let mut hold = |worker, step: Option<Step>| {
            let is_proven = step.is_some();
            offered.holders.insert(attempt, Holder { worker, heard: now, step, is_proven });
            (Ruling::Go, if was_held && !was_lost { Effect::None } else { Effect::Changed })
        };
        let answer = match update {
            Update::Taking if has_other_holder || is_shunned || has_lost_too_many => {
                return (Ruling::Wait, Effect::None);
            }
            Update::Taking => return hold(worker, None),
            Update::Working(step) => return hold(worker, Some(step)),
            Update::Answered(sha256) => Ok(sha256),
            Update::Returned(problem) if !has_other_holder => Err(problem),
            Update::Returned(_) | Update::Released => {
                offered.ended.insert(attempt);
                return (Ruling::Go, Effect::Changed);
            }
        };
        offered.stage = Stage::Delivered(attempt);
        (Ruling::Go, Effect::Delivered(Delivered { offer, attempt, worker, order, answer }))
    }

    /// Whether the job should wait for a worker on which it has not failed yet.
    fn shuns(&self, offered: &Offered<Job>, worker: &Name, now: Instant) -> bool {
        let is_untried = |it: &Presence| !offered.failed_on.contains(&it.name);
        offered.failed_on.contains(worker)
            && self.ready_workers(now).any(|it| it.can_run(offered.bundle) && is_untried(it))
    }

    pub fn see(&mut self, presence: Presence, now: Instant) {
        let is_replaced = |it: &Seen| it.is_lost(now) && it.presence.name == presence.name;
        self.workers.retain(|_, it| !is_replaced(it) && now - it.heard < LOST_WORKERS_SHOWN);
        if presence.is_leaving {
            self.workers.remove(&presence.id);
        } else {
            self.workers.insert(presence.id, Seen { presence, heard: now });
        }
    }

    /// Those that are there and take jobs, busy or not.
    pub fn ready_workers(&self, now: Instant) -> impl Iterator<Item = &Presence> {
        let there = self.workers.values().filter(move |it| !it.is_lost(now));
        there
            .map(|it| &it.presence)
            .filter(|it| self.store.is_some() && it.trouble_with(self.store).is_none())
    }

    /// Whether a worker has read another number in the store than this node has.
    pub fn is_marker_disputed(&self, now: Instant) -> bool {
        let there = self.workers.values().filter(|it| !it.is_lost(now));
        there.filter_map(|it| it.presence.store.zip(self.store)).any(|(its, ours)| its != ours)
    }

    /// The broker has failed, or this node has stood still: no silence so far is a worker's fault.
    pub fn doubt(&mut self, now: Instant) {
        self.steady_since = None;
        for holder in self.offers.values_mut().flat_map(|it| it.holders.values_mut()) {
            (holder.heard, holder.is_proven) = (now, false);
        }
    }

    /// Frees the jobs of workers that have been silent for a lease. Returns whether there were any.
    pub fn expire(&mut self, lease: Duration, now: Instant) -> bool {
        let mut has_changed = false;
        for offered in self.offers.values_mut() {
            for (attempt, holder) in offered.holders.extract_if(.., |_, it| now - it.heard > lease)
            {
                offered.lost.extend(holder.is_proven.then_some((attempt, holder.worker)));
                has_changed = true;
                // The broker may wait longer than this node does before it hands the offer out again.
                if let Stage::Open { published, .. } = &mut offered.stage {
                    *published = None;
                }
            }
        }
        has_changed
    }
}

impl<Job> Offered<Job> {
    pub fn new(job: Job, bundle: Sha256, failed_on: BTreeSet<Name>) -> Self {
        let (holders, lost, ended) = Default::default();
        Self {
            job,
            bundle,
            stage: Stage::Uploading,
            losses_allowed: usize::MAX,
            failed_on,
            holders,
            lost,
            ended,
        }
    }

    pub fn holder(&self) -> Option<&Name> {
        self.holders.values().map(|holder| &holder.worker).next()
    }

    pub fn step(&self) -> Option<&Step> {
        self.holders.values().find_map(|holder| holder.step.as_ref())
    }

    pub fn lost_workers(&self) -> impl Iterator<Item = &Name> {
        self.lost.values()
    }
}

impl Seen {
    pub fn is_lost(&self, now: Instant) -> bool {
        now - self.heard > self.presence.lease
    }
}

#[cfg(test)]
mod tests;
