//! A blocking connection, plain or with TLS, on which every read and write has a timeout.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustls::{ClientConnection, ServerConnection};

use super::{ClientTls, ProgressTimeout, ServerTls, TICK};

/// Connects to the first address of `host:port` that answers.
fn dial(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
    for candidate in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    result
}

/// The host of `host:port` or `[host]:port`.
fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

pub struct Stream {
    socket: Socket,
    tls: Option<Box<rustls::Connection>>,
}

impl Stream {
    pub fn connect(address: &str, tls: Option<&ClientTls>, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::new(Arc::new(dial(address, timeout)?), timeout, Arc::default())?;
        let Some(tls) = tls else { return Ok(Self { socket, tls: None }) };
        let connection = ClientConnection::new(tls.config(), tls.name_for(host_of(address))?);
        Self::handshake(socket, connection.map_err(io::Error::other)?.into())
    }

    /// Reads fail once `stopping` is set, and so do writes that would have to wait.
    pub(super) fn accept(
        tcp: Arc<TcpStream>,
        tls: Option<&ServerTls>,
        timeout: Duration,
        stopping: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let socket = Socket::new(tcp, timeout, stopping)?;
        let Some(tls) = tls else { return Ok(Self { socket, tls: None }) };
        let connection = ServerConnection::new(tls.config());
        Self::handshake(socket, connection.map_err(io::Error::other)?.into())
    }

    fn handshake(mut socket: Socket, mut tls: rustls::Connection) -> io::Result<Self> {
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self { socket, tls: Some(Box::new(tls)) })
    }

    /// Starts the timeout afresh, for a new message.
    pub fn allow(&mut self, timeout: Duration) {
        self.socket.progress = ProgressTimeout::new(timeout);
    }

    /// For a peer that never speaks: fails if it has hung up, or does so within `wait`.
    pub fn check_open(&mut self, wait: Duration) -> io::Result<()> {
        self.socket.tcp.set_nonblocking(wait.is_zero())?;
        self.allow(wait.max(Duration::from_nanos(1)));
        let read = self.read(&mut [0; 1024]);
        self.socket.tcp.set_nonblocking(false)?;
        match read {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer hung up")),
            Err(error) if error.kind() != ErrorKind::TimedOut => Err(error),
            _ => Ok(()),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.tls.as_deref_mut() {
            None => self.socket.read(buffer),
            Some(rustls::Connection::Client(tls)) => {
                rustls::Stream::new(tls, &mut self.socket).read(buffer)
            }
            Some(rustls::Connection::Server(tls)) => {
                rustls::Stream::new(tls, &mut self.socket).read(buffer)
            }
        }
    }
}

impl Write for Stream {
    /// Holds nothing back, so there is no need to flush.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.write(bytes) };
        let taken = tls.writer().write(bytes)?;
        while tls.wants_write() {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.allow(TICK);
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = tls.write_tls(&mut self.socket);
        }
    }
}

struct Socket {
    tcp: Arc<TcpStream>,
    progress: ProgressTimeout,
    stopping: Arc<AtomicBool>,
    has_failed_write: bool,
}

impl Socket {
    fn new(tcp: Arc<TcpStream>, timeout: Duration, stopping: Arc<AtomicBool>) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(TICK))?;
        tcp.set_write_timeout(Some(TICK))?;
        Ok(Self { tcp, progress: ProgressTimeout::new(timeout), stopping, has_failed_write: false })
    }

    fn with_timeout(
        &mut self,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            self.progress.check()?;
            let start = Instant::now();
            let result = transfer(&self.tcp);
            self.progress.waited(start.elapsed().max(Duration::from_nanos(1)));
            match result.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {
                    self.check_running()?;
                }
                _ => return result.inspect(|&bytes| self.progress.moved(bytes)),
            }
        }
    }

    fn check_running(&self) -> io::Result<()> {
        match self.stopping.load(Ordering::Relaxed) {
            true => Err(io::Error::new(ErrorKind::ConnectionAborted, "the server is stopping")),
            false => Ok(()),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check_running()?;
        // Many peers write a message in pieces with Nagle's algorithm on, and would wait 40 ms
        // for a delayed acknowledgement each time.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&*self.tcp).set_tcp_quickack(true);
        self.with_timeout(|mut tcp| tcp.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The peer would take what comes next, such as an A-ABORT, for the rest of its data.
        if self.has_failed_write {
            return Err(ErrorKind::BrokenPipe.into());
        }
        self.with_timeout(|mut tcp| tcp.write(bytes)).inspect_err(|_| self.has_failed_write = true)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.with_timeout(|mut tcp| tcp.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_follows_a_write_that_broke_off() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut stream = Stream::connect(&address, None, Duration::from_secs(60)).unwrap();
        let (mut peer, _) = listener.accept().unwrap();
        stream.allow(TICK);
        while stream.write_all(&[0; 1 << 16]).is_ok() {}
        let reader = std::thread::spawn(move || io::copy(&mut peer, &mut io::sink()));
        stream.allow(Duration::from_secs(60));
        assert!(stream.write_all(b"abort").is_err());
        drop(stream);
        reader.join().unwrap().unwrap();
    }
}
