//! The log and the signals of a node or a worker.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::Mode;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use fimbria_node::config::{Log, LogFormat, LogLevel};

pub struct Daemon {
    is_loading: Arc<AtomicBool>,
    signals: Signals,
}

impl Daemon {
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
