//! Arguments, progress, exit codes and wiring. Each command has a file with `Arguments` and `run`.

mod exit;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Failure;

/// A DICOM node that runs segmentation networks on whole-slide images
#[derive(Parser)]
#[command(name = "fimbria", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {}

pub fn main() -> ExitCode {
    let ended: Result<ExitCode, Failure> = match Cli::parse().command {
        None => Err(Failure::usage("no command")),
        Some(command) => match command {},
    };
    ended.unwrap_or_else(Failure::report)
}
