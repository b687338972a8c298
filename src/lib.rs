//! Fimbria's commands and its console. docs/architecture.md maps the crates.

pub mod audit;
pub mod cli;
pub mod console;
pub mod demo;
pub mod evaluate;
