//! DICOM audit messages (PS3.15 A.5) over syslog (RFC 5424).

mod collector;
mod event;
mod message;

pub use collector::{Collector, Transport};
pub use event::{Action, AuditEvent, EventKind, Party, Study};
