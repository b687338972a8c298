//! Fimbria, a DICOM node for digital pathology. docs/architecture.md maps the modules.

pub mod analysis;
pub mod bundle;
pub mod cli;
pub mod dicom;
pub mod engine;
pub mod findings;
pub mod geometry;
pub mod job;
pub mod results;
pub mod slide;
