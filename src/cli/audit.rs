//! `fimbria audit`: reads and verifies the node's audit log.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::Failure;
use super::output::{self, local_time, printable};
use super::serve::ConfigFile;
use crate::ledger::{Entry, Head, Ledger};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the entries, oldest first
    Log {
        /// Only those after this number
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: u32,
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Print the end of the hash chain. Keep it on another machine
    Head,
    /// Find an entry that was changed, removed or moved
    Verify {
        /// What `head` printed earlier. Only with it does a cut tail or a rewritten log show
        #[arg(long, value_name = "SEQUENCE:HASH")]
        head: Option<Head>,
    },
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let mut ledger = Ledger::visit(&arguments.file.load()?.data_dir)?;
    match arguments.command {
        Command::Log { after, json } => {
            output::to_stdout(|out| log(out, &mut ledger, after.into(), json))?
        }
        Command::Head => println!("{}", ledger.read(|tx| tx.audit_head())?),
        Command::Verify { head } => {
            let last = ledger.read(|tx| tx.verify_audit(head))??;
            println!("The {} entries form an unbroken chain, up to {last}", last.sequence);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn log(out: &mut impl Write, ledger: &mut Ledger, mut after: i64, json: bool) -> io::Result<()> {
    loop {
        let entries = ledger.read(|tx| tx.entries_after(after, 1000)).map_err(io::Error::other)?;
        let Some(last) = entries.last() else { return Ok(()) };
        after = last.sequence;
        for entry in &entries {
            writeln!(out, "{}", if json { serde_json::to_string(entry)? } else { line(entry) })?;
        }
    }
}

pub fn line(Entry { sequence, time, event }: &Entry) -> String {
    let mut text = format!("{sequence:>6}  {}  {}", local_time(*time), event.kind.word());
    let parts = [
        event.slide.map(|slide| format!(", slide {slide}")),
        event.peer.as_ref().map(|peer| format!(", {}", peer.name)),
        event.user.as_ref().map(|user| format!(", by {user}")),
        Some(format!(": {}", event.detail)),
    ];
    text.extend(parts.into_iter().flatten());
    printable(&text)
}
