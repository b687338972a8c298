//! Turns a slide and a bundle into results.

pub mod analysis;
pub mod convert;
pub mod engine;
pub mod job;
pub mod model;
pub mod results;
pub mod runner;
