//! The audit log's entries in a period.

use std::io::{self, Write};

use fimbria_formats::spreadsheet;
use fimbria_formats::spreadsheet::{Sheet, identifier};

use super::form::{ExportError, Form, heading};
use crate::audit::Period;
use fimbria_ledger::{Break, Entry, Head, Link, Tx};

const COLUMNS: [&str; 13] = [
    "sequence",
    "time",
    "event",
    "slide",
    "user",
    "peer",
    "peer_ae_title",
    "peer_host",
    "detail",
    "bundle_sha256",
    "sop_instance_uids",
    "file_sha256s",
    "hash",
];

/// Writes them even if the chain is broken, and then says where it is.
pub fn entries(
    tx: &Tx<'_>,
    period: &Period,
    form: Form,
    out: &mut impl Write,
) -> Result<Result<Head, Break>, ExportError> {
    let chain = tx.verify_audit(None)?;
    let each = |write: &mut dyn FnMut(Link) -> io::Result<()>| {
        tx.each_link(|link| match period.holds(link.entry.time.0) {
            true => write(link).map_err(ExportError::from),
            false => Ok(()),
        })
    };
    match form {
        Form::Csv => {
            let mut sheet = Sheet::begin(out, &COLUMNS)?;
            each(&mut |link| sheet.row(&cells(link, period)))?;
            sheet.finish()?;
        }
        Form::Json => {
            let mut heading = heading(period);
            heading["head"] = chain.as_ref().ok().map(ToString::to_string).into();
            heading["break"] = chain.as_ref().err().map(ToString::to_string).into();
            // Years of entries need not fit in memory.
            let heading = heading.to_string();
            write!(out, "{},\"entries\":[", heading.strip_suffix('}').unwrap_or(&heading))?;
            let mut separator = "";
            each(&mut |Link { text, hash, .. }| {
                let (separator, hash) =
                    (std::mem::replace(&mut separator, ","), serde_json::json!(hash));
                write!(out, "{separator}\n{{\"hash\":{hash},\"entry\":{text}}}")
            })?;
            writeln!(out, "\n]}}")?;
        }
    }
    Ok(chain)
}

fn cells(link: Link, period: &Period) -> [String; COLUMNS.len()] {
    let Entry { sequence, time, event } = link.entry;
    let free = |value: Option<&str>| value.map(identifier).unwrap_or_default();
    let peer = event.peer.as_ref();
    let uids = event.objects.iter().map(|object| object.sop_instance_uid.as_str());
    let hashes = event.objects.iter().filter_map(|object| Some(object.sha256?.to_string()));
    [
        sequence.to_string(),
        period.local(time.0),
        event.kind.into_str().into(),
        event.slide.map(|slide| slide.to_string()).unwrap_or_default(),
        free(event.user.as_deref()),
        free(peer.map(|peer| peer.name.as_str())),
        free(peer.and_then(|peer| peer.ae_title.as_deref())),
        free(peer.and_then(|peer| peer.host.as_deref())),
        identifier(&event.detail),
        event.bundle_sha256.map(String::from).unwrap_or_default(),
        spreadsheet::text(&Vec::from_iter(uids).join(" ")).into(),
        Vec::from_iter(hashes).join(" "),
        identifier(&link.hash),
    ]
}
