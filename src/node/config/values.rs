//! Values that are checked as they are read, so that an error points at its line.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::header::HeaderName;
use ipnet::IpNet;
use serde::de::{self, Deserializer, IntoDeserializer};
use serde::{Deserialize, de::value::SeqAccessDeserializer};

/// An Application Entity title (PS3.5 6.2), without the spaces around it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AeTitle(String);

impl AeTitle {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for AeTitle {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let title = text.trim();
        let is_allowed = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'\\';
        if (1..=16).contains(&title.len()) && title.bytes().all(is_allowed) {
            return Ok(Self(title.into()));
        }
        Err(format!("{text:?} is not an AE title: 1 to 16 ASCII characters, and no backslash"))
    }
}

/// `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    text: String,
    host: Hosts,
}

impl Endpoint {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn host(&self) -> &Hosts {
        &self.host
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = match text.trim().parse::<SocketAddr>() {
            Ok(address) => Some((Hosts::Network(address.ip().into()), address.port())),
            Err(_) => (text.trim().split_once(':'))
                .and_then(|(host, port)| Some((Hosts::named(host)?, port.parse().ok()?))),
        };
        match parts {
            Some((host, 1..)) => Ok(Self { text: text.trim().into(), host }),
            _ => Err(format!("{text:?} is not a host and a port, like \"pacs.example:104\"")),
        }
    }
}

/// Where a caller may be.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Hosts {
    Network(Network),
    Named(String),
}

impl Hosts {
    fn named(name: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        // Without a letter it is a mistyped IP address, which a resolver might read as octal.
        let is_name = name.bytes().all(is_allowed) && name.contains(char::is_alphabetic);
        is_name.then(|| Self::Named(name.into()))
    }
}

impl TryFrom<String> for Hosts {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        (Network::parse(text.trim()).map(Self::Network).or(Self::named(text.trim()))).ok_or(
            format!(
                "{text:?} is not an IP address, a network like \"10.1.2.0/24\" or a host name. \
             A source has no port"
            ),
        )
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(formatter),
            Self::Network(Network(one)) if one.prefix_len() == one.max_prefix_len() => {
                one.addr().fmt(formatter)
            }
            Self::Network(Network(network)) => network.fmt(formatter),
        }
    }
}

/// A host name or an IP address as a URL has it, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        match name.parse() {
            Ok(IpAddr::V6(address)) => Ok(Self(format!("[{address}]"))),
            Err(_) if Hosts::named(&name).is_none() => Err(format!(
                "{text:?} is not a host name like \"fimbria.example\", with no scheme or port"
            )),
            _ => Ok(Self(name)),
        }
    }
}

/// One IP address, or all that share a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self).or_else(|_| text.parse::<IpAddr>().map(Self::from)).ok()
    }

    /// Whether it has more than eight addresses.
    pub(super) fn is_wide(&self) -> bool {
        self.0.max_prefix_len() - self.0.prefix_len() > 3
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(text.trim())
            .ok_or(format!("{text:?} is not an IP address, or a network like \"10.1.2.0/24\""))
    }
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().into())
    }
}

pub const DAY: Duration = Duration::from_secs(86_400);
/// Far enough to mean "never", and near enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration(f64::deserialize(deserializer)?, Duration::from_secs(1))
}

pub fn positive_seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Some(seconds(deserializer)?)
        .filter(|time| time.as_millis() > 0)
        .ok_or(de::Error::custom("this time must be 0.001 s or more"))
}

pub fn days<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration(f64::deserialize(deserializer)?, DAY)
}

fn duration<E: de::Error>(count: f64, unit: Duration) -> Result<Duration, E> {
    (Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok())
        .filter(|time| *time <= LONGEST)
        .ok_or(E::custom(format!("{count} is not a time between 0 and 100 years")))
}

/// A route's condition.
pub fn one_or_more<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Some(list(deserializer)?)
        .filter(|items| !items.is_empty())
        .ok_or(de::Error::custom("nothing would match: leave the key out to match all"))
}

/// `"a"` means `["a"]`.
pub fn list<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct Visitor<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a string or a list of strings")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.into_deserializer())?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_any(Visitor(std::marker::PhantomData))
}

pub fn listen<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let problem = format!("{text:?} is not an IP address and a port, like \"0.0.0.0:11112\"");
    text.trim().parse().map_err(|_| de::Error::custom(problem))
}

pub fn header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderName, D::Error> {
    let text = String::deserialize(deserializer)?;
    let problem = format!("{text:?} is not the name of a header, like \"X-Forwarded-User\"");
    text.trim().parse().map_err(|_| de::Error::custom(problem))
}
