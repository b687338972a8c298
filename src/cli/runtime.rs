//! `fimbria runtime`: installs ONNX Runtime, and says which one is used.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use rustix::fs::Mode;

use super::Failure;
use crate::engine::install::{self, Source};
use crate::engine::runtime::Owner;
use crate::engine::{EngineError, runtime};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Get ONNX Runtime with pip, or from files
    Install(Install),
    /// Say which library is used
    Show,
}

#[derive(Args)]
struct Install {
    /// Get the CUDA build, with NVIDIA's libraries
    #[arg(long)]
    gpu: bool,
    /// Install it for every user and for the service, not for this user alone
    #[arg(long)]
    system: bool,
    /// Unpack these wheels, or those in these folders, with no Python and no network
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["gpu", "python"])]
    from: Option<Vec<PathBuf>>,
    /// The Python whose pip is used
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    if let Action::Install(options) = arguments.action {
        install(options)?;
    }
    let library = runtime::find().ok_or(EngineError::NotInstalled)?;
    print_line!("Using ONNX Runtime {} at {}", runtime::version_of(&library)?, library.display());
    Ok(ExitCode::SUCCESS)
}

fn install(Install { gpu, system, from, python }: Install) -> Result<(), Failure> {
    let owner = if system { Owner::System } else { Owner::User };
    if system {
        // Whatever root's own mask is, the service must be able to read it.
        rustix::process::umask(Mode::WGRP | Mode::WOTH);
    }
    let installed =
        install::install(&from.map_or(Source::Pip { python, gpu }, Source::Files), owner)
            .map_err(|error| format!("{error}. What was installed before is unchanged"))?;
    if runtime::find().is_some_and(|used| used != installed) {
        let (installed, variable) = (installed.display(), runtime::LIBRARY_VARIABLE);
        print_line!("Installed {installed}, but {variable} and a user's own take precedence.");
    }
    if !system && rustix::process::geteuid().is_root() {
        print_line!("This one is root's own. A service needs one that is installed with --system.");
    }
    Ok(())
}
