//! Housekeeping beside the slides' way.

pub mod outlines;
mod retention;
mod syslog;

pub use retention::expire_pixels;
pub use syslog::SyslogForwarder;
