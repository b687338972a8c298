//! Which node made a report, where several send to one archive.

use std::collections::BTreeSet;

use crate::audit::parameters::Parameters;

/// Of the reports that a restored ledger lacks.
pub struct Authors {
    /// As `Tx::node_name` gives it.
    name: String,
    /// What the operator says of those who can't be told.
    own: Vec<String>,
    foreign: Vec<String>,
    pub passed_over: BTreeSet<String>,
    pub in_doubt: BTreeSet<String>,
}

impl Authors {
    pub fn new(name: String, own: Vec<String>, foreign: Vec<String>) -> Self {
        Self { name, own, foreign, passed_over: BTreeSet::new(), in_doubt: BTreeSet::new() }
    }

    /// Whether this node is known to have made it. Notes who else did.
    pub(super) fn claim(&mut self, report: &Parameters) -> bool {
        let (author, may_be_ours) = match &report.node {
            Some(node) => (node.clone(), resembles(node, &self.name)),
            None => (report.software.replace(' ', "-"), true),
        };
        if author == self.name || self.own.contains(&author) {
            return true;
        }
        let is_in_doubt = may_be_ours && !self.foreign.contains(&author);
        if is_in_doubt { &mut self.in_doubt } else { &mut self.passed_over }.insert(author);
        false
    }

    pub(super) fn is_own(&self, report: &Parameters) -> bool {
        report.node.as_ref().is_some_and(|node| *node == self.name || self.own.contains(node))
    }

    pub fn require_certainty(&self) -> Result<(), String> {
        if self.in_doubt.is_empty() {
            return Ok(());
        }
        Err(format!(
            "this node is {}, and it can't be told whether it made the later reports by {}. It \
             may have had another AE title, an empty data folder or an older release; or they are \
             from another node or from `analyze`. Give each of these names to --own or to --foreign",
            self.name,
            Vec::from_iter(self.in_doubt.iter().map(String::as_str)).join(", ")
        ))
    }
}

/// Whether they share the AE title or the ledger.
fn resembles(one: &str, other: &str) -> bool {
    let parts = one.rsplit_once('/').zip(other.rsplit_once('/'));
    parts.is_none_or(|(one, other)| one.0 == other.0 || one.1 == other.1)
}
