//! Connections: a cap on their number, TLS, and time limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use fimbria_net::ServerTls;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

/// Leaves the DICOM side its share of the usual 1,024 open files. A browser opens six.
const MAX_CONNECTIONS: usize = 400;
/// For the handshake, for a request's headers, and for silence between requests.
const GREETING_TIME: Duration = Duration::from_secs(15);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The two ends of a request's connection.
#[derive(Clone, Copy)]
pub struct Link {
    pub peer: IpAddr,
    pub own: IpAddr,
}

pub async fn serve(socket: TcpListener, tls: Option<ServerTls>, router: Router) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        match socket.accept().await {
            Ok((tcp, _)) => {
                let attending = attend(tcp, tls.clone(), router.clone());
                tokio::spawn(async move { (attending.await, drop(seat)) });
            }
            Err(error) => {
                tracing::warn!(%error, "the console could not accept a connection");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

/// Browsers hang up as they please, so how a connection ends is no news.
async fn attend(tcp: TcpStream, tls: Option<ServerTls>, router: Router) -> std::io::Result<()> {
    let [peer, own] = [tcp.peer_addr()?, tcp.local_addr()?].map(|end| end.ip().to_canonical());
    tcp.set_nodelay(true)?;
    let io: Box<dyn Io> = match tls {
        None => Box::new(tcp),
        Some(tls) => {
            let handshake = TlsAcceptor::from(tls.config()).accept(tcp);
            Box::new(tokio::time::timeout(GREETING_TIME, handshake).await??)
        }
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(Link { peer, own });
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(GREETING_TIME);
    http.serve_connection(TokioIo::new(io), service).await.map_err(std::io::Error::other)
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
