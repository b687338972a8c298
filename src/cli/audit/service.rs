//! The options that name an archive's DICOMweb service.

use std::path::{Path, PathBuf};

use clap::Args;
use fimbria_net::Token;
use fimbria_net::dicomweb::Peer;

use crate::cli::Failure;
use fimbria_node::config::{self, Config, Destination, Link};

#[derive(Args)]
#[command(next_help_heading = "The archive")]
pub struct Service {
    /// One of the node's destinations [default: the only one]
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// Its DICOMweb root, such as https://pacs.example/dicom-web [default: the destination's url]
    #[arg(long)]
    url: Option<String>,
    /// A file that holds a bearer token
    #[arg(long, value_name = "FILE", requires = "url")]
    token_file: Option<PathBuf>,
    /// For https: the archive's certificate or its authority's, in PEM form
    #[arg(long, value_name = "FILE", requires = "url")]
    trusted: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "trusted")]
    certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "trusted")]
    key: Option<PathBuf>,
    /// The name in the archive's certificate, if it is not the URL's host
    #[arg(long, value_name = "NAME", requires = "trusted")]
    server_name: Option<String>,
}

impl Service {
    pub fn is_named(&self) -> bool {
        self.destination.is_some() || self.url.is_some()
    }

    pub fn destination<'a>(&self, config: &'a Config) -> Result<&'a Destination, Failure> {
        let found = match (&self.destination, config.destinations.as_slice()) {
            (Some(name), all) => all.iter().find(|destination| destination.name == *name),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        found.ok_or_else(|| {
            let names = Vec::from_iter(config.destinations.iter().map(|it| it.name.as_str()));
            Failure::usage(format!(
                "name one of the node's destinations with --destination: {names:?}"
            ))
        })
    }

    /// A destination's token and certificates go to its own URL and to no other.
    pub fn peer(&self, config: Option<&Config>) -> Result<Peer, Failure> {
        let peer = match (&self.url, config) {
            (Some(url), _) => self.peer_at(url)?,
            (None, Some(config)) => peer_of(self.destination(config)?, config)?,
            (None, None) => return Err(Failure::usage("--destination needs the node's --config")),
        };
        peer.check_url().map_err(|fault| Failure::usage(format!("the URL {fault}")))?;
        Ok(Peer { timeout: config.map_or(peer.timeout, |config| config.delivery.timeout), ..peer })
    }

    fn peer_at(&self, url: &str) -> Result<Peer, Failure> {
        let tls = self.trusted.clone().map(|trusted| {
            let (certificate, key) = (self.certificate.clone(), self.key.clone());
            config::ClientTls { trusted, certificate, key, server_name: self.server_name.clone() }
        });
        peer(url, self.token_file.as_deref(), tls.as_ref(), Path::new(""))
    }
}

fn peer_of(destination: &Destination, config: &Config) -> Result<Peer, Failure> {
    let Link::Stow { url, token_file } = &destination.link else {
        let name = &destination.name;
        return Err(Failure::usage(format!(
            "destination {name:?} takes C-STORE: give its DICOMweb root with --url"
        )));
    };
    peer(url, token_file.as_deref(), destination.tls.as_ref(), config.folder())
}

/// Paths start at `folder`.
fn peer(
    url: &str,
    token_file: Option<&Path>,
    tls: Option<&config::ClientTls>,
    folder: &Path,
) -> Result<Peer, Failure> {
    let token = token_file.map(|file| folder.join(file));
    let token =
        token.map(|path| Token::read(&path).map_err(Failure::usage_at(&path))).transpose()?;
    let tls = tls.map(|it| it.load(folder).map_err(Failure::usage)).transpose()?;
    Ok(Peer { token, tls, ..Peer::new(url) })
}
