//! DICOMweb (PS3.18): what its transactions share, and Search and Retrieve as a user agent.
//!
//! Each connection carries one request, and runs on its own thread with a runtime of its own, so
//! the code here may block on the disk.

mod peer;
mod retrieve;
mod search;
mod watchdog;

pub(super) use peer::collect;
pub use peer::{AskError, Peer};
pub use retrieve::Syntax;
pub use search::{Listed, Listing};
use tokio::io::{AsyncRead, AsyncWrite};
pub(super) use watchdog::Watchdog;

pub(super) const DICOM: &str = "application/dicom";
pub(super) const DICOM_JSON: &str = "application/dicom+json";
/// multer holds a preamble or a part's headers in memory, however long they are.
pub(super) const MAX_HELD_BYTES: usize = 4 << 20;

/// A connection, plain or with TLS.
pub(super) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub(super) fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()
}

/// Call it within a runtime.
pub(super) fn asynchronous(tcp: std::net::TcpStream) -> std::io::Result<tokio::net::TcpStream> {
    tcp.set_nodelay(true)?;
    tcp.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(tcp)
}

/// Digs out the failure of the connection, so that one of TLS is still known as such.
pub(super) fn io_error(error: hyper::Error) -> std::io::Error {
    use std::io::{Error, ErrorKind};
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>());
    match (cause, cause.and_then(|cause| cause.get_ref()?.downcast_ref::<rustls::Error>())) {
        (_, Some(tls)) => Error::new(ErrorKind::InvalidData, tls.clone()),
        (Some(cause), _) => Error::new(cause.kind(), cause.to_string()),
        _ if error.is_parse() => Error::new(ErrorKind::InvalidData, "the peer does not speak HTTP"),
        _ => Error::other(error),
    }
}

/// The boundary, if the Content-Type is that of DICOM files in `multipart/related`. Many clients
/// leave `type` unquoted, which a strict parser of media types would refuse.
pub(super) fn boundary(content_type: &str) -> Option<&str> {
    let (media_type, parameters) = content_type.split_once(';')?;
    let parameter = |wanted: &str| {
        let mut pairs = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
        let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
        Some(value.trim().trim_matches('"'))
    };
    let holds_files = media_type.trim().eq_ignore_ascii_case("multipart/related")
        && parameter("type").is_none_or(|parts| parts.eq_ignore_ascii_case(DICOM));
    parameter("boundary").filter(|boundary| holds_files && !boundary.is_empty())
}
