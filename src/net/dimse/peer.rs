//! An application entity that we call.

use std::time::Duration;

use crate::ClientTls;

#[derive(Clone, Debug)]
pub struct Peer {
    /// `host:port`.
    pub address: String,
    pub calling_ae_title: String,
    pub called_ae_title: String,
    pub tls: Option<ClientTls>,
    /// For connecting, for each 16 KiB sent, and for each answer.
    pub timeout: Duration,
}

impl Peer {
    /// No TLS, 60 s.
    pub fn new(address: &str, calling_ae_title: &str, called_ae_title: &str) -> Self {
        Self {
            address: address.into(),
            calling_ae_title: calling_ae_title.into(),
            called_ae_title: called_ae_title.into(),
            tls: None,
            timeout: Duration::from_secs(60),
        }
    }
}
