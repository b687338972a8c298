//! The files of a TLS connection. Their paths start at the folder of the configuration.

use std::path::{Path, PathBuf};

use fimbria_net::{self as net, TlsError, TlsFiles};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, callers must show a certificate.
    pub trusted: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    pub trusted: PathBuf,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The name in the peer's certificate, if it is not the host that is dialled.
    pub server_name: Option<String>,
}

impl ServerTls {
    pub fn load(&self, folder: &Path) -> Result<net::ServerTls, TlsError> {
        net::ServerTls::load(&TlsFiles {
            certificate: Some(folder.join(&self.certificate)),
            key: Some(folder.join(&self.key)),
            trusted: self.trusted.as_ref().map(|file| folder.join(file)),
        })
    }
}

impl ClientTls {
    pub fn load(&self, folder: &Path) -> Result<net::ClientTls, TlsError> {
        let files = TlsFiles {
            certificate: self.certificate.as_ref().map(|file| folder.join(file)),
            key: self.key.as_ref().map(|file| folder.join(file)),
            trusted: Some(folder.join(&self.trusted)),
        };
        net::ClientTls::load(&files, self.server_name.as_deref())
    }
}
