//! A DICOMweb service that we call. We connect to the URL's host and to nothing else: no proxy is
//! known, and no redirect is followed.

use std::io::{self, Read};
use std::pin::Pin;
use std::time::Duration;

use fimbria_formats::dicom::uid::IMPLEMENTATION_VERSION_NAME;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http1;
use hyper::http::request::Builder;
use hyper::{Response, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio_rustls::TlsConnector;

use super::{Io, Watchdog, asynchronous, io_error, runtime};
use crate::transport::{dial, host_of};
use crate::{ClientTls, SendError, Token};

const CHUNK_BYTES: u64 = 64 << 10;

/// The body of an answer, as it comes.
pub type Chunks = Pin<Box<dyn Stream<Item = io::Result<Bytes>> + Send>>;

#[derive(Clone, Debug)]
pub struct Peer {
    /// The service's root, such as `https://pacs.example/dicom-web`.
    pub url: String,
    /// Needed for https, and refused for http.
    pub tls: Option<ClientTls>,
    pub token: Option<Token>,
    /// For connecting, for each 16 KiB either way, and for the answer.
    pub timeout: Duration,
}

/// Why a search or a retrieval failed. None quotes the service, which might name a patient.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AskError {
    #[error(transparent)]
    Connection(#[from] SendError),
    #[error("the archive answered with HTTP {0}{advice}", advice = advice(*.0))]
    Status(StatusCode),
    #[error("the archive's answer is not {0}")]
    Malformed(&'static str),
    #[error("{0:?} is not a UID, so it can't be asked for")]
    NotAUid(String),
}

impl AskError {
    /// Whether any other request would fare no better.
    pub fn is_general(&self) -> bool {
        match self {
            Self::Connection(_) => true,
            Self::Status(status) => matches!(status.as_u16(), 300..=399 | 401 | 403 | 407),
            Self::Malformed(_) | Self::NotAUid(_) => false,
        }
    }
}

fn advice(status: StatusCode) -> &'static str {
    if status.is_redirection() { "; redirects are not followed" } else { "" }
}

/// Where the service is.
struct Target {
    /// `host:port`.
    address: String,
    authority: String,
    root: String,
}

impl Peer {
    /// No TLS, no token, 60 s.
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), tls: None, token: None, timeout: Duration::from_secs(60) }
    }

    /// Makes one request for `resource`, which lies under the root, and gives `read` the answer.
    pub(crate) fn call<T>(
        &self,
        resource: &str,
        request: Builder,
        body: impl Read + Send + 'static,
        read: impl AsyncFnOnce(Response<Chunks>) -> io::Result<T>,
    ) -> Result<T, SendError> {
        let target =
            self.target().map_err(|fault| SendError::Denied(format!("the URL {fault}")))?;
        let mut request = (request.uri(format!("{}/{resource}", target.root)))
            .header(header::HOST, &target.authority)
            .header(header::USER_AGENT, IMPLEMENTATION_VERSION_NAME);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.to_header());
        }
        let call = || {
            let tcp = dial(&target.address, self.timeout)?;
            let watchdog = Watchdog::new(self.timeout);
            let exchange = async {
                let io = self.secure(tcp, &target).await?;
                read(exchange(io, request, body, watchdog.clone()).await?).await
            };
            runtime()?.block_on(watchdog.guard(exchange, || false))
        };
        call().map_err(|error| SendError::of_connection(&target.address, &error))
    }

    /// What is wrong with the URL, as a clause, if anything is.
    pub fn check_url(&self) -> Result<(), &'static str> {
        self.target().map(drop)
    }

    fn target(&self) -> Result<Target, &'static str> {
        let url: Uri = self.url.parse().map_err(|_| "is malformed")?;
        let default_port = match (url.scheme_str(), &self.tls) {
            (Some("http"), None) => 80,
            (Some("https"), Some(_)) => 443,
            (Some("http"), Some(_)) => return Err("must start with https://, since TLS is set up"),
            (Some("https"), None) => return Err("is https, so it needs certificates to trust"),
            _ => return Err("must start with http:// or https://"),
        };
        let authority = url.authority().ok_or("names no host")?;
        if authority.as_str().contains('@') || url.query().is_some() {
            return Err("must hold no user name, password or query");
        }
        let port = match authority.as_str() == authority.host() {
            true => default_port,
            false => url.port_u16().ok_or("has a port that is no number up to 65535")?,
        };
        let root = url.path().trim_end_matches('/');
        Ok(Target {
            address: format!("{}:{port}", authority.host()),
            authority: authority.to_string(),
            root: root.strip_suffix("/studies").unwrap_or(root).into(),
        })
    }

    async fn secure(&self, tcp: std::net::TcpStream, target: &Target) -> io::Result<Box<dyn Io>> {
        let tcp = asynchronous(tcp)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(tcp)) };
        let name = tls.name_for(host_of(&target.address))?;
        Ok(Box::new(TlsConnector::from(tls.config()).connect(name, tcp).await?))
    }
}

async fn exchange(
    io: Box<dyn Io>,
    request: Builder,
    mut body: impl Read + Send + 'static,
    watchdog: Watchdog,
) -> io::Result<Response<Chunks>> {
    let sending = watchdog.clone();
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        let read = (&mut body).take(CHUNK_BYTES).read_to_end(&mut chunk);
        sending.moved(chunk.len());
        read.map(|bytes| (bytes > 0).then(|| Frame::data(Bytes::from(chunk)))).transpose()
    });
    let request = request.body(StreamBody::new(stream::iter(chunks))).map_err(io::Error::other)?;

    let (mut sender, connection) = http1::handshake(TokioIo::new(io)).await.map_err(io_error)?;
    // Its failures come back through the request.
    tokio::spawn(connection.map(drop));
    let response = sender.send_request(request).await.map_err(io_error)?;
    Ok(response.map(|body| -> Chunks {
        Box::pin(
            body.into_data_stream().map(move |chunk| {
                chunk.map_err(io_error).inspect(|chunk| watchdog.moved(chunk.len()))
            }),
        )
    }))
}

/// Reads an answer whole.
pub async fn collect(
    response: Response<Chunks>,
    max_bytes: usize,
) -> io::Result<Response<Vec<u8>>> {
    let (head, mut chunks) = response.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = chunks.next().await {
        body.extend_from_slice(&chunk?);
        if body.len() > max_bytes {
            return Err(io::Error::other(format!("the answer is longer than {max_bytes} bytes")));
        }
    }
    Ok(Response::from_parts(head, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_port_is_not_taken_for_the_default() {
        let address = |url| Peer::new(url).target().map(|target| target.address).ok();
        assert_eq!(address("http://[::1]/web").as_deref(), Some("[::1]:80"));
        assert_eq!(address("http://pacs:8042/web").as_deref(), Some("pacs:8042"));
        assert_eq!(address("http://pacs:80420/web"), None);
    }
}
