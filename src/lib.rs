//! Fimbria's commands and its console. docs/architecture.md maps the crates.

pub mod audit;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod console;
pub mod demo;
pub mod evaluate;
pub mod ledger;
pub mod node;
pub mod worker;
