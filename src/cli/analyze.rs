//! `fimbria analyze`: the node's analysis and results, for files.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use clap::Args;

use super::output::printable;
use super::{Failure, input, progress};
use crate::analysis::OnProgress;
use crate::bundle::{Bundle, Manifest};
use crate::dicom::Sha256;
use crate::disk;
use crate::engine::Settings;
use crate::findings::{Outcome, RESULT_FILE, Verdict};
use crate::job::{self, Analyser, Job, JobError};
use crate::results::{Extras, cohort};
use crate::slide::Slide;

const DRAFT: &str = "partial";

#[derive(Args)]
pub struct Arguments {
    /// DICOM files, or folders to search to any depth
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A bundle's folder, or a built-in demonstration: `demo` or `demo-panels`
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Gets one subfolder for each slide, and a table of them all
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    extras: Extras,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { paths, model, out, extras, settings } = arguments;
    input::require_paths(&paths)?;
    let mut analyser = Analyser::load(input::bundle(&model)?, settings).map_err(Failure::usage)?;
    if let Some(advice) = analyser.advice() {
        eprintln!("{advice}");
    }

    let scan = input::scan(&paths)?;
    input::report_unreadable(&scan);
    fs::create_dir_all(&out).map_err(Failure::usage_at(&out))?;

    let mut is_all_assessed = scan.unreadable.is_empty();
    let mut folder_names = HashSet::new();
    for (index, slide) in scan.slides.iter().enumerate() {
        let name = folder_name(slide, analyser.bundle(), &mut folder_names);
        let folder = out.join(&name);
        let prefix = format!("[{}/{}] {name}", index + 1, scan.slides.len());
        let ended = progress::in_percent(prefix, |bar| {
            analyse(&mut analyser, slide, settings, extras, &folder, bar)
        })?;
        is_all_assessed &=
            ended.as_ref().is_ok_and(|outcome| outcome.judgement.verdict() != Verdict::NotAssessed);
        match ended {
            Ok(outcome) => {
                print_line!(
                    "{}",
                    printable(&format!("{}: {}", folder.display(), outcome.summary()))
                )
            }
            Err(cause) => eprintln!("error: {}: {cause}", folder.display()),
        }
    }
    let table = write_cohort(analyser.bundle().manifest(), &out)
        .map_err(|cause| format!("{}: the cohort's table: {cause}", out.display()))?;
    eprintln!("{}", printable(&format!("A row for each slide: {}", table.display())));
    Ok(if is_all_assessed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A slide whose analysis fails still gets a report, and the batch goes on.
fn analyse(
    analyser: &mut Analyser,
    slide: &Slide,
    settings: Settings,
    extras: Extras,
    folder: &Path,
    progress: OnProgress<'_>,
) -> Result<Outcome, JobError> {
    let job = Job { extras, ..Job::for_files(slide, analyser.bundle(), settings)? };
    fs::create_dir_all(folder)?;
    let _turn = take_turn(folder)?;
    // Earlier results stand until the new ones are whole.
    let draft = folder.with_extension(DRAFT);
    remove_draft(&draft)?;
    let ran = panic::catch_unwind(AssertUnwindSafe(|| analyser.run(&job, &draft, progress)));
    let outcome = match ran
        .map_or(Err("Fimbria crashed".into()), |ran| ran.map_err(|cause| cause.to_string()))
    {
        Ok(outcome) => outcome,
        Err(cause) => {
            remove_draft(&draft)?;
            let reason = format!("The analysis failed: {cause}.");
            job::write_not_assessed(&job, analyser.bundle(), &reason, &draft)?
        }
    };
    publish(&outcome, &draft, folder)?;
    Ok(outcome)
}

/// The container's name, and a mark that tells rescans and bundles apart but is the same in each run.
fn folder_name(slide: &Slide, bundle: &Bundle, taken: &mut HashSet<String>) -> String {
    let header = slide.header();
    let container = plain_name(header.container_id.as_deref().unwrap_or_default(), "slide");
    let mut identity =
        format!("{} {} {}", header.series_uid, header.sop_instance_uid, bundle.manifest().name);
    loop {
        let name = format!("{container}_{}", mark_of(&identity));
        if taken.insert(name.clone()) {
            return name;
        }
        identity.push('+');
    }
}

fn mark_of(text: &str) -> String {
    hex::encode(&Sha256::of(text.as_bytes()).0[..4])
}

fn plain_name(text: &str, if_empty: &str) -> String {
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '-' { letter } else { '_' };
    let name: String = text.chars().take(40).map(plain).collect();
    Some(name.trim_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or(if_empty).into()
}

/// The table holds the bundle's results of earlier runs too, so a cohort can be analysed in parts.
fn write_cohort(manifest: &Manifest, out: &Path) -> io::Result<PathBuf> {
    let (bundle, plain) = (&manifest.name, plain_name(&manifest.name, "bundle"));
    let file = match plain == *bundle {
        true => format!("cohort-{plain}.csv"),
        false => format!("cohort-{plain}_{}.csv", mark_of(bundle)),
    };
    let _turn = take_turn(out)?;
    let mut folders = disk::list(out)?;
    folders.retain(|it| it.join(RESULT_FILE).exists() && it.extension() != Some(DRAFT.as_ref()));
    let slides = folders.iter().filter_map(|folder| {
        let left_out = |cause: &io::Error| {
            let warning =
                format!("warning: {} is left out of the table: {cause}", folder.display());
            eprintln!("{}", printable(&warning));
        };
        let outcome = Outcome::read(folder).inspect_err(left_out).ok()?;
        let name = folder.file_name()?.to_string_lossy().into_owned();
        (outcome.provenance.model.name == *bundle).then_some((name, outcome))
    });
    disk::replace(out, &file, |table| cohort::write(manifest, slides, table))?;
    Ok(out.join(&file))
}

/// Waits for any other run that writes into the folder.
fn take_turn(folder: &Path) -> io::Result<fs::File> {
    let folder = fs::File::open(folder)?;
    // NFS can't lock a folder, and one run alone needs no lock.
    let _ = folder.lock();
    Ok(folder)
}

fn remove_draft(draft: &Path) -> io::Result<()> {
    if draft.exists() { fs::remove_dir_all(draft) } else { Ok(()) }
}

/// Replaces what an earlier run wrote for this slide, and nothing that a user put beside it.
fn publish(outcome: &Outcome, draft: &Path, folder: &Path) -> io::Result<()> {
    if let Ok(earlier) = Outcome::read(folder) {
        fs::remove_file(folder.join(RESULT_FILE))?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if earlier.files.iter().any(|file| entry.file_name() == file.name.as_str()) {
                fs::remove_file(entry.path())?;
            }
        }
    }
    for name in outcome.files.iter().map(|file| file.name.as_str()).chain([RESULT_FILE]) {
        fs::rename(draft.join(name), folder.join(name))?;
    }
    fs::remove_dir(draft)
}
