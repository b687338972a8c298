//! Files + bundle → a folder of results.
#![allow(unused)]

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::bundle::{Bundle, Location};
use crate::dicom::Sha256;
use crate::engine::Settings;
use crate::findings::{EngineUsed, Outcome, Reference};
use crate::slide::Instance;

/// Everything that decides a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The instances of one slide.
    pub inputs: Vec<Input>,
    pub bundle: Location,
    pub bundle_sha256: Sha256,
    pub settings: Settings,
    pub uid_seed: uuid::Uuid,
    pub time: jiff::Timestamp,
    /// The report that this job's supersedes.
    pub predecessor: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub instance: Instance,
    /// Of the file. If it no longer matches, the slide is not cleared.
    pub sha256: Option<Sha256>,
}

/// A fault of the machine or the caller. A fault of the slide is an outcome, `not_assessed`.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A bundle with its networks loaded on a device. It serves any number of jobs, one at a time.
pub struct Analyser {}

/// How far a job is.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// A stage's name, or a later step's.
    pub step: &'a str,
    pub done: u64,
    pub total: u64,
}

impl Analyser {
    pub fn load(bundle: Bundle, settings: Settings) -> Result<Self, JobError> {
        todo!()
    }

    pub fn bundle(&self) -> &Bundle {
        todo!()
    }

    pub fn engine_used(&self) -> &EngineUsed {
        todo!()
    }

    /// One line for the user, where a faster engine or device could be had.
    pub fn advice(&self) -> Option<&str> {
        todo!()
    }

    /// Writes the job's results into `folder`, which it makes, and `result.json` last.
    pub fn run(
        &mut self,
        job: &Job,
        folder: &Path,
        progress: &(dyn Fn(Progress<'_>) + Sync),
    ) -> Result<Outcome, JobError> {
        todo!()
    }
}

/// Writes a `not_assessed` report from the job's headers alone, opening no instance or network.
pub fn write_not_assessed(
    job: &Job,
    bundle: &Bundle,
    reason: &str,
    folder: &Path,
) -> Result<Outcome, JobError> {
    todo!()
}
