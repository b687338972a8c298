//! `fimbria serve`: runs the node until it is told to stop.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use rustix::fs::Mode;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Failure;
use crate::config::{Log, LogFormat, LogLevel};
use crate::node::{Config, NodeError, Prepared};
use crate::web;

const DEFAULT_CONFIG: &str = "fimbria.toml";
/// Where the Debian package puts it. Only the service's user can see into that folder.
const SERVICE_CONFIG: &str = "/etc/fimbria/fimbria.toml";

/// Every command that works on a node names it by its configuration.
#[derive(Args)]
pub struct ConfigFile {
    /// The node's configuration [default: fimbria.toml, else /etc/fimbria/fimbria.toml]
    #[arg(long, value_name = "FILE", env = "FIMBRIA_CONFIG", global = true)]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config, Failure> {
        let is_service = Path::new(SERVICE_CONFIG).parent().is_some_and(Path::is_dir)
            && !Path::new(DEFAULT_CONFIG).exists();
        let path = match &self.config {
            Some(named) => named,
            None if !is_service => Path::new(DEFAULT_CONFIG),
            None if is_service_user() => Path::new(SERVICE_CONFIG),
            None => {
                return Err(Failure::usage(format!(
                    "there is no {DEFAULT_CONFIG} here. For {SERVICE_CONFIG}, run this as the \
                     node's user: sudo -u fimbria fimbria ..."
                )));
            }
        };
        Config::load(path).map_err(Failure::usage)
    }

    /// For a command that can do without a node.
    pub fn load_if_any(&self) -> Result<Option<Config>, Failure> {
        let is_there = Path::new(DEFAULT_CONFIG).exists() || is_service_user();
        (self.config.is_some() || is_there).then(|| self.load()).transpose()
    }
}

/// Root is not: it would make files that the service can't open, and pass checks that it fails.
fn is_service_user() -> bool {
    !rustix::process::geteuid().is_root() && Path::new(SERVICE_CONFIG).exists()
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let config = arguments.file.load()?;
    let mut service = Service::begin(config.log)?;
    let failure = |error| match error {
        NodeError::Ledger(_) | NodeError::Listen { .. } => Failure::from(error),
        _ => Failure::usage(error),
    };
    let prepared = Prepared::new(config).map_err(failure)?;
    let console = web::Bound::new(prepared.desk()).map_err(failure)?;
    if let Some(advice) = &prepared.advice {
        tracing::info!("{advice}");
    }
    service.has_loaded();
    let node = prepared.start()?;
    let console = console.map(web::Bound::start).transpose()?;
    service.await_stop();
    drop((console, node));
    Ok(ExitCode::SUCCESS)
}

/// The log and the signals of a node or a worker.
pub struct Service {
    is_loading: Arc<AtomicBool>,
    signals: Signals,
}

impl Service {
    pub fn begin(log: Log) -> io::Result<Self> {
        // Every file that this process and its child make is for the service's user alone.
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        start_log(log);
        // Loading may take minutes, and until it ends there is nothing to wind down.
        let is_loading = Arc::new(AtomicBool::new(true));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_shutdown(signal, 0, is_loading.clone())?;
        }
        Ok(Self { is_loading, signals: Signals::new([SIGTERM, SIGINT, SIGHUP])? })
    }

    pub fn has_loaded(&self) {
        self.is_loading.store(false, Ordering::SeqCst);
    }

    pub fn await_stop(&mut self) {
        while self.signals.forever().next() == Some(SIGHUP) {
            tracing::warn!("SIGHUP is ignored: restart to apply a new configuration");
        }
    }

    /// Once closed, it ends `await_stop`.
    pub fn handle(&self) -> Handle {
        self.signals.handle()
    }
}

fn start_log(Log { format, level }: Log) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // A library's messages might quote a data set, and with it a patient.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(own).init();
}
