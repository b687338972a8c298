//! `fimbria serve`: runs the node until it is told to stop.

use std::process::ExitCode;

use clap::Args;

use super::Failure;
use super::daemon::Daemon;
use super::site::ConfigFile;
use crate::console;
use fimbria_node::{NodeError, Prepared};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let config = arguments.file.load()?;
    let mut daemon = Daemon::begin(config.log)?;
    let failure = |error| match error {
        NodeError::Ledger(_) | NodeError::Listen { .. } => Failure::from(error),
        _ => Failure::usage(error),
    };
    let prepared = Prepared::new(config).map_err(failure)?;
    let console = console::Bound::new(prepared.handle()).map_err(failure)?;
    if let Some(advice) = &prepared.advice {
        tracing::info!("{advice}");
    }
    daemon.has_loaded();
    let node = prepared.start()?;
    let console = console.map(console::Bound::start).transpose()?;
    daemon.await_stop();
    drop((console, node));
    Ok(ExitCode::SUCCESS)
}
