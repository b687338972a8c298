//! Sends audit messages to a syslog collector (PS3.15 A.6 and A.7).

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use super::AuditEvent;
use super::message::{self, Origin};
use crate::transport::Stream;
use crate::{ClientTls, SendError};

const TIMEOUT: Duration = Duration::from_secs(10);
/// In TLS 1.3 a collector refuses our certificate only after our side of the handshake has ended.
const REFUSAL_TIME: Duration = Duration::from_millis(500);

/// Facility 10 (security), with the severities "notice" and "warning".
const PRIORITY_OF_SUCCESS: u8 = 10 * 8 + 5;
const PRIORITY_OF_FAILURE: u8 = 10 * 8 + 4;

#[derive(Clone, Debug)]
pub enum Transport {
    /// RFC 5425.
    Tls(ClientTls),
    /// The same framing, unprotected.
    Tcp,
    /// RFC 5426.
    Udp,
}

/// Connects when it first has something to send, and again after a failure.
pub struct Collector {
    address: String,
    transport: Transport,
    origin: Origin,
    stream: Option<Stream>,
}

impl Collector {
    /// `address` is `host:port`. `source_id` names this node in each message: its AE title.
    pub fn new(address: &str, transport: Transport, source_id: &str) -> Self {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "");
        let origin = Origin { ae_title: source_id.into(), host };
        Self { address: address.into(), transport, origin, stream: None }
    }

    /// After an error, send the same event again later. Syslog has no acknowledgement, so `Ok`
    /// means only that the message left on a connection that was open.
    pub fn send(&mut self, event: &AuditEvent) -> Result<(), SendError> {
        let sent = self.syslog_message(event).and_then(|message| match self.transport {
            Transport::Udp => self.send_datagram(&message),
            _ => self.send_frame(&message),
        });
        sent.map_err(|error| SendError::of_connection(&self.address, &error))
    }

    /// Whether the collector can be reached and accepts us. Over UDP that can't be known.
    pub fn probe(&self) -> Result<(), SendError> {
        let reached = match self.transport {
            Transport::Udp => self.address.to_socket_addrs().map(drop),
            _ => self.connect().map(drop),
        };
        reached.map_err(|error| SendError::of_connection(&self.address, &error))
    }

    fn syslog_message(&self, event: &AuditEvent) -> io::Result<String> {
        let priority = if event.succeeded { PRIORITY_OF_SUCCESS } else { PRIORITY_OF_FAILURE };
        let host = Some(&*self.origin.host).filter(|host| !host.is_empty()).unwrap_or("-");
        let (time, process) = (event.time, std::process::id());
        let xml = message::xml(event, &self.origin)?;
        Ok(format!(
            "<{priority}>1 {time:.3} {host} fimbria {process} DICOM+RFC3881 - \u{feff}{xml}"
        ))
    }

    fn send_frame(&mut self, message: &str) -> io::Result<()> {
        // The first write to a collector that has hung up would succeed, and be lost.
        let open = self
            .stream
            .take()
            .and_then(|mut stream| stream.check_open(Duration::ZERO).is_ok().then_some(stream));
        let mut stream = open.map_or_else(|| self.connect(), Ok)?;
        stream.allow(TIMEOUT);
        stream.write_all(format!("{} {message}", message.len()).as_bytes())?;
        self.stream = Some(stream);
        Ok(())
    }

    fn connect(&self) -> io::Result<Stream> {
        let Transport::Tls(tls) = &self.transport else {
            return Stream::connect(&self.address, None, TIMEOUT);
        };
        let mut stream = Stream::connect(&self.address, Some(tls), TIMEOUT)?;
        stream.check_open(REFUSAL_TIME).map(|()| stream)
    }

    fn send_datagram(&self, message: &str) -> io::Result<()> {
        let to = self.address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        UdpSocket::bind((any, 0))?.send_to(message.as_bytes(), to).map(drop)
    }
}
