//! `fimbria model import`.

use std::process::ExitCode;

use clap::Args;
use fimbria_formats::bundle::Location;
use fimbria_pipeline::engine::Settings;
use fimbria_pipeline::model::import::{self, Request};

use super::{Failure, sample, say};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(Arguments { request, settings }: Arguments) -> Result<ExitCode, Failure> {
    let (sample, _folder) = sample()?;
    import::run(&request, &settings, &sample, &say).map_err(Failure::usage)?;
    let out = request.out.display();
    say(&format!("Wrote {out}, with a known answer. Next:"));
    let (manifest, _) = Location::Folder(request.out.clone()).manifest()?;
    let how = match manifest.verdict {
        Some(_) => "with `fimbria evaluate`",
        None => "on annotated slides, as `fimbria-models finish` does for points",
    };
    say(&format!("  Read {out}/bundle.toml. Thresholds belong to weights: choose them {how}."));
    say(
        "  Give it limits with `fimbria model calibrate` and its training slides. Without them, a blurred or immunostained slide would go unnoticed.",
    );
    Ok(ExitCode::SUCCESS)
}
