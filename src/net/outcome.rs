//! What became of a file that was sent.

use std::io;

use super::Status;
use super::transport::explain_tls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored,
    /// Stored: it must not be sent again.
    StoredWithWarning(Status),
    /// A processing failure or "cannot understand", which archives also answer when their own
    /// database is at fault. The files after it are still sent.
    Faltered(Status),
    Failed(SendError),
}

/// Each holds a sentence for the operator. None quotes free text from the peer, which might name
/// a patient.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The peer will not take this: its class or syntax is not accepted, or the status is a
    /// failure. So is a file that is not readable as DICOM. The files after it are still sent.
    #[error("{0}")]
    Refused(String),
    /// The peer will not talk to us: a permanent rejection of the association, a certificate
    /// that one side distrusts, HTTP 401, 403 or 404. It says nothing of the file, and lasts
    /// until someone changes a configuration. The files after it get the same error, unsent.
    #[error("{0}")]
    Denied(String),
    /// No connection, a timeout, an abort, a transient rejection, out of resources, HTTP 5xx.
    /// The files after it get the same error, unsent.
    #[error("{0}")]
    Outage(String),
}

impl Outcome {
    /// What a status says of the instance that it answers.
    pub(super) fn of_status(status: Status) -> Self {
        match SendError::check(status) {
            // The answer to a repeat, from an archive whose first answer was lost.
            Err(_) if status == Status::DUPLICATE_SOP_INSTANCE => Self::StoredWithWarning(status),
            Err(SendError::Refused(_)) if matches!(status.0, 0x0110 | 0xC000..=0xCFFF) => {
                Self::Faltered(status)
            }
            Err(error) => Self::Failed(error),
            Ok(()) if status.is_warning() => Self::StoredWithWarning(status),
            Ok(()) => Self::Stored,
        }
    }

    /// Sends each item in turn, until the peer proves out of reach.
    pub(super) fn of_each<T>(
        items: impl IntoIterator<Item = T>,
        mut send: impl FnMut(T) -> Result<Self, SendError>,
    ) -> impl Iterator<Item = Self> {
        let mut lasting = None;
        let outcome_of = move |item| {
            let outcome =
                lasting.clone().unwrap_or_else(|| send(item).unwrap_or_else(Self::Failed));
            if let Self::Failed(SendError::Denied(_) | SendError::Outage(_)) = outcome {
                lasting = Some(outcome.clone());
            }
            outcome
        };
        items.into_iter().map(outcome_of)
    }
}

impl SendError {
    /// Passes a success or a warning.
    pub(super) fn check(status: Status) -> Result<(), Self> {
        if status == Status::SUCCESS || status.is_warning() {
            return Ok(());
        }
        let sentence = format!("the peer answered with {status}");
        Err(if status.is_transient() { Self::Outage(sentence) } else { Self::Refused(sentence) })
    }

    /// A failure of the connection to `address`.
    pub(super) fn of_connection(address: &str, error: &io::Error) -> Self {
        match explain_tls(error) {
            Some(cause) => Self::Denied(format!("{address}: {cause}")),
            None => Self::Outage(format!("{address}: {error}")),
        }
    }
}
