//! Why a result's job can't be run again, or the runs can't be compared.

use std::io;

use fimbria_formats::bundle::{BundleError, Location};
use fimbria_formats::dicom::{ParseError, Sha256};
use fimbria_net::dicomweb::AskError;
use fimbria_pipeline::job::JobError;

use crate::audit::ReadError;
use crate::audit::parameters::BundleName;
use fimbria_ledger::LedgerError;

#[derive(Debug, thiserror::Error)]
pub enum ReproduceError {
    #[error("the bundle {wanted}, with the sha256 {}, is not at hand: name its folder with --model", wanted.sha256)]
    NoBundle { wanted: BundleName },
    #[error("the bundle {location} has the sha256 {found}, but the result was made by {wanted}, with {}", wanted.sha256)]
    OtherBundle { location: Location, found: Sha256, wanted: Box<BundleName> },
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(
        "instance {0} was not found. Name the slide's folder with --slide, or an archive with --destination or --url"
    )]
    NoInstance(String),
    #[error("the result names no instance of a slide")]
    NoSources,
    #[error("instance {uid}, from {from}, has other pixels than those that were analysed")]
    OtherPixels { uid: String, from: &'static str },
    #[error("instance {uid} can't be retrieved: {cause}")]
    Retrieval { uid: String, cause: AskError },
    #[error("instance {uid}, from {from}, can't be read: {cause}")]
    Instance { uid: String, from: &'static str, cause: String },
    #[error("the result can't be compared: {0}")]
    Result(#[from] ReadError),
    #[error(
        "the result's pixels are stored as {0}. Get it uncompressed from the archive, and try again"
    )]
    Compressed(String),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ParseError> for ReproduceError {
    fn from(error: ParseError) -> Self {
        ReadError::from(error).into()
    }
}
