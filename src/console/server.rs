//! Connections: a cap on their number, TLS, and time limits.

use std::future::{Ready, ready};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::AddExtension;
use axum::{Extension, Router};
use axum_server::Server;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use fimbria_net::ServerTls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{AcquireError, Semaphore};
use tower::{Layer, service_fn};

/// Leaves the DICOM side its share of the usual 1,024 open files. A browser opens six.
const MAX_CONNECTIONS: usize = 400;
/// For the handshake, for a request's headers, and for silence between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The two ends of a request's connection.
#[derive(Clone, Copy)]
pub struct Link {
    pub peer: IpAddr,
    pub own: IpAddr,
}

pub async fn serve(socket: TcpListener, tls: Option<ServerTls>, router: Router) -> io::Result<()> {
    // The server accepts no further connection while this waits. Each one's service holds a permit.
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let services = service_fn(move |_: SocketAddr| {
        let (permit, router) = (permits.clone().acquire_owned(), router.clone());
        async { Ok::<_, AcquireError>(Extension(Arc::new(permit.await?)).layer(router)) }
    });
    let mut server = Server::from_listener(socket).http1_only().accept_error_handler(warn);
    server.http_builder().http1().header_read_timeout(IDLE_TIMEOUT);
    let Some(tls) = tls else { return server.acceptor(AddLink).serve(services).await };
    let tls = RustlsAcceptor::new(RustlsConfig::from_config(tls.config()));
    server.acceptor(tls.handshake_timeout(IDLE_TIMEOUT).acceptor(AddLink)).serve(services).await
}

/// Browsers hang up as they please, so only a failure of the listening socket is logged.
fn warn(peer: Option<&SocketAddr>, error: &io::Error) {
    if peer.is_none() {
        tracing::warn!(%error, "the console could not accept a connection");
    }
}

/// Gives each request of a connection its [`Link`].
#[derive(Clone)]
struct AddLink;

impl<S> Accept<TcpStream, S> for AddLink {
    type Stream = TcpStream;
    type Service = AddExtension<S, Link>;
    type Future = Ready<io::Result<(TcpStream, Self::Service)>>;

    fn accept(&self, tcp: TcpStream, service: S) -> Self::Future {
        ready(tcp.set_nodelay(true).and_then(|()| {
            let [peer, own] =
                [tcp.peer_addr()?, tcp.local_addr()?].map(|it| it.ip().to_canonical());
            Ok((tcp, Extension(Link { peer, own }).layer(service)))
        }))
    }
}
