//! `fimbria inspect`: what each slide is, and which level would be analysed or why none.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde::Serialize;

use super::Failure;
use super::output::printable;
use crate::bundle::{Bundle, Location};
use crate::dicom::transfer_syntax_name;
use crate::geometry::{Grid, Rect, SpacingUm};
use crate::slide::{self, Colour, Level, LevelReader, Slide, Wholeness};

/// That of the demonstration bundle, and of the paper's networks.
const DEFAULT_SPACING_UM: f64 = 1.0;
const MAX_PNG_PIXELS: usize = 1 << 28;
const PNG_BAND_ROWS: u32 = 128;

#[derive(Args)]
pub struct Arguments {
    /// DICOM files, or folders to search to any depth
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Choose levels for the stages of this bundle: a folder, or `demo`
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

#[derive(Serialize)]
struct Report<'a> {
    slides: Vec<SlideReport<'a>>,
    unreadable: Vec<Unreadable>,
    skipped: usize,
}

#[derive(Serialize)]
struct Unreadable {
    path: String,
    reason: String,
}

#[derive(Serialize)]
struct SlideReport<'a> {
    container_id: Option<&'a str>,
    study_uid: &'a str,
    series_uid: &'a str,
    stains: &'a [String],
    organs: Vec<&'a str>,
    files: Vec<String>,
    levels: Vec<LevelReport<'a>>,
    /// Why each of its other images is no level.
    unused: Vec<String>,
    choices: Vec<Choice>,
}

#[derive(Serialize)]
struct LevelReport<'a> {
    #[serde(flatten)]
    grid: Grid,
    tile_size: (u32, u32),
    frames: u64,
    tiled_full: bool,
    transfer_syntax_uid: &'a str,
    sop_instance_uids: Vec<&'a str>,
    wholeness: &'static str,
}

#[derive(Serialize)]
struct Choice {
    stage_spacing_um: f64,
    /// An index into the slide's levels.
    level: Option<usize>,
    /// Why there is no level, or what is missing from it.
    problems: Vec<String>,
    notes: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    for path in &arguments.paths {
        path.metadata().map_err(|cause| Failure::usage(format!("{}: {cause}", path.display())))?;
    }
    let views = views(&arguments)?;
    let scan = slide::scan(&arguments.paths);
    if scan.slides.is_empty() && scan.unreadable.is_empty() {
        return Err(Failure::usage("found no DICOM whole-slide image in the paths given"));
    }
    let unreadable = scan.unreadable.iter().map(|(path, cause)| Unreadable {
        path: path.display().to_string(),
        reason: cause.to_string(),
    });
    let report = Report {
        slides: scan.slides.iter().map(|slide| SlideReport::new(slide, &views)).collect(),
        unreadable: unreadable.collect(),
        skipped: scan.skipped,
    };
    let text = match arguments.json {
        true => serde_json::to_string_pretty(&report)?,
        false => report.lines().iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"),
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }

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
        return write_png(&reader, &grid, path).map(|()| ExitCode::SUCCESS);
    }
    let mut choices = report.slides.iter().flat_map(|slide| &slide.choices);
    let is_sound = report.unreadable.is_empty() && choices.all(|choice| choice.problems.is_empty());
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The spacing and colour that each stage reads. Never empty.
fn views(arguments: &Arguments) -> Result<Vec<(f64, Colour)>, Failure> {
    let Some(model) = &arguments.model else {
        return Ok(vec![(arguments.spacing_um.unwrap_or(DEFAULT_SPACING_UM), Colour::AsScanned)]);
    };
    let bundle = Bundle::load(&Location::named(model, Path::new(""))).map_err(Failure::usage)?;
    let colour = |icc| if icc { Colour::Srgb } else { Colour::AsScanned };
    let mut views: Vec<_> =
        bundle.stages().map(|(stage, _)| (stage.spacing_um, colour(stage.icc))).collect();
    views.dedup();
    Ok(views)
}

impl<'a> SlideReport<'a> {
    fn new(slide: &'a Slide, views: &[(f64, Colour)]) -> Self {
        let header = slide.header();
        let choice = |&(stage_spacing_um, colour): &(f64, Colour)| match slide
            .open(stage_spacing_um, colour)
        {
            Ok(reader) => Choice {
                stage_spacing_um,
                level: slide.levels().iter().position(|level| level.grid == reader.level().grid),
                problems: reader.missing().to_vec(),
                notes: reader.level().notes.clone(),
            },
            Err(reason) => Choice {
                stage_spacing_um,
                level: None,
                problems: vec![reason.to_string()],
                notes: vec![],
            },
        };
        Self {
            container_id: header.container_id.as_deref(),
            study_uid: &header.study_uid,
            series_uid: &header.series_uid,
            stains: &header.stains,
            organs: header.organs.iter().map(|organ| organ.meaning.as_str()).collect(),
            files: slide
                .instances()
                .iter()
                .map(|instance| instance.path.display().to_string())
                .collect(),
            levels: slide.levels().iter().map(LevelReport::new).collect(),
            unused: slide.unused().iter().map(ToString::to_string).collect(),
            choices: views.iter().map(choice).collect(),
        }
    }

    fn lines(&self) -> Vec<String> {
        let stated = |text: String| if text.is_empty() { "not stated".into() } else { text };
        let others = match self.files.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let mut lines = vec![
            format!("Slide {}", self.container_id.unwrap_or("with no container identifier")),
            format!("  Files   {}{others}", self.files[0]),
            format!("  Series  {}", self.series_uid),
            format!("  Stain   {}", stated(self.stains.join(", "))),
            format!("  Organ   {}", stated(self.organs.join(", "))),
        ];
        if !self.levels.is_empty() {
            let heads =
                ["Level", "µm/pixel", "Pixels", "Tile", "Frames", "Layout", "Parts", "Encoding"];
            let rows = self.levels.iter().enumerate().map(|(index, level)| level.cells(index));
            lines.extend(table([heads.map(String::from)].into_iter().chain(rows).collect()));
        }
        let named = |sentence: &&String| {
            self.choices.iter().any(|choice| choice.problems.contains(sentence))
        };
        let unused = self.unused.iter().filter(|sentence| !named(sentence));
        lines.extend(unused.map(|sentence| format!("  Not a level: {sentence}")));
        for Choice { stage_spacing_um, level, problems, notes } in &self.choices {
            let fate = match (level, problems.is_empty()) {
                (Some(level), true) => format!("level {level} would be analysed"),
                (Some(level), false) => {
                    format!("level {level} would be analysed, but can't clear the slide")
                }
                (None, _) => "the slide would not be assessed".into(),
            };
            lines.push(format!("  At {stage_spacing_um} µm, {fate}."));
            lines.extend(problems.iter().chain(notes).map(|sentence| format!("    {sentence}")));
        }
        lines.push(String::new());
        lines
    }
}

impl<'a> LevelReport<'a> {
    fn new(level: &'a Level) -> Self {
        let headers = || level.instances.iter().map(|instance| &instance.header);
        let first = &level.instances[0].header;
        Self {
            grid: level.grid,
            tile_size: level.tile_size,
            frames: headers().map(|header| u64::from(header.image.frames)).sum(),
            tiled_full: first.image.tiled_full,
            transfer_syntax_uid: &first.transfer_syntax_uid,
            sop_instance_uids: headers().map(|header| header.sop_instance_uid.as_str()).collect(),
            wholeness: match level.wholeness {
                Wholeness::Whole => "whole",
                Wholeness::Unproven => "unproven",
                Wholeness::Incomplete(_) => "incomplete",
            },
        }
    }

    fn cells(&self, index: usize) -> [String; 8] {
        let Grid { columns, rows, spacing_um } = self.grid;
        let [x, y] = [spacing_um.x, spacing_um.y].map(|spacing| format!("{spacing:.3}"));
        let syntax = transfer_syntax_name(self.transfer_syntax_uid);
        [
            index.to_string(),
            if x == y { x } else { format!("{x} × {y}") },
            format!("{columns} × {rows}"),
            format!("{} × {}", self.tile_size.0, self.tile_size.1),
            self.frames.to_string(),
            if self.tiled_full { "full" } else { "sparse" }.into(),
            format!("{}, {}", self.sop_instance_uids.len(), self.wholeness),
            syntax.trim_end_matches(&format!(" ({})", self.transfer_syntax_uid)).into(),
        ]
    }
}

impl Report<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.slides.iter().flat_map(SlideReport::lines).collect();
        let unreadable = self.unreadable.iter();
        lines.extend(unreadable.map(|file| format!("Unreadable: {}: {}", file.path, file.reason)));
        let (slides, unreadable, skipped) =
            (self.slides.len(), self.unreadable.len(), self.skipped);
        lines.push(format!("Slides: {slides}. Unreadable files: {unreadable}. Labels, overviews and other files: {skipped}."));
        lines
    }
}

fn table<const N: usize>(rows: Vec<[String; N]>) -> Vec<String> {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Writes all that can be read, and then fails if that was not everything.
fn write_png(reader: &LevelReader, grid: &Grid, path: &Path) -> Result<(), Failure> {
    let Grid { columns, rows, .. } = *grid;
    if grid.bounds().pixel_count() > MAX_PNG_PIXELS {
        return Err(Failure::usage(format!(
            "{columns} × {rows} pixels are over the limit of {MAX_PNG_PIXELS}: choose a coarser --spacing-um or --level"
        )));
    }
    let file = File::create(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let mut encoder = png::Encoder::new(BufWriter::new(file), columns, rows);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    let mut stream = writer.stream_writer()?;
    let mut problem = reader.missing().first().cloned();
    for top in (0..rows).step_by(PNG_BAND_ROWS as usize) {
        let band =
            reader.read(grid, Rect::new(0, top.into(), columns, PNG_BAND_ROWS.min(rows - top)));
        stream.write_all(band.pixels.as_flattened())?;
        problem = problem.or(band.faults.into_iter().next().map(|fault| fault.reason));
    }
    stream.finish()?;
    writer.finish()?;
    problem.map_or(Ok(()), |sentence| {
        Err(format!("{} has white gaps. {sentence}", path.display()).into())
    })
}
