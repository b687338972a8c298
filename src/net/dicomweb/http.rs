//! What the user agent and the origin server share.

use std::error::Error;
use std::io::{self, ErrorKind};

pub const DICOM: &str = "application/dicom";
pub const DICOM_JSON: &str = "application/dicom+json";
/// multer holds a preamble or a part's headers in memory, however long they are.
pub const MAX_HELD_BYTES: usize = 4 << 20;

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()
}

/// The innermost cause, which alone says what went wrong. One of TLS is still known as such.
pub fn io_error(error: impl Error + 'static) -> io::Error {
    let (mut cause, mut kind): (&(dyn Error + 'static), _) = (&error, ErrorKind::Other);
    loop {
        if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
            return io::Error::new(ErrorKind::InvalidData, tls.clone());
        } else if cause.downcast_ref().is_some_and(hyper::Error::is_parse) {
            return io::Error::new(ErrorKind::InvalidData, "the peer does not speak HTTP");
        }
        // The `source` of an `io::Error` passes over the error that it wraps.
        let inner = match cause.downcast_ref::<io::Error>() {
            Some(error) => {
                kind = error.kind();
                error.get_ref().map(|inner| inner as _)
            }
            None => cause.source(),
        };
        match inner {
            Some(inner) => cause = inner,
            None if kind == ErrorKind::TimedOut => return kind.into(),
            None => return io::Error::new(kind, cause.to_string()),
        }
    }
}

/// The boundary, if the Content-Type is that of DICOM files in `multipart/related`. Many clients
/// leave `type` unquoted, which a strict parser of media types would refuse.
pub fn boundary(content_type: &str) -> Option<&str> {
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
