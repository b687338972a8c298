//! DICOMweb (PS3.18): what its transactions share, and Search and Retrieve as a user agent.
//!
//! Each connection carries one request, and runs on its own thread with a runtime of its own, so
//! the code here may block on the disk.

pub(crate) mod http;
mod peer;
mod retrieve;
mod search;
mod timeout;

pub(crate) use peer::collect;
pub use peer::{AskError, Peer};
pub use retrieve::Syntax;
pub use search::{Listed, Listing};
pub(crate) use timeout::ExchangeTimeout;
