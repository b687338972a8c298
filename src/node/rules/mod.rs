//! The node's decisions, as functions of plain values: no socket, clock, file or ledger.

pub mod calm;
pub mod choice;
pub mod offering;
pub mod receipt;
pub mod results;
pub mod retention;
pub mod retry;
pub mod routing;
