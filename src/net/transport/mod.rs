//! Connections: listening, dialling, timeouts and TLS.

mod listener;
mod progress_timeout;
mod stream;
mod throttle;
mod tls;
mod trust;

pub use listener::{Connection, Listener, Permit};
pub use progress_timeout::{ProgressTimeout, TICK};
pub use stream::Stream;
pub use throttle::Throttle;
pub use tls::{ClientTls, ServerTls, TlsError, TlsFiles, explain_tls, install_ring};
