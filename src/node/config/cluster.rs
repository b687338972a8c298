//! `[cluster]`: the broker and the store, which a node and its workers state alike.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use serde::{Deserialize, Serialize};

use super::ClientTls;
use super::rules::require;
use super::sections::secs;
use super::values::{list, positive_seconds};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// Nodes and workers of different pools never meet, though they share a broker and a store.
    #[serde(default = "default_pool")]
    pub pool: Name,
    /// A worker that is silent for this long loses its job.
    #[serde(rename = "lease_s", deserialize_with = "positive_seconds", default = "secs::<30>")]
    pub lease: Duration,
    pub broker: Broker,
    pub store: Store,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    #[serde(rename = "url", deserialize_with = "list")]
    pub urls: Vec<String>,
    pub tls: Option<ClientTls>,
    #[serde(default)]
    clear_text: bool,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
}

/// A folder, or a bucket at a URL.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub folder: Option<PathBuf>,
    #[serde(default)]
    pub url: String,
    #[serde(default)]
    pub bucket: String,
    pub region: Option<String>,
    pub tls: Option<ClientTls>,
    #[serde(default)]
    clear_text: bool,
    pub access_key_id: Option<String>,
    pub secret_access_key_file: Option<PathBuf>,
    #[serde(rename = "timeout_s", deserialize_with = "positive_seconds", default = "secs::<60>")]
    pub timeout: Duration,
}

impl Cluster {
    pub(super) fn check(&self) -> Result<(), String> {
        require(self.lease >= secs::<1>(), "[cluster] lease_s must be 1 or more")?;
        require(!self.pool.0.contains('.'), "[cluster] pool can't hold a dot")?;
        self.broker.check().map_err(|problem| format!("[cluster.broker] {problem}"))?;
        self.store.check().map_err(|problem| format!("[cluster.store] {problem}"))
    }
}

impl Broker {
    fn check(&self) -> Result<(), String> {
        require(!self.urls.is_empty(), "url is empty: name a server")?;
        let logins = [&self.password_file, &self.token_file, &self.credentials_file];
        require(
            logins.iter().filter(|file| file.is_some()).count() <= 1,
            "give only one of password_file, token_file and credentials_file",
        )?;
        (self.urls.iter())
            .try_for_each(|url| check_url(url, ["nats", "tls"], &self.tls, self.clear_text))
    }
}

impl Store {
    fn check(&self) -> Result<(), String> {
        let either = "give url and bucket for S3, or folder alone";
        if let Some(folder) = &self.folder {
            require(!folder.as_os_str().is_empty(), "folder is empty: name one")?;
            return require(
                self.url.is_empty() && self.bucket.is_empty() && self.tls.is_none(),
                either,
            );
        }
        require(!self.url.is_empty() && !self.bucket.is_empty(), either)?;
        Name::try_from(self.bucket.clone()).map_err(|problem| format!("bucket: {problem}"))?;
        require(
            self.tls.as_ref().is_none_or(|tls| tls.server_name.is_none()),
            "tls takes no server_name: put the certificate's name in url",
        )?;
        check_url(&self.url, ["http", "https"], &self.tls, self.clear_text)
    }
}

/// No message quotes the URL, which may hold a password.
fn check_url(
    text: &str,
    [clear, secure]: [&str; 2],
    tls: &Option<ClientTls>,
    allows_clear_text: bool,
) -> Result<(), String> {
    require(!text.contains('@'), "a password in url would reach the logs: put it in a file")?;
    let form = format!("url must look like \"{secure}://host:port\" or \"{clear}://host:port\"");
    let url = text.parse::<Uri>().map_err(|_| form.clone())?;
    let (scheme, host) = (url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
    let has_sound_port = url.port().is_some() || url.authority().is_some_and(|all| all == host);
    let is_bare = url.path() == "/" && url.query().is_none();
    require([clear, secure].contains(&scheme) && has_sound_port && is_bare, &form)?;
    if scheme == secure {
        return require(
            tls.is_some(),
            &format!("{secure}:// needs tls = {{ trusted = \"FILE\" }}"),
        );
    }
    require(tls.is_none(), &format!("with tls, url must start with {secure}://"))?;
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    require(
        allows_clear_text || host == "localhost" || address.is_ok_and(|it| it.is_loopback()),
        &format!(
            "{host} would be reached in clear text: use {secure}:// and tls or, on a network \
             that you trust, add clear_text = true"
        ),
    )
}

/// Safe in a subject, a key, a log and a metric's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..=100).contains(&text.len()) && text.bytes().all(is_allowed) {
            return Ok(Self(text));
        }
        Err(format!(
            "{text:?} is not a name: 1 to 100 ASCII letters, digits, \"-\", \"_\" or \".\""
        ))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

fn default_pool() -> Name {
    Name("fimbria".into())
}
