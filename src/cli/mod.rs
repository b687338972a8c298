//! Arguments, progress, exit codes and wiring. Each command has a file with `Arguments` and `run`.

mod analyze;
mod exit;
mod inspect;
mod runtime;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Failure;

/// A DICOM node that runs segmentation networks on whole-slide images
#[derive(Parser)]
#[command(name = "fimbria", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Analyse slides in files or folders, with no node
    Analyze(analyze::Arguments),
    /// Say what each slide is, and which level would be analysed or why none
    Inspect(inspect::Arguments),
    /// Install ONNX Runtime, or say which one is used
    Runtime(runtime::Arguments),
}

pub fn main() -> ExitCode {
    let ended: Result<ExitCode, Failure> = match Cli::parse().command {
        Command::Analyze(arguments) => analyze::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Runtime(arguments) => runtime::run(arguments),
    };
    ended.unwrap_or_else(Failure::report)
}
