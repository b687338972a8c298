//! `fimbria tokens`: who may log in to the console.

use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::Failure;
use super::output::{self, local_time, printable};
use super::site::{ConfigFile, operator};
use fimbria_ledger::{Ledger, LedgerError, Scope, TokenRecord};
use fimbria_node::tokens;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a token, and print it. It can't be shown again
    Add {
        /// Whose it is. Reviews and the audit log record this name
        name: String,
        /// It opens only /metrics, for Prometheus
        #[arg(long)]
        metrics: bool,
    },
    /// List the tokens' names
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a token, and every session that was opened with it
    Revoke { name: String },
}

pub fn run(Arguments { file, command }: Arguments) -> Result<ExitCode, Failure> {
    let config = file.load()?;
    let mut ledger = match (Ledger::visit(&config.data_dir), &command) {
        // Tokens are part of setting a node up, before it first starts.
        (Err(LedgerError::Absent(_)), Command::Add { .. }) => Ledger::own(&config.data_dir),
        (visited, _) => visited,
    }?;
    match command {
        Command::Add { name, metrics } => {
            let scope = if metrics { Scope::Metrics } else { Scope::Console };
            print_line!("{}", ledger.write(|tx| tokens::make(tx, &name, scope, &operator()))?);
            eprintln!("This is the token of {}. It can't be shown again.", printable(name.trim()));
            if config.web.is_none() {
                eprintln!("The configuration has no [web] section, so there is no console yet.");
            }
        }
        Command::List { json } => {
            let all = ledger.read(|tx| tx.tokens())?;
            let mut rows = vec![["NAME", "OPENS", "MADE", "REVOKED"].map(String::from)];
            rows.extend(all.iter().map(|TokenRecord { name, scope, created, revoked }| {
                let revoked = revoked.map(local_time).unwrap_or_default();
                [name.clone(), scope.into_str().into(), local_time(*created), revoked]
            }));
            output::to_stdout(|out| match json {
                true => output::json(out, &all),
                false => output::table(out, &rows),
            })?;
        }
        Command::Revoke { name } => {
            ledger.write(|tx| tokens::revoke(tx, &name, &operator()))?;
            print_line!("The token of {} is revoked.", printable(name.trim()));
        }
    }
    Ok(ExitCode::SUCCESS)
}
