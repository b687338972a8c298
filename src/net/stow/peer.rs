//! The STOW-RS user agent. It connects to the URL's host and to nothing else: it knows of no proxy
//! and follows no redirect.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{FutureExt, stream};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http1;
use hyper::{Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use tokio_rustls::TlsConnector;

use super::watchdog::Watchdog;
use super::{DICOM, DICOM_JSON, Io, asynchronous, io_error, receipt, runtime};
use crate::dicom::uid::IMPLEMENTATION_VERSION_NAME;
use crate::net::part10::Meta;
use crate::net::transport::{dial, host_of};
use crate::net::{ClientTls, Outcome, SendError, Token};

const CHUNK_BYTES: u64 = 64 << 10;
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A DICOMweb service that we post to.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The service's root, such as `https://pacs.example/dicom-web`.
    pub url: String,
    /// Needed for https, and refused for http.
    pub tls: Option<ClientTls>,
    pub token: Option<Token>,
    /// For connecting, for each 16 KiB sent, and for the answer.
    pub timeout: Duration,
}

/// Where the studies resource is.
struct Target {
    /// `host:port`.
    address: String,
    authority: String,
    path: String,
}

impl Peer {
    /// No TLS, no token, 60 s.
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), tls: None, token: None, timeout: Duration::from_secs(60) }
    }

    /// The nearest thing to C-ECHO: whether the service accepts our credentials. It posts a
    /// request with no instance, which the service is free to call a bad one.
    pub fn echo(&self) -> Result<(), SendError> {
        receipt::check_service(self.post(None)?.status())
    }

    /// Posts Part 10 files in order, one to a request. One outcome for each file.
    pub fn store(&self, files: &[PathBuf]) -> Vec<Outcome> {
        Outcome::of_each(files, |path| self.store_one(path))
    }

    fn store_one(&self, path: &Path) -> Result<Outcome, SendError> {
        let (_, file) = Meta::open(path)?;
        let response = self.post(Some(file))?;
        let media_type = response.headers().get(header::CONTENT_TYPE);
        let media_type = media_type.and_then(|value| value.to_str().ok()).unwrap_or_default();
        receipt::outcome(response.status(), media_type, response.body())
    }

    fn post(&self, file: Option<File>) -> Result<Response<Bytes>, SendError> {
        let target =
            self.target().map_err(|fault| SendError::Denied(format!("the URL {fault}")))?;
        let post = || {
            let tcp = dial(&target.address, self.timeout)?;
            let watchdog = Watchdog::new(self.timeout);
            let exchange = self.exchange(tcp, &target, file, watchdog.clone());
            runtime()?.block_on(watchdog.guard(exchange, || false))
        };
        post().map_err(|error| SendError::of_connection(&target.address, &error))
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
        let root = url.path().trim_end_matches('/');
        Ok(Target {
            address: format!("{}:{}", authority.host(), url.port_u16().unwrap_or(default_port)),
            authority: authority.to_string(),
            path: format!("{}/studies", root.strip_suffix("/studies").unwrap_or(root)),
        })
    }

    async fn exchange(
        &self,
        tcp: std::net::TcpStream,
        target: &Target,
        file: Option<File>,
        watchdog: Watchdog,
    ) -> io::Result<Response<Bytes>> {
        let tcp = asynchronous(tcp)?;
        let io: Box<dyn Io> = match &self.tls {
            None => Box::new(tcp),
            Some(tls) => {
                let name = tls.name_for(host_of(&target.address))?;
                Box::new(TlsConnector::from(tls.config()).connect(name, tcp).await?)
            }
        };

        let boundary = uuid::Uuid::new_v4().simple().to_string();
        let (length, mut body) = multipart(file, &boundary)?;
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            let read = (&mut body).take(CHUNK_BYTES).read_to_end(&mut chunk);
            watchdog.moved(chunk.len());
            read.map(|bytes| (bytes > 0).then(|| Frame::data(Bytes::from(chunk)))).transpose()
        });
        let content_type = format!("multipart/related; type=\"{DICOM}\"; boundary={boundary}");
        let mut request = Request::post(&target.path)
            .header(header::HOST, &target.authority)
            .header(header::USER_AGENT, IMPLEMENTATION_VERSION_NAME)
            .header(header::ACCEPT, DICOM_JSON)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CONTENT_LENGTH, length);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.to_header());
        }
        let request =
            request.body(StreamBody::new(stream::iter(chunks))).map_err(io::Error::other)?;

        let (mut sender, connection) =
            http1::handshake(TokioIo::new(io)).await.map_err(io_error)?;
        // Its failures come back through the request.
        tokio::spawn(connection.map(drop));
        let (head, body) = sender.send_request(request).await.map_err(io_error)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok(Response::from_parts(head, body.map_err(io::Error::other)?.to_bytes()))
    }
}

/// A body of one part or none, and its length.
fn multipart(file: Option<File>, boundary: &str) -> io::Result<(u64, Box<dyn Read + Send>)> {
    let Some(mut file) = file else {
        let end = format!("--{boundary}--\r\n");
        return Ok((end.len() as u64, Box::new(Cursor::new(end))));
    };
    file.rewind()?;
    let bytes = file.metadata()?.len();
    let start = format!("--{boundary}\r\nContent-Type: {DICOM}\r\nContent-Length: {bytes}\r\n\r\n");
    let end = format!("\r\n--{boundary}--\r\n");
    let length = bytes + (start.len() + end.len()) as u64;
    Ok((length, Box::new(Cursor::new(start).chain(file).chain(Cursor::new(end)))))
}
