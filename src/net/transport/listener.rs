//! Gives each connection a thread, and decides which of them may stay.
//!
//! A connection is pending until its caller has said who it is. Only an admitted caller takes one
//! of the permits that the cap counts. When too many are pending, the oldest is dropped, those from
//! unknown addresses first, so connections that say nothing keep nobody out.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::throttle::Throttle;
use super::{ServerTls, Stream, TICK, explain_tls};
use crate::{Caller, Credentials, Denial, Failure, Handler, Refusal, Status};

const MAX_PENDING: usize = 128;
const MAX_PENDING_TIME: Duration = Duration::from_secs(10);
const MAX_CLOSING_TIME: Duration = Duration::from_secs(2);
const UNKNOWN_ADDRESS: &str = "no source or destination has this address";

/// Stops when dropped, and waits for its connections to end.
pub struct Listener {
    address: SocketAddr,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct ConnectionPool {
    handler: Arc<dyn Handler>,
    /// Oldest first, each with whether its address is known.
    pending: Mutex<Vec<(Arc<TcpStream>, bool)>>,
    free_permits: AtomicUsize,
    /// One for unknown addresses and one for known ones, so that the first can't hide the second.
    throttles: Mutex<[Throttle; 2]>,
    stopping: Arc<AtomicBool>,
}

impl Listener {
    pub fn start(
        listen: SocketAddr,
        permits: usize,
        handler: Arc<dyn Handler>,
        serve: impl Fn(&Connection) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind(listen)?;
        let address = socket.local_addr()?;
        let stopping = Arc::new(AtomicBool::new(false));
        let pool = ConnectionPool {
            handler,
            pending: Mutex::default(),
            free_permits: permits.into(),
            throttles: Mutex::default(),
            stopping: stopping.clone(),
        };
        let thread = thread::Builder::new().name("listener".into());
        let thread = thread.spawn(move || pool.run(socket, &serve))?;
        Ok(Self { address, stopping, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // Only a connection wakes `accept` on every system.
        let mut own = self.address;
        match own.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => own.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => own.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let woken = TcpStream::connect_timeout(&own, MAX_CLOSING_TIME);
        let will_end = woken.err().is_none_or(|error| error.kind() == ErrorKind::ConnectionRefused);
        if let Some(thread) = self.thread.take().filter(|_| will_end) {
            let _ = thread.join();
        }
    }
}

impl ConnectionPool {
    fn run(&self, socket: TcpListener, serve: &(impl Fn(&Connection) -> io::Result<()> + Sync)) {
        thread::scope(|scope| {
            loop {
                let accepted = socket.accept();
                if self.stopping.load(Ordering::SeqCst) {
                    break drop(socket);
                }
                let spawned = accepted.and_then(|(tcp, from)| {
                    let Some(connection) = self.register(tcp, from.ip().to_canonical()) else {
                        return Ok(());
                    };
                    let thread = thread::Builder::new().name("connection".into());
                    thread.spawn_scoped(scope, move || connection.run(serve)).map(drop)
                });
                if let Err(error) = spawned {
                    tracing::warn!(%error, "a connection could not be accepted");
                    thread::sleep(TICK);
                }
            }
        });
    }

    fn register(&self, tcp: TcpStream, address: IpAddr) -> Option<Connection<'_>> {
        let (tcp, is_known) = (Arc::new(tcp), self.handler.knows_address(address));
        let mut pending = self.pending.lock();
        if pending.len() >= MAX_PENDING {
            let unknown = pending.iter().position(|(_, is_known)| !is_known);
            let (dropped, _) = pending.remove(unknown.or(is_known.then_some(0))?);
            let _ = dropped.shutdown(Shutdown::Both);
        }
        pending.push((tcp.clone(), is_known));
        Some(Connection { pool: self, tcp, address, is_known, was_admitted: false.into() })
    }
}

pub struct Connection<'a> {
    pool: &'a ConnectionPool,
    tcp: Arc<TcpStream>,
    address: IpAddr,
    is_known: bool,
    was_admitted: AtomicBool,
}

impl Connection<'_> {
    /// How long a caller has to say who it is.
    pub fn pending_timeout(timeout: Duration) -> Duration {
        timeout.min(MAX_PENDING_TIME)
    }

    pub fn stream(&self, tls: Option<&ServerTls>, timeout: Duration) -> io::Result<Stream> {
        let timeout = Self::pending_timeout(timeout);
        Stream::accept(self.tcp.clone(), tls, timeout, self.pool.stopping.clone())
    }

    pub fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    pub fn is_stopping(&self) -> bool {
        self.pool.stopping.load(Ordering::Relaxed)
    }

    pub fn caller(&self, credentials: Credentials) -> Caller {
        Caller { address: self.address, credentials }
    }

    /// Gives the caller a permit, or reports why not.
    pub fn admit(&self, caller: Caller) -> Result<Permit<'_>, Denial> {
        let refuse = |denial, reason: &str| {
            self.report(Some(&caller), reason, denial == Denial::Busy);
            Err(denial)
        };
        if !self.is_known {
            return refuse(Denial::UnknownCaller, UNKNOWN_ADDRESS);
        }
        if let Err(denial) = self.pool.handler.admit(&caller) {
            return refuse(denial, &denial.to_string());
        }
        let take_one = |free: usize| free.checked_sub(1);
        if self.pool.free_permits.try_update(Ordering::SeqCst, Ordering::SeqCst, take_one).is_err()
        {
            return refuse(Denial::Busy, "too many callers at once");
        }
        self.remove_from_pending();
        self.was_admitted.store(true, Ordering::Relaxed);
        Ok(Permit { connection: self, caller })
    }

    /// Tells the handler of a refusal.
    pub fn report(&self, caller: Option<&Caller>, reason: &str, transient: bool) {
        let passed = self.pool.throttles.lock()[usize::from(self.is_known)].pass(Instant::now());
        let reason = match passed {
            None => return,
            Some(0) => reason.to_owned(),
            Some(count) => format!("{reason} ({count} refusals before this were not recorded)"),
        };
        let (calling_ae_title, called_ae_title) = match caller.map(|caller| &caller.credentials) {
            Some(Credentials::Dimse { calling_ae_title, called_ae_title }) => {
                (Some(calling_ae_title.clone()), Some(called_ae_title.clone()))
            }
            _ => (None, None),
        };
        let address = self.address;
        let refusal = Refusal { address, calling_ae_title, called_ae_title, transient, reason };
        self.pool.handler.refused(&refusal);
    }

    fn run(self, serve: impl Fn(&Connection) -> io::Result<()>) {
        if let Err(error) = serve(&self) {
            if self.was_admitted.load(Ordering::Relaxed) {
                tracing::warn!(address = %self.address, %error, "a connection broke off");
            } else if error.kind() == ErrorKind::InvalidData {
                // Silence and hanging up are not worth a record: that is how ports are monitored.
                let reason = explain_tls(&error).unwrap_or_else(|| error.to_string());
                self.report(None, &reason, false);
            }
        }
        self.linger();
    }

    /// Closing with bytes unread resets the connection, and the peer might miss our last message.
    fn linger(&self) {
        let mut tcp = &*self.tcp;
        let _ = tcp.shutdown(Shutdown::Write);
        if tcp.set_nonblocking(false).and(tcp.set_read_timeout(Some(TICK))).is_err() {
            return;
        }
        let (start, mut unread) = (Instant::now(), vec![0; 64 << 10]);
        while start.elapsed() < MAX_CLOSING_TIME && !self.is_stopping() {
            match tcp.read(&mut unread).map_err(|error| error.kind()) {
                Ok(1..) | Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                _ => break,
            }
        }
    }

    fn remove_from_pending(&self) {
        self.pool.pending.lock().retain(|(tcp, _)| !Arc::ptr_eq(tcp, &self.tcp));
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.remove_from_pending();
    }
}

/// An admitted caller's place under the cap.
pub struct Permit<'a> {
    connection: &'a Connection<'a>,
    pub caller: Caller,
}

impl Permit<'_> {
    pub fn handler(&self) -> &dyn Handler {
        &*self.connection.pool.handler
    }

    /// Refuses what the handler never gets to see, and tells it so.
    pub fn refuse(&self, status: Status, comment: &str) -> Failure {
        self.connection.report(Some(&self.caller), comment, false);
        Failure::new(status, comment)
    }

    /// The same for one instance, with the `start` of its file.
    pub fn refuse_instance(&self, status: Status, cause: &'static str, start: &[u8]) -> Failure {
        let failure = self.refuse(status, cause);
        self.handler().not_offered(cause, start);
        failure
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.connection.pool.free_permits.fetch_add(1, Ordering::SeqCst);
    }
}
