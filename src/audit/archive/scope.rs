//! Which results an audit of an archive looks at.

use std::str::FromStr;

use crate::audit::Period;
use crate::audit::parameters::BundleName;

pub struct Scope<'a> {
    /// The name under which the node delivers to this archive.
    pub destination: &'a str,
    /// The names under which it did so earlier.
    pub former_names: &'a [String],
    /// The names, of today or earlier, that stand for other archives.
    pub other_names: &'a [String],
    pub bundle: Option<&'a BundleChoice>,
    pub period: &'a Period,
}

/// `NAME`, `NAME@VERSION`, or the start of a bundle's hash.
#[derive(Clone, Debug)]
pub struct BundleChoice(pub(super) String);

impl FromStr for BundleChoice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.into()))
    }
}

impl Scope<'_> {
    pub(super) fn is_here(&self, name: &str) -> bool {
        name == self.destination || self.former_names.iter().any(|it| it == name)
    }

    pub(super) fn is_lost(&self, name: &str) -> bool {
        !self.is_here(name) && !self.other_names.iter().any(|it| it == name)
    }

    pub(super) fn holds(&self, bundle: &BundleName, created: jiff::Timestamp) -> bool {
        self.period.holds(created) && self.holds_bundle(bundle)
    }

    pub(super) fn holds_bundle(&self, BundleName { name, version, sha256 }: &BundleName) -> bool {
        const SHORTEST_HASH: usize = 8;
        self.bundle.is_none_or(|BundleChoice(choice)| {
            choice == name
                || *choice == format!("{name}@{version}")
                || (choice.len() >= SHORTEST_HASH
                    && sha256.to_string().starts_with(&choice.to_lowercase()))
        })
    }
}
