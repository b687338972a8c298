//! TLS 1.2 and 1.3 from PEM files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, ServerConfig};

use super::trust::Trust;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Our certificate, then any intermediates. A server needs it; a client may go without.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Authorities, or peers' own certificates. Nothing else is trusted, the system's store
    /// included. A client needs it. A server that has it demands a client certificate.
    pub trusted: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("TLS needs {0}")]
    Missing(&'static str),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("{0:?} is neither a host name nor an IP address")]
    ServerName(String),
    #[error("the certificate and key can't be used: {}", explain(.0))]
    Unusable(#[from] rustls::Error),
}

#[derive(Clone, Debug)]
pub struct ServerTls(Arc<ServerConfig>);

impl ServerTls {
    pub fn load(files: &TlsFiles) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match &files.trusted {
            Some(path) => builder.with_client_cert_verifier(trust(path, None)?),
            None => builder.with_no_client_auth(),
        };
        let (chain, key) =
            files.identity()?.ok_or(TlsError::Missing("a certificate and its key"))?;
        Ok(Self(Arc::new(builder.with_single_cert(chain, key)?)))
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.clone()
    }
}

#[derive(Clone, Debug)]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl ClientTls {
    /// A certificate that an authority vouches for must name `server_name` or, without one, the
    /// host that is dialled.
    pub fn load(files: &TlsFiles, server_name: Option<&str>) -> Result<Self, TlsError> {
        let trusted = files.trusted.as_ref().ok_or(TlsError::Missing("certificates to trust"))?;
        let server_name = server_name.map(name).transpose()?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(trust(trusted, server_name.clone())?);
        let mut config = match files.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        // OpenSSL servers that check client certificates, DCMTK's among them, fail a resumed
        // handshake unless they have set a session context.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self { config: Arc::new(config), server_name })
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        self.config.clone()
    }

    /// `server_name`, unless that is an IP address.
    pub(crate) fn dns_name(&self) -> Option<&str> {
        match &self.server_name {
            Some(ServerName::DnsName(name)) => Some(name.as_ref()),
            _ => None,
        }
    }

    pub(crate) fn name_for(&self, host: &str) -> io::Result<ServerName<'static>> {
        self.server_name.clone().map_or_else(|| name(host), Ok).map_err(io::Error::other)
    }
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl TlsFiles {
    fn identity(&self) -> Result<Option<Identity>, TlsError> {
        match (&self.certificate, &self.key) {
            (None, None) => Ok(None),
            (Some(_), None) => Err(TlsError::Missing("the key of its certificate")),
            (None, Some(_)) => Err(TlsError::Missing("the certificate of its key")),
            (Some(chain), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path)
                    .map_err(|error| unreadable(path, "private key without a password", error))?;
                Ok(Some((certificates(chain)?, key)))
            }
        }
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// For libraries that make TLS settings of their own, and would panic with no provider.
pub fn install_ring() {
    let _ = provider().as_ref().clone().install_default();
}

fn name(text: &str) -> Result<ServerName<'static>, TlsError> {
    ServerName::try_from(text.to_owned()).map_err(|_| TlsError::ServerName(text.to_owned()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(path, "certificate", error))
}

fn trust(path: &Path, server_name: Option<ServerName<'static>>) -> Result<Arc<Trust>, TlsError> {
    let trust = Trust::new(certificates(path)?, server_name, provider());
    trust
        .map(Arc::new)
        .map_err(|error| TlsError::File { path: path.into(), cause: explain(&error) })
}

fn unreadable(path: &Path, wanted: &str, error: pem::Error) -> TlsError {
    let cause = match error {
        pem::Error::Io(error) => error.to_string(),
        _ => format!("holds no {wanted} in PEM form (text that starts with -----BEGIN)"),
    };
    TlsError::File { path: path.into(), cause }
}

/// If it was TLS that failed, says why.
pub fn explain_tls(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref()?;
    Some(format!("TLS failed: {}", explain(error)))
}

fn explain(error: &rustls::Error) -> String {
    use rustls::Error::*;
    let text = error.to_string();
    match error {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "the peer's certificate is not trusted, nor is its issuer".into()
        }
        InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
            "the peer's certificate has expired".into()
        }
        // The verifier's own errors reach us only as text.
        InvalidCertificate(_) if text.contains("CaUsedAsEndEntity") => {
            "the peer's certificate is self-signed or an authority's, and is not trusted".into()
        }
        InvalidCertificate(_) if text.contains("UnsupportedCertVersion") => {
            "a certificate is not X.509 version 3: issue it with a subjectAltName".into()
        }
        NoCertificatesPresented => "the peer showed no certificate".into(),
        InconsistentKeys(_) => "the key does not belong to the certificate".into(),
        InvalidMessage(_) => "the peer does not speak TLS".into(),
        AlertReceived(alert) => format!("the peer refused us or our certificate ({alert:?})"),
        _ => text,
    }
}
