//! `fimbria runtime`: installs ONNX Runtime, and says which one is used.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::Failure;
use crate::engine::{EngineError, runtime};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Get ONNX Runtime with pip, into this user's data folder
    Install {
        /// Get the CUDA build, with NVIDIA's libraries
        #[arg(long)]
        gpu: bool,
        /// The Python whose pip is used
        #[arg(long, value_name = "PROGRAM", default_value = "python3")]
        python: PathBuf,
    },
    /// Say which library is used
    Show,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    if let Action::Install { gpu, python } = arguments.action {
        let installed = runtime::install(&python, gpu)?;
        if runtime::find().is_some_and(|used| used != installed) {
            let variable = runtime::LIBRARY_VARIABLE;
            println!("Installed {}, but {variable} takes precedence.", installed.display());
        }
    }
    let library = runtime::find().ok_or(EngineError::NotInstalled)?;
    println!("Using ONNX Runtime {} at {}", runtime::version_of(&library)?, library.display());
    Ok(ExitCode::SUCCESS)
}
