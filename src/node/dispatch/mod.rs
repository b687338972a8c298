//! The analyst's part in a cluster. The broker chooses the worker; the node keeps a few jobs on
//! offer and enters what comes back in the ledger. Offers live in memory alone: a node that starts
//! clears its part of the store and makes new ones.
//!
//! ```text
//! dispatcher → packer → tender → (broker, worker) → collector → sweeper
//! ```

mod board;
mod dispatcher;
mod homes;
mod porters;
mod sweeper;
mod tender;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use board::{Board, Delivered, Effect};
use crossbeam_channel::{Receiver, Sender, unbounded};
use fimbria_pipeline::runner::Step;
pub use homes::Homes;
use parking_lot::{Mutex, MutexGuard};
use uuid::Uuid;
pub use view::{ClusterView, Hindrances, WorkerState, WorkerView};

use super::claim::Claim;
use super::shared::{Next, POLL, Shared};
use super::{Node, NodeError};
use crate::cluster::{self, Link, Place, Report, Ruling};
use crate::config::{self, Name};
use crate::ledger::{JobId, Result, SlideId, Time, Tx};

const PACKERS: usize = 4;
const COLLECTORS: usize = 2;

pub struct Dispatch {
    link: Link,
    /// New at each start. It names the node's subjects and its part of the store.
    node: Uuid,
    lease: Duration,
    /// Never held while the ledger, the broker or the store is waited for.
    board: Mutex<Board<Arc<Claim>>>,
    /// Of the unfinished jobs that have had a setback.
    histories: Mutex<BTreeMap<JobId, History>>,
    for_dispatcher: Tray<()>,
    for_packers: Tray<Uuid>,
    for_tender: Tray<()>,
    for_collectors: Tray<Delivered>,
    /// Offers that have closed.
    for_sweeper: Tray<Uuid>,
}

#[derive(Default)]
struct History {
    failed_on: BTreeSet<Name>,
    /// Times that the store or a worker's scratch folder has failed it.
    delays: u32,
}

impl Dispatch {
    pub fn new(settings: &config::Cluster, link: Link, tx: &Tx<'_>) -> Result<Arc<Self>> {
        let node = Uuid::new_v4();
        Homes::begin(tx, Some(&link.store))?;
        Ok(Arc::new(Self {
            link,
            node,
            lease: settings.lease,
            board: Mutex::default(),
            histories: Mutex::default(),
            for_dispatcher: Tray::default(),
            for_packers: Tray::default(),
            for_tender: Tray::default(),
            for_collectors: Tray::default(),
            for_sweeper: Tray::default(),
        }))
    }

    pub fn hire(self: &Arc<Self>, node: &mut Node) -> Result<(), NodeError> {
        let (mut tender, mut sweeper) = (tender::Tender::default(), sweeper::Sweeper::default());
        self.employ(node, "dispatcher", |it, shared| dispatcher::turn(it, shared))?;
        self.employ(node, "sweeper", move |it, shared| sweeper.turn(it, shared))?;
        self.employ(node, "tender", move |it, _| {
            tender.turn(it);
            Ok(())
        })?;
        for _ in 0..PACKERS {
            self.employ(node, "packer", |it, shared| porters::pack_next(it, shared))?;
        }
        for _ in 0..COLLECTORS {
            self.employ(node, "collector", |it, shared| porters::collect_next(it, shared))?;
        }
        Ok(())
    }

    /// Each turn does its own waiting.
    fn employ(
        self: &Arc<Self>,
        node: &mut Node,
        name: &'static str,
        mut turn: impl FnMut(&Arc<Self>, &Shared) -> Result<()> + Send + 'static,
    ) -> Result<(), NodeError> {
        let dispatch = self.clone();
        node.hire(name, move |shared| turn(&dispatch, shared).map(|()| Next::Now))
    }

    /// Closes every offer, and takes the slides out of the store. For a node that has stopped.
    pub fn wind_up(&self, shared: &Shared) -> Result<()> {
        let offers = std::mem::take(&mut self.board().offers);
        shared.write(|tx| dispatcher::follow(self, tx).and(Hindrances::default().save(tx)))?;
        if offers.values().any(|offered| offered.holder().is_some()) {
            // Their workers hear at their next beat that they can stop.
            std::thread::sleep(self.beat() * 3 / 2);
        }
        match self.link.store.remove(&self.home()) {
            Ok(()) => shared.write(|tx| Homes::note_empty(tx, self.node))?,
            Err(error) => tracing::warn!("{error}. The next start clears the store"),
        }
        Ok(())
    }

    /// Of each job that a worker holds.
    pub fn progress(&self) -> Vec<(SlideId, Step)> {
        let board = self.board();
        board.offers.values().filter_map(|it| Some((it.job.slide, it.step()?.clone()))).collect()
    }

    fn board(&self) -> MutexGuard<'_, Board<Arc<Claim>>> {
        self.board.lock()
    }

    fn home(&self) -> Place {
        self.link.store.home(self.node)
    }

    fn beat(&self) -> Duration {
        cluster::beat(self.lease)
    }

    fn rule(&self, report: Report) -> Ruling {
        let (ruling, effect) = self.board().hear(report, Instant::now());
        match effect {
            Effect::None => {}
            Effect::Changed => self.for_dispatcher.put(()),
            Effect::Delivered(delivered) => self.for_collectors.put(delivered),
        }
        ruling
    }

    /// Whoever still works on it is told to drop it.
    fn close(&self, offer: Uuid) {
        self.board().offers.remove(&offer);
        self.for_sweeper.put(offer);
        self.for_dispatcher.put(());
    }

    /// Logs the start and the end of an outage. Returns whether all is well.
    fn note<E: ToString>(&self, part: Part, tried: Result<(), E>) -> bool {
        let mut board = self.board();
        let (name, trouble) = match part {
            Part::Broker => ("broker", &mut board.broker_trouble),
            Part::Store => ("store", &mut board.store_trouble),
        };
        let problem = tried.err().map(|error| error.to_string());
        match (&trouble, &problem) {
            (None, Some(problem)) => tracing::warn!(reason = problem, "the {name} is down"),
            (Some(_), None) => tracing::info!("the {name} is back"),
            _ => {}
        }
        let since = trouble.as_ref().map_or_else(Time::now, |it| it.since);
        *trouble = problem.map(|problem| view::Trouble { problem, since });
        trouble.is_none()
    }
}

enum Part {
    Broker,
    Store,
}

/// Work for a thread, or with `()` just a reason to look.
struct Tray<T>(Sender<T>, Receiver<T>);

impl<T> Default for Tray<T> {
    fn default() -> Self {
        let (sender, receiver) = unbounded();
        Self(sender, receiver)
    }
}

impl<T> Tray<T> {
    fn put(&self, item: T) {
        let _ = self.0.send(item);
    }

    /// Waits only briefly, so that its thread notices when the node stops.
    fn next(&self) -> Option<T> {
        self.1.recv_timeout(POLL).ok()
    }

    fn all(&self) -> Vec<T> {
        self.next().into_iter().chain(self.1.try_iter()).collect()
    }
}
