//! Watches the broker: sees that it holds each open offer, which also rebuilds a queue that it
//! has lost, and notices workers that have fallen silent.

use std::sync::Arc;
use std::time::Instant;

use super::leases::Stage;
use super::{Part, Remote};
use crate::cluster::{BrokerError, Offer};

#[derive(Default)]
pub struct BrokerMonitor {
    takes_reports: bool,
    watches_workers: bool,
    /// When the broker was last asked, and on which connection.
    asked: Option<(Instant, u64)>,
}

impl BrokerMonitor {
    pub fn turn(&mut self, remote: &Arc<Remote>) {
        let is_due = self.asked.is_none_or(|(time, _)| time.elapsed() >= remote.beat());
        if !is_due && remote.to_publish.all().is_empty() {
            return;
        }
        let start = Instant::now();
        let published = self.subscribe(remote).and_then(|()| publish(remote));
        let connection = remote.link.broker.connections();
        let before = self.asked.replace((start, connection));
        let is_unbroken =
            before.is_some_and(|(time, same)| same == connection && time.elapsed() < remote.lease);

        let is_up = remote.note(Part::Broker, published);
        let mut leases = remote.leases();
        if is_up && is_unbroken {
            leases.steady_since.get_or_insert(start);
            // Whatever a worker had sent by `start` came before the broker's answer.
            if leases.expire(remote.lease, start) {
                remote.signals.note_change();
            }
        } else {
            leases.doubt(Instant::now());
        }
    }

    fn subscribe(&mut self, remote: &Arc<Remote>) -> Result<(), BrokerError> {
        let broker = &remote.link.broker;
        if !self.takes_reports {
            let shared = remote.clone();
            broker.take_reports(remote.node, move |report| shared.rule(report))?;
            self.takes_reports = true;
        }
        if !self.watches_workers {
            let watcher = remote.clone();
            broker.watch_workers(move |worker| watcher.leases().see(worker, Instant::now()))?;
            self.watches_workers = true;
        }
        Ok(())
    }
}

fn publish(remote: &Remote) -> Result<(), BrokerError> {
    let (broker, node, lease) = (&remote.link.broker, remote.node, remote.lease);
    let (queued, now) = (broker.offers_of(node)?, Instant::now());
    let mut lacking = Vec::new();
    let leases = remote.leases();
    for (id, offered) in leases.offers.iter().filter(|(_, it)| it.holder().is_none()) {
        let Stage::Open { order, published } = offered.stage else { continue };
        let bundle = offered.bundle;
        // A broker that has lost half of its files may hold an offer that it never hands out.
        let is_stuck = published.is_some_and(|time| now - time > 2 * lease)
            && leases.ready_workers(now).any(|it| it.offer.is_none() && it.can_run(bundle));
        if published.is_none() || is_stuck || !queued.contains(id) {
            lacking.push((offered.job.record.id, bundle, Offer { node, id: *id, order, lease }));
        }
    }
    drop(leases);
    lacking.sort_by_key(|(job, ..)| *job);
    for (_, bundle, offer) in lacking {
        broker.offer(bundle, &offer)?;
        if let Some(Stage::Open { published, .. }) =
            remote.leases().offers.get_mut(&offer.id).map(|it| &mut it.stage)
        {
            *published = Some(now);
        }
    }
    Ok(())
}
