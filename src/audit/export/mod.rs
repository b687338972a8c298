//! A period of the audit log, and the shares by month and scanner, as CSV or JSON.

mod entries;
mod form;
mod shares;

pub use entries::entries;
pub use form::{ExportError, Form};
pub use shares::shares;
