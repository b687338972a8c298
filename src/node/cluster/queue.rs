//! The queue: a JetStream work queue for the pool, with a consumer for each bundle and version.
//! Whoever finds one missing makes it. Nothing here needs more than NATS 2.9.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy};
use async_nats::jetstream::{self, AckKind};
use async_nats::{Client, Subject};
use fimbria_formats::dicom::Sha256;
use futures_util::{StreamExt, TryStreamExt};
use uuid::Uuid;

use super::broker::json;
use super::{Broker, BrokerError, Offer, VERSION};

/// Clears away what no worker ever comes for. A node offers again what it still wants.
const OFFER_LIFE: Duration = Duration::from_secs(86_400);

/// The offers for one bundle, from all nodes.
pub struct Queue(PullConsumer);

/// An offer that the broker has handed to this worker. It hands it to another after a lease
/// without a word.
#[derive(Clone)]
pub struct Ticket {
    pub offer: Offer,
    reply: Subject,
}

impl Broker {
    pub fn offer(&self, bundle: Sha256, offer: &Offer) -> Result<(), BrokerError> {
        let subject = self.jobs_subject(&format!("{}.{}.{}", lane(bundle), offer.node, offer.id));
        self.call(async |client| {
            jetstream::new(client.clone()).publish(subject, json(offer)?).await?.await?;
            Ok(())
        })
    }

    /// The node's offers that the broker holds.
    pub fn offers_of(&self, node: Uuid) -> Result<BTreeSet<Uuid>, BrokerError> {
        self.call(async |client| {
            let filter = self.jobs_subject(&format!("*.{node}.*"));
            let subjects = self.stream(client).await?.info_with_subjects(filter).await?;
            let subjects: Vec<_> = subjects.try_collect().await?;
            Ok(subjects.iter().filter_map(|(it, _)| it.rsplit('.').next()?.parse().ok()).collect())
        })
    }

    pub fn queue(&self, bundle: Sha256) -> Result<Queue, BrokerError> {
        let config = pull::Config {
            durable_name: Some(lane(bundle)),
            filter_subject: self.jobs_subject(&format!("{}.>", lane(bundle))),
            ack_wait: self.lease,
            max_ack_pending: -1,
            ..Default::default()
        };
        self.call(async |client| {
            Ok(Queue(self.stream(client).await?.create_consumer(config).await?))
        })
    }

    /// Does not wait for an offer.
    pub fn take(&self, queue: &Queue) -> Result<Option<Ticket>, BrokerError> {
        self.call(async |_| {
            let mut batch = queue.0.fetch().max_messages(1).messages().await?;
            let Some(message) = batch.next().await.transpose()? else { return Ok(None) };
            let ticket = serde_json::from_slice(&message.payload).ok().zip(message.reply.clone());
            if ticket.is_none() {
                message.ack().await?;
            }
            Ok(ticket.map(|(offer, reply)| Ticket { offer, reply }))
        })
    }

    pub fn keep_alive(&self, ticket: &Ticket) {
        self.acknowledge(ticket, AckKind::Progress);
    }

    pub fn put_back(&self, ticket: &Ticket, delay: Option<Duration>) {
        self.acknowledge(ticket, AckKind::Nak(delay));
    }

    pub fn remove(&self, ticket: &Ticket) {
        self.acknowledge(ticket, AckKind::Ack);
    }

    /// If it is lost, the offer comes round again, and its node says what to do with it.
    fn acknowledge(&self, ticket: &Ticket, kind: AckKind) {
        let _ = self.call(async |it| Ok(it.publish(ticket.reply.clone(), kind.into()).await?));
    }

    async fn stream(&self, client: &Client) -> Result<stream::Stream, async_nats::Error> {
        let config = stream::Config {
            name: format!("fimbria-{}", self.pool),
            subjects: vec![self.jobs_subject(">")],
            retention: RetentionPolicy::WorkQueue,
            max_age: OFFER_LIFE,
            ..Default::default()
        };
        let stream = jetstream::new(client.clone()).get_or_create_stream(config).await;
        Ok(stream.map_err(|error| format!("JetStream gives no queue: {error}"))?)
    }

    fn jobs_subject(&self, rest: &str) -> String {
        format!("fimbria.{}.jobs.{rest}", self.pool)
    }
}

fn lane(bundle: Sha256) -> String {
    format!("{}-{bundle}", VERSION.replace(['.', '+'], "_"))
}
