//! What a file means that comes under a known UID.

use std::collections::BTreeSet;

use dicom_dictionary_std::tags;

use super::details::{Detail, Details};
use super::{Arrival, InstanceRecord};
use crate::event::Refusal;
use crate::policy::Policy;

/// A slide's instances are corrected alike, so a few of them tell as much as thousands.
const FELLOWS_ASKED: usize = 8;
const PATIENT_ID: Detail = Detail::Attribute(tags::PATIENT_ID);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    /// Nothing that a result rests on or copies has changed.
    Repeated,
    /// The same pixels under other details.
    Corrected,
    /// It is from before another source's correction, and brings nothing else of weight.
    Stale,
}

/// A file with other details than the node has.
struct OtherCopy<'a> {
    details: &'a Details,
    sender: &'a str,
    policy: &'a Policy,
}

impl OtherCopy<'_> {
    /// Whether a source other than the sender has corrected the record's version at this index, or a
    /// later one: in this detail, or with `None` in any.
    fn is_overruled(&self, record: &InstanceRecord, index: usize, detail: Option<Detail>) -> bool {
        let later = record.earlier[index + 1..].iter().map(|it| (&it.source, it.details.as_ref()));
        let later = later.chain([(&record.source, Some(&record.received.details))]);
        record.earlier[index..].iter().zip(later).any(|(before, (source, after))| {
            let compared = before.details.as_ref().zip(after).zip(detail);
            source != self.sender
                && self.policy.may_correct(source)
                && compared.is_none_or(|((a, b), it)| a.differences(b).contains(&it))
        })
    }

    /// Whether it takes back what another source has corrected in the record, or drops it.
    fn undoes(&self, record: &InstanceRecord, detail: Detail) -> bool {
        let is_like_it =
            |old: &Details| old.agrees_on(detail, self.details) || !self.details.states(detail);
        let last =
            record.earlier.iter().rposition(|it| it.details.as_ref().is_some_and(is_like_it));
        last.is_some_and(|index| self.is_overruled(record, index, Some(detail)))
    }
}

impl InstanceRecord {
    /// `fellows` are the instances of its slide. One of them may have had a version that this one
    /// gets only now, from a slow source.
    pub(crate) fn classify<'a>(
        &self,
        arrival: &Arrival,
        fellows: impl Iterator<Item = &'a Self>,
        policy: &Policy,
    ) -> Result<Receipt, Refusal> {
        let (known, new) = (&self.received.details, &arrival.received.details);
        if self.received.file_sha256 == arrival.received.file_sha256 {
            return Ok(Receipt::Repeated);
        } else if self.received.pixel_sha256 != arrival.received.pixel_sha256 {
            return Err(Refusal::OtherPixels);
        }
        let (changed, sender) = (known.differences(new), arrival.origin.source.as_str());
        let is_only_sender =
            self.source == sender && self.origins.iter().all(|it| it.source == sender);
        if changed.is_empty() {
            return Ok(Receipt::Repeated);
        } else if !policy.may_correct(sender) && !is_only_sender {
            return Ok(Receipt::Stale);
        }
        let copy = OtherCopy { details: new, sender, policy };
        let fellows =
            fellows.filter(|it| !it.earlier.is_empty() && it.source != sender && it.id != self.id);
        let fellows = Vec::from_iter(fellows.take(FELLOWS_ASKED));
        let (undone, own): (BTreeSet<_>, BTreeSet<_>) = changed.into_iter().partition(|&detail| {
            let has_other_value =
                |it: &Self| it.received.details.differences(new).contains(&detail);
            copy.undoes(self, detail)
                || (detail.is_only_copied()
                    && fellows.iter().any(|it| has_other_value(it) && copy.undoes(it, detail)))
        });
        if undone.is_empty() {
            return self.classify_after_unknown_versions(arrival, &copy, &own);
        }

        // Gateways add attributes as they pass a file on, the patient's issuer among them.
        let is_replaced = |it: Detail| known.states(it) && new.states(it);
        let issuer = Detail::Attribute(tags::ISSUER_OF_PATIENT_ID);
        let weighs = |it: Detail| it.is_essential() && (it != issuer || is_replaced(it));
        // An archive's own copy, which lacks what a gateway added, must be able to restore pixels.
        let restores_pixels = !self.spooled && undone.iter().all(|it| !new.states(*it));
        let (mut undone, own) =
            (undone.into_iter().filter(|it| weighs(*it)).peekable(), own.iter().copied());
        if undone.peek().is_none() {
            let brings_change =
                own.clone().any(|it| is_replaced(it) || (weighs(it) && it.is_only_copied()));
            return Ok(if brings_change || restores_pixels {
                Receipt::Corrected
            } else {
                Receipt::Stale
            });
        }
        let is_change = |it: Detail| is_replaced(it) || (it == PATIENT_ID && new.states(it));
        let mut replaced = own.filter(|it| weighs(*it) && is_change(*it)).peekable();
        if replaced.peek().is_none() {
            Ok(Receipt::Stale)
        } else if undone.all(|it| !new.states(it)) && replaced.all(Detail::is_only_copied) {
            // It names another patient or case, and only lacks what was added for the old one.
            Ok(Receipt::Corrected)
        } else {
            Err(Refusal::UndoesCorrection)
        }
    }

    /// Of a version from a ledger before format 3, only the sender and the file's hash are known.
    fn classify_after_unknown_versions(
        &self,
        arrival: &Arrival,
        copy: &OtherCopy<'_>,
        changed: &BTreeSet<Detail>,
    ) -> Result<Receipt, Refusal> {
        let unknown = self.earlier.iter().enumerate().filter(|(_, it)| it.details.is_none());
        let overruled = Vec::from_iter(
            unknown.filter(|(at, _)| copy.is_overruled(self, *at, None)).map(|it| it.1),
        );
        let is_only_copied =
            changed.iter().all(|it| it.is_only_copied() || !self.received.details.states(*it));
        if overruled.iter().any(|old| old.file_sha256 == arrival.received.file_sha256) {
            Ok(Receipt::Stale)
        } else if overruled.is_empty() {
            Ok(Receipt::Corrected)
        } else if self.source == copy.sender {
            // It may have been the last only because it added something to the corrected file.
            if changed.contains(&PATIENT_ID) {
                Err(Refusal::UndoesCorrection)
            } else {
                Ok(Receipt::Corrected)
            }
        } else if is_only_copied && overruled.iter().any(|old| old.source == copy.sender) {
            Ok(Receipt::Stale)
        } else {
            Err(Refusal::UndoesCorrection)
        }
    }
}
