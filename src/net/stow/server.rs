//! The STOW-RS origin server.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fimbria_formats::dicom::uid;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::request::Store;
use crate::dicomweb::ExchangeTimeout;
use crate::dicomweb::http::{DICOM_JSON, boundary, io_error, runtime};
use crate::transport::{Connection, Listener};
use crate::{Credentials, Denial, Handler, ServerTls, Syntaxes, Token};

#[derive(Clone, Debug)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    pub tls: Option<ServerTls>,
    /// Requests at once. One more gets 503.
    pub max_requests: usize,
    /// For each 16 KiB of a request.
    pub timeout: Duration,
    pub syntaxes: Syntaxes,
}

impl ServerSettings {
    /// No TLS, 32 requests, 60 s, any syntax.
    pub fn new(listen: SocketAddr) -> Self {
        let timeout = Duration::from_secs(60);
        Self { listen, tls: None, max_requests: 32, timeout, syntaxes: Syntaxes::new() }
    }
}

/// Takes POST to `/studies` and `/studies/{uid}`, also under `/dicom-web`. Stops when dropped.
pub struct Server(Listener);

impl Server {
    pub fn start(settings: ServerSettings, handler: Arc<dyn Handler>) -> io::Result<Self> {
        Listener::start(settings.listen, settings.max_requests, handler, move |connection| {
            let timeout = ExchangeTimeout::new(Connection::pending_timeout(settings.timeout));
            let exchange = exchange(connection, &settings, &timeout);
            runtime()?.block_on(timeout.run(exchange, || connection.is_stopping()))
        })
        .map(Self)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }
}

/// A connection, plain or with TLS.
trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

async fn exchange(
    connection: &Connection<'_>,
    settings: &ServerSettings,
    timeout: &ExchangeTimeout,
) -> io::Result<()> {
    let tcp = connection.tcp().try_clone()?;
    tcp.set_nodelay(true)?;
    tcp.set_nonblocking(true)?;
    let tcp = tokio::net::TcpStream::from_std(tcp)?;
    let io: Box<dyn Io> = match &settings.tls {
        None => Box::new(tcp),
        Some(tls) => Box::new(TlsAcceptor::from(tls.config()).accept(tcp).await?),
    };
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(answer(request, connection, settings, timeout).await)
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true);
    http.serve_connection(TokioIo::new(io), service).await.map_err(io_error)
}

async fn answer(
    request: Request<Incoming>,
    connection: &Connection<'_>,
    settings: &ServerSettings,
    timeout: &ExchangeTimeout,
) -> Response<String> {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let token = header(header::AUTHORIZATION).and_then(Token::from_header);
    let permit = match connection.admit(connection.caller(Credentials::Stow { token })) {
        Ok(permit) => permit,
        Err(Denial::Busy) => {
            let response = plain(StatusCode::SERVICE_UNAVAILABLE, "The node is busy.");
            return with(response, header::RETRY_AFTER, "10");
        }
        Err(_) => {
            let response = plain(StatusCode::UNAUTHORIZED, "This caller is not a known source.");
            return with(response, header::WWW_AUTHENTICATE, "Bearer");
        }
    };
    timeout.allow(settings.timeout);

    let path = head.uri.path().trim_end_matches('/');
    let path = path.strip_prefix("/dicom-web").unwrap_or(path);
    let study_uid = path.strip_prefix("/studies/").filter(|uid| uid::is_tolerable(uid));
    if path != "/studies" && study_uid.is_none() {
        return plain(StatusCode::NOT_FOUND, "Post to /studies.");
    }
    if head.method != Method::POST {
        let response = plain(StatusCode::METHOD_NOT_ALLOWED, "This service only stores.");
        return with(response, header::ALLOW, "POST");
    }
    let Some(boundary) = header(header::CONTENT_TYPE).and_then(boundary) else {
        let advice = "Send multipart/related; type=\"application/dicom\", with a boundary.";
        return plain(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice);
    };

    let store =
        Store { permit: &permit, syntaxes: &settings.syntaxes, study_uid, held_bytes: 0.into() };
    let receipt = store.read(body, boundary, timeout).await;
    timeout.allow(settings.timeout);
    respond(receipt.status(), DICOM_JSON, receipt.to_json().to_string())
}

fn plain(status: StatusCode, sentence: &str) -> Response<String> {
    respond(status, "text/plain", format!("{sentence}\n"))
}

fn respond(status: StatusCode, media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    with(response, header::CONTENT_TYPE, media_type)
}

fn with(mut response: Response<String>, name: HeaderName, value: &'static str) -> Response<String> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
