//! `fimbria check`: whether a node could serve with this configuration.

use std::process::ExitCode;

use clap::Args;

use super::Failure;
use super::output::{self, printable};
use super::serve::ConfigFile;
use crate::node::checkup;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let config = arguments.file.load()?;
    let mut checks = Vec::new();
    checkup::run(&config, |check| {
        if !arguments.json {
            let mark = if check.ok { "ok" } else { "PROBLEM" };
            println!(
                "{mark:8} {}: {}",
                printable(&check.subject),
                printable(&check.detail.replace('\n', " "))
            );
        }
        checks.push(check);
    });
    if arguments.json {
        output::to_stdout(|out| output::json(out, &checks))?;
    }
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
