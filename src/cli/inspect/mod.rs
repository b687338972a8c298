//! `fimbria inspect`: what each slide is, and which level would be analysed or why none.

mod picture;
mod report;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::output::{self, printable};
use super::{Failure, input};
use crate::geometry::SpacingUm;
use crate::slide::{Colour, LevelReader};
use report::{Report, View};

/// That of the demonstration bundle, and of the paper's networks.
const DEFAULT_SPACING_UM: f64 = 1.0;

#[derive(Args)]
pub struct Arguments {
    /// DICOM files, or folders to search to any depth
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Choose levels for the stages of this bundle: a folder, `demo` or `demo-panels`
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Choose a level for a stage of this spacing [default: 1]
    #[arg(long, value_name = "UM", conflicts_with = "model", value_parser = spacing)]
    spacing_um: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write the pixels that the first stage would see, for one slide
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
    /// With --png, write this level's own pixels instead. 0 is the finest
    #[arg(long, value_name = "N", requires = "png")]
    level: Option<usize>,
}

fn spacing(text: &str) -> Result<f64, &'static str> {
    let spacing_um = text.parse().ok().filter(|spacing_um| (0.01..=1000.0).contains(spacing_um));
    spacing_um.ok_or("expected a number from 0.01 to 1000")
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    input::require_paths(&arguments.paths)?;
    let (views, stains) = needs(&arguments)?;
    let scan = input::scan(&arguments.paths)?;
    let report = Report::new(&scan, &views, &stains);
    output::to_stdout(|out| match arguments.json {
        true => output::json(out, &report),
        false => report.lines().iter().try_for_each(|line| writeln!(out, "{}", printable(line))),
    })?;
    if let Some(path) = &arguments.png {
        let [slide] = &scan.slides[..] else {
            return Err(Failure::usage(format!(
                "--png takes one slide, not {}",
                scan.slides.len()
            )));
        };
        let (spacing_um, colour) = views[0];
        let (reader, grid) = match arguments.level {
            Some(index) => {
                let level = slide.levels().get(index);
                let level = level
                    .ok_or_else(|| Failure::usage(format!("the slide has no level {index}")))?;
                (LevelReader::open(level, colour)?, level.grid)
            }
            None => {
                let reader = slide.open(spacing_um, colour)?;
                let grid = reader.level().grid.resampled(SpacingUm::square(spacing_um));
                (reader, grid)
            }
        };
        return picture::write(&reader, &grid, path).map(|()| ExitCode::SUCCESS);
    }
    Ok(if report.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What each stage reads, which is never empty, and the stains that the bundle is for.
fn needs(arguments: &Arguments) -> Result<(Vec<View>, Vec<String>), Failure> {
    let Some(model) = &arguments.model else {
        let spacing_um = arguments.spacing_um.unwrap_or(DEFAULT_SPACING_UM);
        return Ok((vec![(spacing_um, Colour::AsScanned)], Vec::new()));
    };
    let bundle = input::bundle(model)?;
    let mut views: Vec<_> =
        bundle.stages().map(|(stage, _)| (stage.spacing_um, Colour::of_stage(stage.icc))).collect();
    views.dedup();
    Ok((views, bundle.manifest().stains.clone()))
}
