//! A slide's life in the node. `rules` decides; the other files read the ledger, ask the rules and
//! act, each on a thread of its own:
//!
//! ```text
//! door → intake → register → planner → plan → analyst → publish → courier → commitment → keeper
//! ```
//!
//! In a cluster, `dispatch` takes the analyst's place.

mod analyst;
mod arrival;
mod callers;
pub mod checkup;
mod claim;
mod commitment;
mod courier;
mod desk;
mod dispatch;
mod door;
mod forwarder;
mod grouping;
mod intake;
mod keeper;
mod outlines;
mod plan;
mod planner;
mod publish;
pub mod recovery;
mod register;
pub mod requests;
pub mod reviews;
mod rules;
mod shared;
mod shelf;
pub mod status;
pub mod stored;
pub mod tokens;
mod transfers;
mod wiring;
pub mod worklist;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use analyst::Analyst;
use callers::Callers;
use courier::Courier;
pub use desk::Desk;
pub use dispatch::{ClusterView, WorkerState, WorkerView};
use dispatch::{Dispatch, Hindrances, Homes};
use door::Door;
use fimbria_formats::bundle::BundleError;
use fimbria_formats::dicom::Sha256;
use fimbria_net::{TlsError, dimse, stow};
use fimbria_pipeline::runner::{RunError, Runner, Step};
use forwarder::Forwarder;
use planner::Planner;
use shared::{Next, Shared};
use shelf::Shelf;
use status::SlideView;
pub use wiring::console_tls;

use crate::cluster::{Link, SetupError};
use crate::config::Config;
use crate::ledger::{Event, EventKind, Ledger, LedgerError, Outage, SlideId, Tx};

const CONFIGURATION_SHA256: &str = "configuration_sha256";
const NOT_CONFIGURED: &str = "results wait for it, but it is not in the configuration. Put it \
     back, or use `fimbria slides resend --to` or `dismiss`";
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(30);
/// A send that is still stuck after this is left to be repeated at the next start.
const STOPPING_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error("bundle {bundle}: {cause}")]
    Engine { bundle: String, cause: RunError },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Cluster(#[from] SetupError),
    #[error("token_file {}: {cause}", path.display())]
    Token { path: PathBuf, cause: io::Error },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// A node that owns its data folder and has loaded its networks, but does not listen yet.
pub struct Prepared {
    shared: Arc<Shared>,
    door: Arc<Door>,
    analyst: Analyst,
    couriers: Vec<Courier>,
    forwarder: Option<Forwarder>,
    acceptor: dimse::AcceptorSettings,
    stow: Option<stow::ServerSettings>,
    /// One line, where a faster engine or device could be had.
    pub advice: Option<String>,
}

impl Prepared {
    pub fn new(config: Config) -> Result<Self, NodeError> {
        let (acceptor, stow) = (wiring::acceptor(&config)?, wiring::stow_server(&config)?);
        let (collector, callers) = (wiring::collector(&config)?, Callers::new(&config)?);
        let couriers = (config.destinations.iter())
            .map(|it| {
                Ok(Courier { destination: it.clone(), peer: wiring::Peer::new(&config, it)? })
            })
            .collect::<Result<_, NodeError>>()?;

        let link = config.cluster.as_ref().map(|it| Link::new(it, config.folder())).transpose()?;

        let mut ledger = Ledger::own(&config.data_dir)?;
        let (forwarder, dispatch, shelf) = ledger.write(|tx| {
            let forwarder = collector.map(|collector| Forwarder::new(collector, tx)).transpose()?;
            adopt(&config, tx)?;
            let cluster = config.cluster.as_ref().zip(link);
            let dispatch = cluster.map(|(it, link)| Dispatch::new(it, link, tx)).transpose()?;
            Ok::<_, NodeError>((forwarder, dispatch, Shelf::stock(&config, tx)?))
        })?;

        // A device that does not work stops the node now, and not each slide later.
        let mut runner = Runner::new(config.analysis.stall);
        let mut advice = None;
        for sha256 in shelf.in_service().into_iter().filter(|_| dispatch.is_none()) {
            let bundle = shelf.manifest(sha256)?.name.clone();
            let loaded = (runner.load(&shelf.location(sha256), config.engine))
                .map_err(|cause| NodeError::Engine { bundle: bundle.clone(), cause })?;
            let (engine, device) = (loaded.engine.engine, loaded.engine.device);
            tracing::info!(bundle, sha256 = %sha256, engine, device, "bundle loaded");
            advice = advice.or(loaded.advice);
        }

        let shared = Arc::new(Shared::new(config, ledger, shelf, dispatch));
        let door = Arc::new(Door::new(shared.clone(), callers));
        Ok(Self {
            shared,
            door,
            analyst: Analyst::new(runner),
            couriers,
            forwarder,
            acceptor,
            stow,
            advice,
        })
    }

    pub fn desk(&self) -> Desk {
        Desk::new(self.shared.clone())
    }

    pub fn start(self) -> Result<Node, NodeError> {
        let Self { shared, door, mut analyst, couriers, forwarder, acceptor, stow, .. } = self;
        door.tend();
        let detail = concat!("Fimbria ", env!("CARGO_PKG_VERSION"), ".");
        shared.write(|tx| tx.audit(Event::new(EventKind::Started, detail)))?;
        let address = acceptor.listen;
        let mut node = Node {
            shared,
            address,
            acceptor: None,
            stow: None,
            threads: Vec::new(),
            forwarder: None,
        };

        let cannot_listen = |address| move |cause| NodeError::Listen { address, cause };
        if let Some(settings) = stow {
            let failed = cannot_listen(settings.listen);
            let server =
                node.stow.insert(stow::Server::start(settings, door.clone()).map_err(failed)?);
            tracing::info!(address = %server.address(), "taking STOW-RS");
        }
        let acceptor =
            dimse::Acceptor::start(acceptor, door.clone()).map_err(cannot_listen(address))?;
        node.address = node.acceptor.insert(acceptor).address();

        let mut planner = Planner::default();
        node.hire("planner", move |shared| planner.turn(shared))?;
        match node.shared.dispatch.clone() {
            Some(dispatch) => dispatch.hire(&mut node)?,
            None => node.hire("analyst", move |shared| analyst.turn(shared))?,
        }
        node.hire("keeper", keeper::turn)?;
        if node.shared.config.web.is_some() {
            node.hire("worklist", worklist::turn)?;
        }
        node.hire("door", move |_| {
            door.tend();
            Ok(Next::After(LOOK_UP_INTERVAL))
        })?;
        for courier in couriers {
            node.hire("courier", move |shared| courier.turn(shared))?;
        }
        if let Some(forwarder) = forwarder {
            let forwarder = node.forwarder.insert(Arc::new(forwarder.into())).clone();
            node.hire("forwarder", move |shared| forwarder.lock().turn(shared))?;
        }
        let ae_title = node.shared.config.dicom.ae_title.as_str();
        tracing::info!(address = %node.address, ae_title, "listening");
        Ok(node)
    }
}

/// Brings the ledger in line with a configuration that may have changed since the last start.
fn adopt(config: &Config, tx: &Tx<'_>) -> Result<(), LedgerError> {
    if tx.memo::<Sha256>(CONFIGURATION_SHA256)? != Some(config.sha256()) {
        let detail = format!("The configuration file has the SHA-256 {}.", config.sha256());
        tx.audit(Event::new(EventKind::ConfigurationChanged, detail))?;
        tx.set_memo(CONFIGURATION_SHA256, &config.sha256())?;
    }
    for (name, files) in tx.backlog()? {
        match config.destination(&name) {
            Some(destination) if destination.asks_commitment() => {}
            Some(_) => tx.waive_commitment(&name)?,
            None => {
                tracing::warn!(destination = name, files, "{NOT_CONFIGURED}");
                let (since, not_before) = (tx.now, tx.now);
                tx.save_outage(
                    &name,
                    &Outage { problem: NOT_CONFIGURED.into(), since, failures: 0, not_before },
                )?;
            }
        }
    }
    worklist::adopt(tx)?;
    Hindrances::default().save(tx)?;
    if config.cluster.is_none() {
        Homes::begin(tx, None)?;
    }
    // Whatever was wrong may be what the restart has put right.
    tx.end_pauses_after(tx.now)
}

/// A running node. Dropping it stops it.
pub struct Node {
    shared: Arc<Shared>,
    address: SocketAddr,
    acceptor: Option<dimse::Acceptor>,
    stow: Option<stow::Server>,
    threads: Vec<JoinHandle<()>>,
    forwarder: Option<Arc<parking_lot::Mutex<Forwarder>>>,
}

impl Node {
    /// Where it takes DIMSE, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Newest first.
    pub fn slides(&self) -> Result<Vec<SlideView>, LedgerError> {
        self.shared.read(SlideView::all)
    }

    /// Of the analysis that is running.
    pub fn progress(&self) -> Option<(SlideId, Step)> {
        self.shared.progress.lock().clone()
    }

    fn hire(
        &mut self,
        name: &'static str,
        mut turn: impl FnMut(&Shared) -> Result<Next, LedgerError> + Send + 'static,
    ) -> Result<(), NodeError> {
        let shared = self.shared.clone();
        let builder = thread::Builder::new().name(name.into());
        let thread = builder.spawn(move || shared.work(name, || turn(&shared)));
        self.threads.push(thread.map_err(NodeError::Thread)?);
        Ok(())
    }

    /// For a node that is stopping, which must not wait long for a peer.
    fn last_task(&mut self, task: impl FnOnce(&Shared) + Send + 'static) {
        let shared = self.shared.clone();
        self.threads = Vec::from_iter(thread::Builder::new().spawn(move || task(&shared)));
        self.await_threads();
    }

    fn await_threads(&self) {
        let asked = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished) && asked.elapsed() < STOPPING_LIMIT
        {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.stop();
        (self.acceptor, self.stow) = (None, None);
        self.await_threads();
        if let Some(dispatch) = self.shared.dispatch.clone() {
            self.last_task(move |shared| {
                dispatch.wind_up(shared).unwrap_or_else(|error| tracing::error!("{error}"))
            });
        }
        if let Err(error) =
            self.shared.write(|tx| tx.audit(Event::new(EventKind::Stopped, "In good order.")))
        {
            tracing::error!("{error}");
        }
        if let Some(forwarder) = self.forwarder.take() {
            self.last_task(move |shared| drop(forwarder.lock().turn(shared)));
        }
        tracing::info!("stopped");
    }
}
