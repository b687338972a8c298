//! An instance from the wire to the spool. Success means synced and in the ledger.

use std::io::{self, Write};
use std::sync::Arc;

use fimbria_formats::slide::{HeaderError, Instance, Role};
use fimbria_net::{Failure, Offer, Sink, Status};

use super::arrival::Arrival;
use super::register;
use super::rules::receipt::Receipt;
use super::shared::{Shared, contain};
use super::transfers::Transfer;
use crate::ledger::{Event, EventKind, LedgerError, Object, Origin, Party, Received};

pub struct Sender {
    pub party: Party,
    pub origin: Origin,
}

/// Takes a slide's instance.
pub struct Spooler {
    shared: Arc<Shared>,
    sender: Sender,
    offer: Offer,
    file: Arrival,
    transfer: Transfer,
    has_failed: bool,
}

impl Spooler {
    pub fn open(shared: Arc<Shared>, sender: Sender, offer: Offer) -> Result<Self, Failure> {
        let file = require_room(&shared, 0)
            .and_then(|()| shared.folder.scratch_file().map_err(io::Error::other))
            .and_then(Arrival::begin);
        let file =
            file.map_err(|error| refuse(&shared, &sender, &offer, out_of_resources(error)))?;
        let transfer = shared.transfers.begin();
        Ok(Self { shared, sender, offer, file, transfer, has_failed: false })
    }

    /// `None` for a label or an overview: they show the patient's name, and are not kept.
    fn read(&mut self) -> Result<Option<Received>, Failure> {
        let unreadable = |cause: String| Failure::new(Status::CANNOT_UNDERSTAND, cause);
        let header = match Instance::read(self.file.path()) {
            Ok(Instance { header, .. })
                if matches!(header.role, Role::Volume | Role::Thumbnail) =>
            {
                header
            }
            Ok(_) | Err(HeaderError::NotASlide) => return Ok(None),
            Err(error) => return Err(unreadable(error.to_string())),
        };
        if header.sop_instance_uid != self.offer.sop_instance_uid {
            let comment = "the data set has another SOP Instance UID than the request";
            return Err(Failure::new(Status::DOES_NOT_MATCH_SOP_CLASS, comment));
        }
        let (file_sha256, pixel_sha256) = self.file.hashes();
        Ok(Some(Received {
            header,
            file_sha256: file_sha256.map_err(out_of_resources)?,
            pixel_sha256: pixel_sha256.map_err(|error| unreadable(error.to_string()))?,
            size_bytes: self.file.size_bytes().try_into().map_err(out_of_resources)?,
        }))
    }

    fn discard(&self) -> Result<(), LedgerError> {
        let Offer { sop_class_uid, sop_instance_uid, .. } = &self.offer;
        self.shared.write(|tx| {
            tx.count_discarded(sop_class_uid)?;
            tx.audit(Event {
                peer: Some(self.sender.party.clone()),
                objects: vec![Object::new(sop_class_uid, sop_instance_uid, None)],
                ..Event::new(EventKind::Discarded, "A label or an overview, which is not kept.")
            })
        })
    }

    fn keep(&mut self) -> Result<(), Failure> {
        let Some(received) = self.read()? else {
            return self.discard().map_err(out_of_resources);
        };
        match register::instance(&self.shared, &self.sender, &received, &mut self.file) {
            Ok(Receipt::OtherPixels) => Err(Failure::new(
                Status::DUPLICATE_SOP_INSTANCE,
                "other pixels are known under this SOP Instance UID",
            )),
            Ok(_) => Ok(()),
            Err(error) => Err(out_of_resources(error)),
        }
    }
}

impl Write for Spooler {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.has_failed {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let written =
            require_room(&self.shared, bytes.len()).and_then(|()| self.file.append(bytes));
        self.has_failed = written.is_err();
        written.inspect_err(|error| {
            refuse(&self.shared, &self.sender, &self.offer, out_of_resources(error));
        })?;
        self.transfer.note(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Spooler {
    fn commit(mut self: Box<Self>) -> Result<(), Failure> {
        contain(|| Ok::<_, Failure>(self.keep()))
            .unwrap_or_else(|panic| Err(Failure::new(Status::CANNOT_UNDERSTAND, panic)))
            .map_err(|failure| refuse(&self.shared, &self.sender, &self.offer, failure))
    }
}

/// Takes what is no slide. Archives forward everything, our own results included, and would
/// retry for ever what is refused.
pub struct Discard {
    shared: Arc<Shared>,
    sop_class_uid: String,
}

impl Discard {
    pub fn new(shared: Arc<Shared>, offer: &Offer) -> Self {
        Self { shared, sop_class_uid: offer.sop_class_uid.clone() }
    }
}

impl Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Discard {
    fn commit(self: Box<Self>) -> Result<(), Failure> {
        let Self { shared, sop_class_uid } = *self;
        tracing::debug!(sop_class_uid, "discarded what is no slide");
        if let Err(error) = shared.ledger().write(|tx| tx.count_discarded(&sop_class_uid)) {
            tracing::error!("{error}");
        }
        Ok(())
    }
}

fn require_room(shared: &Shared, bytes: usize) -> io::Result<()> {
    let floor_mb = shared.config.storage.min_free_mb;
    if shared.folder.free_bytes()?.saturating_sub(bytes as u64) / 1_000_000 >= floor_mb {
        return Ok(());
    }
    let problem = format!("less than min_free_mb ({floor_mb} MB) is free");
    Err(io::Error::new(io::ErrorKind::StorageFull, problem))
}

fn out_of_resources(cause: impl ToString) -> Failure {
    Failure::new(Status::OUT_OF_RESOURCES, cause.to_string())
}

/// Records the refusal, and hands it back.
fn refuse(shared: &Shared, sender: &Sender, offer: &Offer, failure: Failure) -> Failure {
    let Offer { sop_class_uid, sop_instance_uid, .. } = offer;
    let reason = failure.to_string();
    tracing::warn!(
        source = sender.party.name,
        instance = sop_instance_uid,
        reason,
        "instance refused"
    );
    let recorded = shared.write(|tx| {
        tx.audit(Event {
            slide: tx.instance(sop_instance_uid)?.map(|known| known.slide),
            peer: Some(sender.party.clone()),
            objects: vec![Object::new(sop_class_uid, sop_instance_uid, None)],
            ..Event::new(EventKind::InstanceRefused, reason)
        })
    });
    if let Err(error) = recorded {
        tracing::error!("{error}");
    }
    failure
}
