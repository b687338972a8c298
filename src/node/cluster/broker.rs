//! The connection to NATS, and the messages that it passes on without keeping them.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::response::Response;
use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, Message, RequestErrorKind, jetstream,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::{Presence, Report, Ruling, SetupError, access, root_cause};
use crate::config::{self, Name};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(5);

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the broker at {address}: {problem}")]
pub struct BrokerError {
    address: String,
    problem: String,
}

/// What comes of asking a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    Ruled(Ruling),
    /// The broker knows of no such node.
    Absent,
    Silent,
}

pub struct Broker {
    pub(super) pool: Name,
    pub(super) lease: Duration,
    urls: Vec<String>,
    timeout: Duration,
    runtime: Handle,
    /// Locked while the first connection is tried.
    options: Mutex<ConnectOptions>,
    /// Once made, it reconnects and subscribes again by itself.
    client: OnceLock<Client>,
    /// Why it last failed to reconnect.
    refusal: Arc<Mutex<String>>,
}

impl Broker {
    pub(super) fn new(
        settings: &config::Cluster,
        folder: &Path,
        runtime: Handle,
    ) -> Result<Self, SetupError> {
        let (stated, lease) = (&settings.broker, settings.lease);
        let timeout = lease.min(LONGEST_TIMEOUT);
        let refusal = Arc::<Mutex<String>>::default();
        let noted = refusal.clone();
        let mut options = access::broker_login(stated, folder)?
            .name("fimbria")
            .ignore_discovered_servers()
            .event_callback(move |event| {
                match event {
                    Event::ClientError(error) => *noted.lock() = format!(" ({error})"),
                    Event::ServerError(error) => *noted.lock() = format!(" ({error})"),
                    Event::Connected => noted.lock().clear(),
                    _ => {}
                }
                std::future::ready(())
            })
            .connection_timeout(LONGEST_TIMEOUT)
            .request_timeout(Some(timeout))
            .ping_interval(timeout)
            .reconnect_delay_callback(move |tries| super::beat(lease) * u32::from(tries > 1));
        if let Some(tls) = &stated.tls {
            options = options.require_tls(true).tls_client_config(access::tls(tls, folder)?);
            if let Some(name) = &tls.server_name {
                options = options.tls_server_name(name);
            }
        }
        // For a server that demands TLS unasked, the library makes settings of its own.
        fimbria_net::install_ring();
        let (pool, urls) = (settings.pool.clone(), stated.urls.clone());
        let (options, client) = (options.into(), OnceLock::new());
        Ok(Self { pool, lease, urls, timeout, runtime, options, client, refusal })
    }

    pub fn address(&self) -> String {
        self.urls.join(", ")
    }

    /// Rises with each new connection.
    pub fn connections(&self) -> u64 {
        self.client.get().map_or(0, |it| it.statistics().connects.load(Ordering::Relaxed))
    }

    pub fn is_connected(&self) -> bool {
        self.client.get().is_some_and(|client| client.connection_state() == State::Connected)
    }

    pub fn probe(&self) -> Result<String, BrokerError> {
        self.call(async |client| {
            // The library's own call fails on what NATS 2.9 answers.
            let account = jetstream::new(client.clone()).request("INFO", &()).await;
            if !matches!(account, Ok(Response::Ok(IgnoredAny))) {
                Err("it has no JetStream for this login: start it with --jetstream")?;
            }
            let version = client.server_info().version;
            Ok(format!("{} is NATS {version}, with JetStream", self.address()))
        })
    }

    pub fn announce(&self, presence: &Presence) -> Result<(), BrokerError> {
        self.call(async |client| {
            client.publish(self.workers_subject(), json(presence)?).await?;
            Ok(client.flush().await?)
        })
    }

    /// Calls `hear` with each worker's announcements from now on. It must not block.
    pub fn watch_workers(
        &self,
        hear: impl Fn(Presence) + Send + 'static,
    ) -> Result<(), BrokerError> {
        self.listen(self.workers_subject(), move |message| {
            serde_json::from_slice(&message.payload).map(&hear).unwrap_or_default();
            None
        })
    }

    pub fn report(&self, node: Uuid, report: &Report) -> Result<Reply, BrokerError> {
        self.ask(node, report)
    }

    /// To learn whether it is at work.
    pub fn call_node(&self, node: Uuid) -> Result<Reply, BrokerError> {
        self.ask(node, &())
    }

    /// Replies to each report for `node` from now on. `rule` must not block.
    pub fn take_reports(
        &self,
        node: Uuid,
        rule: impl Fn(Report) -> Ruling + Send + 'static,
    ) -> Result<(), BrokerError> {
        self.listen(self.node_subject(node), move |message| {
            Some(serde_json::from_slice(&message.payload).map_or(Ruling::Drop, &rule))
        })
    }

    fn ask(&self, node: Uuid, what: &impl Serialize) -> Result<Reply, BrokerError> {
        self.call(async |client| match client.request(self.node_subject(node), json(what)?).await {
            Ok(reply) => Ok(Reply::Ruled(serde_json::from_slice(&reply.payload)?)),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => Ok(Reply::Absent),
            Err(error) if error.kind() == RequestErrorKind::TimedOut => Ok(Reply::Silent),
            Err(error) => Err(error.into()),
        })
    }

    fn listen(
        &self,
        subject: String,
        hear: impl Fn(&Message) -> Option<Ruling> + Send + 'static,
    ) -> Result<(), BrokerError> {
        self.call(async |client| {
            let (mut messages, client) = (client.subscribe(subject).await?, client.clone());
            tokio::spawn(async move {
                while let Some(message) = messages.next().await {
                    let ruling = hear(&message).and_then(|ruling| json(&ruling).ok());
                    if let Some((reply, ruling)) = message.reply.zip(ruling) {
                        // A worker that gets no ruling asks again.
                        let _ = client.publish(reply, ruling).await;
                    }
                }
            });
            Ok(())
        })
    }

    fn workers_subject(&self) -> String {
        format!("fimbria.{}.workers", self.pool)
    }

    fn node_subject(&self, node: Uuid) -> String {
        format!("fimbria.{}.nodes.{node}", self.pool)
    }

    /// Fails at once while there is no connection, so that no stale message waits for the next.
    pub(super) fn call<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Cause>,
    ) -> Result<T, BrokerError> {
        let called = self.connect().and_then(|client| {
            let limited = async { tokio::time::timeout(self.timeout * 2, work(client)).await };
            let done = self.runtime.block_on(limited).map_err(|_| "it does not answer")?;
            done.map_err(|error| error.to_string())
        });
        called.map_err(|problem| BrokerError { address: self.address(), problem })
    }

    fn connect(&self) -> Result<&Client, String> {
        let options = self.options.lock();
        match self.client.get() {
            Some(client) if self.is_connected() => return Ok(client),
            Some(_) => return Err(format!("the connection is lost{}", self.refusal.lock())),
            None => {}
        }
        match self.runtime.block_on(options.clone().connect(&self.urls)) {
            Ok(client) => Ok(self.client.get_or_init(|| client)),
            Err(error) => Err(match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    "it refuses this login".into()
                }
                _ => root_cause(&error),
            }),
        }
    }
}

pub(super) fn json<Payload: From<Vec<u8>>>(value: &impl Serialize) -> serde_json::Result<Payload> {
    serde_json::to_vec(value).map(Payload::from)
}
