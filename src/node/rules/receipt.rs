//! What an instance means, given what is already known under its UID.

use fimbria_formats::slide::Header;

use crate::ledger::Received;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    New,
    /// Nothing that a result rests on or copies has changed.
    Repeated,
    /// The same pixels under other details.
    Corrected,
    OtherPixels,
}

pub fn classify(known: Option<&Received>, new: &Received) -> Receipt {
    let Some(known) = known else { return Receipt::New };
    // An archive may store with implicit what it was sent with explicit VR.
    let transfer_syntax_uid = known.header.transfer_syntax_uid.clone();
    let scanner = known.header.scanner.clone();
    if known.file_sha256 == new.file_sha256 {
        Receipt::Repeated
    } else if known.pixel_sha256 != new.pixel_sha256 {
        Receipt::OtherPixels
    } else if known.header == (Header { transfer_syntax_uid, scanner, ..new.header.clone() }) {
        Receipt::Repeated
    } else {
        Receipt::Corrected
    }
}
