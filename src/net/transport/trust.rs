//! Which certificates are trusted: those that a listed authority has issued, and those that are
//! listed themselves. Archives are often set up by exchanging self-signed certificates, which the
//! rules of the web would refuse.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

#[derive(Debug)]
pub struct Trust {
    listed: Vec<CertificateDer<'static>>,
    /// What a server's certificate must name, if not the host that is dialled.
    server_name: Option<ServerName<'static>>,
    servers: Arc<WebPkiServerVerifier>,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    pub fn new(
        listed: Vec<CertificateDer<'static>>,
        server_name: Option<ServerName<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        listed.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        let roots = Arc::new(roots);
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider);
        let general =
            |error: rustls::server::VerifierBuilderError| Error::General(error.to_string());
        Ok(Self {
            listed,
            server_name,
            servers: servers.build().map_err(general)?,
            clients: clients.build().map_err(general)?,
        })
    }

    /// A listed certificate needs no issuer or name, but must be in date, which the verifier
    /// checks first. The handshake's signature still has to prove that the peer holds its key.
    fn accept_if_listed(
        &self,
        certificate: &CertificateDer<'_>,
        error: Error,
    ) -> Result<(), Error> {
        use CertificateError::*;
        match error {
            Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            ) => Err(error),
            _ if self.listed.iter().any(|listed| listed == certificate) => Ok(()),
            _ => Err(error),
        }
    }
}

/// The methods that both of rustls's verifier traits have.
macro_rules! check_signatures_as_usual {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.servers.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.servers.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.servers.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name = self.server_name.as_ref().unwrap_or(name);
        self.servers.verify_server_cert(certificate, intermediates, name, ocsp, now).or_else(
            |error| {
                self.accept_if_listed(certificate, error).map(|()| ServerCertVerified::assertion())
            },
        )
    }

    check_signatures_as_usual!();
}

impl ClientCertVerifier for Trust {
    /// No hint, or a client whose own certificate is listed might not offer it.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.clients.verify_client_cert(certificate, intermediates, now).or_else(|error| {
            self.accept_if_listed(certificate, error).map(|()| ClientCertVerified::assertion())
        })
    }

    check_signatures_as_usual!();
}
