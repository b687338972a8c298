//! `fimbria model`: makes, explains, checks, calibrates and times a bundle.

mod bench;
mod calibrate;
mod import;
mod show;
mod verify;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::TempDir;

use super::Failure;
use super::output::printable;
use crate::bundle::Location;
use crate::demo;
use crate::job::Progress;
use crate::slide::{self, Slide};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Make a bundle of your own ONNX files
    Import(import::Arguments),
    /// Explain a bundle
    Show(Named),
    /// Check a bundle's files, and its known answer on this machine
    Verify(verify::Arguments),
    /// Write a bundle's known answer and, given its training slides, its limits
    Calibrate(calibrate::Arguments),
    /// Measure a bundle's mm² a second and slides an hour on this machine
    Bench(bench::Arguments),
}

#[derive(Args)]
struct Named {
    /// A bundle's folder, or `demo` for the built-in demonstration
    #[arg(value_name = "BUNDLE")]
    bundle: PathBuf,
}

impl Named {
    fn location(&self) -> Location {
        Location::named(&self.bundle, Path::new(""))
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    match arguments.action {
        Action::Import(arguments) => import::run(arguments),
        Action::Show(named) => show::run(&named.location()),
        Action::Verify(arguments) => verify::run(arguments),
        Action::Calibrate(arguments) => calibrate::run(arguments),
        Action::Bench(arguments) => bench::run(arguments),
    }
}

/// The built-in slide, which lasts as long as its folder.
fn sample() -> Result<(Slide, TempDir), Failure> {
    let folder = tempfile::tempdir()?;
    let slide = slide::scan(&demo::unpack_sample(folder.path())?).slides.pop();
    Ok((slide.ok_or("cannot read the sample slide")?, folder))
}

/// Figures from some of the slides would pass for figures from all, so a bad file is an error.
fn slides_in(paths: &[PathBuf]) -> Result<Vec<Slide>, Failure> {
    let refusal = |path: &Path, cause: &dyn std::fmt::Display| {
        Failure::usage(printable(&format!("{}: {cause}", path.display())))
    };
    for path in paths {
        fs::metadata(path).map_err(|cause| refusal(path, &cause))?;
    }
    let scan = slide::scan(paths);
    if let Some((path, cause)) = scan.unreadable.first() {
        return Err(refusal(path, cause));
    }
    if scan.slides.is_empty() && !paths.is_empty() {
        return Err(Failure::usage("found no DICOM whole-slide image in the paths given"));
    }
    Ok(scan.slides)
}

fn with_progress<T>(work: impl FnOnce(&(dyn Fn(Progress<'_>) + Sync)) -> T) -> Result<T, Failure> {
    let style = ProgressStyle::with_template("{msg:20!} {wide_bar} {pos}/{len} {eta:>4}")?;
    let bar = ProgressBar::new(1).with_style(style);
    let done = work(&|Progress { step, done, total }| {
        bar.set_message(step.to_owned());
        bar.set_length(total);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    Ok(done)
}

fn say(line: &str) {
    println!("{}", printable(line));
}

fn warn(line: &str) {
    eprintln!("warning: {}", printable(line));
}
