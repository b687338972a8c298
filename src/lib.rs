//! Fimbria, a DICOM node for digital pathology. docs/architecture.md maps the modules.

pub mod analysis;
pub mod bundle;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod convert;
pub mod demo;
pub mod dicom;
mod disk;
pub mod engine;
pub mod evaluate;
pub mod findings;
pub mod geometry;
pub mod job;
#[cfg(test)]
mod layering;
pub mod ledger;
pub mod model;
pub mod net;
pub mod node;
pub mod results;
pub mod runner;
pub mod slide;
pub mod spreadsheet;
mod sync;
pub mod verify;
pub mod web;
pub mod worker;

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
