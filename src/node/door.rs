//! The node's answers to the wire: whom it admits, and where their instances go.

use std::net::IpAddr;
use std::sync::Arc;

use fimbria_net::{Caller, CommitmentReport, Credentials, Denial, Failure, Handler, Offer};
use fimbria_net::{Refusal, Sink, Status};

use super::callers::Callers;
use super::intake::{Discard, Sender, Spooler};
use super::shared::Shared;
use super::{commitment, wiring};
use crate::ledger::{Event, EventKind, Origin, Party};

pub struct Door {
    shared: Arc<Shared>,
    callers: Callers,
}

impl Door {
    pub fn new(shared: Arc<Shared>, callers: Callers) -> Self {
        Self { shared, callers }
    }

    /// Refreshes the addresses of callers that are known by name.
    pub fn tend(&self) {
        for (name, error) in self.callers.look_up() {
            tracing::warn!(host = name, "cannot look up a caller's address: {error}");
        }
    }

    fn sender(&self, caller: &Caller) -> Option<Sender> {
        let source = self.callers.source(caller)?.to_owned();
        let (ae_title, called_ae_title) = match &caller.credentials {
            Credentials::Dimse { calling_ae_title, called_ae_title } => {
                (Some(calling_ae_title.clone()), called_ae_title.clone())
            }
            Credentials::Stow { .. } => (None, self.shared.config.dicom.ae_title.as_str().into()),
        };
        let party =
            Party { name: source.clone(), ae_title, host: Some(caller.address.to_string()) };
        Some(Sender { party, origin: Origin { source, called_ae_title } })
    }
}

impl Handler for Door {
    fn knows_address(&self, address: IpAddr) -> bool {
        self.callers.knows_address(address)
    }

    fn admit(&self, caller: &Caller) -> Result<(), Denial> {
        if self.callers.source(caller).is_none() && self.callers.committers(caller).is_empty() {
            return Err(Denial::UnknownCaller);
        }
        match &caller.credentials {
            Credentials::Dimse { called_ae_title, .. }
                if !self.shared.config.answers_to(called_ae_title) =>
            {
                Err(Denial::UnknownCalledAeTitle)
            }
            _ => Ok(()),
        }
    }

    fn open(&self, caller: &Caller, offer: &Offer) -> Result<Box<dyn Sink>, Failure> {
        let Some(sender) = self.sender(caller) else {
            let reason = "it is a destination, not a source".to_owned();
            let (address, comment) = (caller.address, reason.clone());
            self.refused(&Refusal {
                address,
                calling_ae_title: None,
                called_ae_title: None,
                transient: false,
                reason,
            });
            return Err(Failure::new(Status::NOT_AUTHORIZED, comment));
        };
        if offer.sop_class_uid == wiring::SLIDE_CLASS {
            Ok(Box::new(Spooler::open(self.shared.clone(), sender, offer.clone())?))
        } else {
            Ok(Box::new(Discard::new(self.shared.clone(), offer)))
        }
    }

    fn committed(&self, caller: &Caller, report: &CommitmentReport) -> Result<(), Failure> {
        match commitment::record(&self.shared, &self.callers.committers(caller), report) {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(Failure::new(Status::UNRECOGNIZED_OPERATION, "no such request is open"))
            }
            Err(error) => {
                tracing::error!("{error}");
                Err(Failure::new(Status::RESOURCE_LIMITATION, "the report could not be recorded"))
            }
        }
    }

    fn refused(&self, refusal: &Refusal) {
        let Refusal { address, calling_ae_title, called_ae_title, reason, .. } = refusal;
        tracing::warn!(%address, calling_ae_title, called_ae_title, reason, "caller refused");
        let (ae_title, host) = (calling_ae_title.clone(), address.to_string());
        let name = ae_title.clone().unwrap_or(host.clone());
        let called = called_ae_title.as_ref().map(|title| format!(" (it called {title:?})"));
        let event =
            Event::new(EventKind::CallerRefused, format!("{reason}{}", called.unwrap_or_default()));
        let peer = Some(Party { name, ae_title, host: Some(host) });
        if let Err(error) = self.shared.write(|tx| tx.audit(Event { peer, ..event })) {
            tracing::error!("{error}");
        }
    }
}
