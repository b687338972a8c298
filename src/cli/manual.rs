//! `fimbria completions` and `fimbria manual`, both written from the definition of the arguments.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Failure, output};

#[derive(Args)]
pub struct CompletionsArguments {
    shell: Shell,
}

pub fn completions(arguments: CompletionsArguments) -> Result<ExitCode, Failure> {
    // The generator offers hidden commands too, and panics if its reader goes away.
    let (all, mut script) = (Cli::command(), Vec::new());
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut command = Command::new("fimbria").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(arguments.shell, &mut command, "fimbria", &mut script);
    output::to_stdout(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Args)]
pub struct ManualArguments {
    /// Gets a page for each command
    folder: PathBuf,
}

pub fn manual(ManualArguments { folder }: ManualArguments) -> Result<ExitCode, Failure> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .map_err(|cause| format!("{}: {cause}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
