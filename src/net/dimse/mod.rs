//! DICOM's own protocol: Verification, Storage and Storage Commitment.

mod acceptor;
mod association;
mod command;
mod commitment;
mod implicit;
mod link;
mod negotiation;
mod peer;
mod services;

pub use acceptor::{Acceptor, AcceptorSettings};
pub use peer::Peer;

use super::elements::Vr;

pub(super) fn parse_untrusted(bytes: &[u8]) {
    let _ = command::Command::parse(bytes);
    let _ = commitment::parse_report(bytes, Vr::Implicit);
    let _ = commitment::parse_report(bytes, Vr::Explicit);
    let _ = link::parse_pdu(bytes);
}
