//! STOW-RS (PS3.18 10.5), in and out.
//!
//! Each connection carries one request, and runs on its own thread with a runtime of its own, so
//! the code here may block on the disk.

mod peer;
mod receipt;
mod request;
mod server;
mod watchdog;

pub use peer::Peer;
pub use server::{Server, ServerSettings};

use tokio::io::{AsyncRead, AsyncWrite};

const DICOM: &str = "application/dicom";
const DICOM_JSON: &str = "application/dicom+json";

/// A connection, plain or with TLS.
trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()
}

/// Call it within a runtime.
fn asynchronous(tcp: std::net::TcpStream) -> std::io::Result<tokio::net::TcpStream> {
    tcp.set_nodelay(true)?;
    tcp.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(tcp)
}

/// Digs out the failure of the connection, so that one of TLS is still known as such.
fn io_error(error: hyper::Error) -> std::io::Error {
    use std::io::{Error, ErrorKind};
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>());
    match (cause, cause.and_then(|cause| cause.get_ref()?.downcast_ref::<rustls::Error>())) {
        (_, Some(tls)) => Error::new(ErrorKind::InvalidData, tls.clone()),
        (Some(cause), _) => Error::new(cause.kind(), cause.to_string()),
        _ if error.is_parse() => Error::new(ErrorKind::InvalidData, "the peer does not speak HTTP"),
        _ => Error::other(error),
    }
}
