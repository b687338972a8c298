//! `fimbria evaluate`: a site's validation.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::Failure;
use crate::evaluate::{Evaluation, JSON_FILE, PAGE_FILE, Vocabulary};

#[derive(Args)]
pub struct Arguments {
    /// Has the columns `slide` and `label`, and any others to group by
    #[arg(long, value_name = "CSV")]
    labels: PathBuf,
    /// What `analyze` wrote, with one bundle
    #[arg(long, value_name = "DIR")]
    results: PathBuf,
    /// Gets evaluation.json and evaluation.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Further labels that count as positive, separated by commas
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    positive: Vec<String>,
    /// Further labels that count as negative
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    negative: Vec<String>,
    /// Of the bootstrap
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { labels, results, out, positive, negative, seed } = arguments;
    let vocabulary = Vocabulary { positive, negative };
    let evaluation = Evaluation::of(&labels, &results, vocabulary, seed).map_err(Failure::usage)?;
    evaluation.write(&out)?;
    print_line!("{}", evaluation.summary().join("\n"));
    print_line!("See {} and {}.", out.join(PAGE_FILE).display(), out.join(JSON_FILE).display());
    Ok(ExitCode::SUCCESS)
}
