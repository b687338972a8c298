//! The places in a store that this node has used, which the ledger remembers so that none is left
//! with slides in it. Each start has a new one: a restored copy of a node then never shares the
//! original's.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::Store;
use fimbria_ledger::{Result, Tx};

const PREFIXES: &str = "cluster_homes";
/// So many are swept though they were found empty, since a worker may write there late.
const EMPTY_PREFIXES_KEPT: usize = 4;

#[derive(Default, Serialize, Deserialize)]
pub struct StorePrefixes(Vec<Prefix>);

#[derive(Serialize, Deserialize)]
struct Prefix {
    node: Uuid,
    /// The store's address, the pool and the node.
    address: String,
    is_empty: bool,
    /// Whether the operator has been told that it is out of reach.
    is_told: bool,
}

impl StorePrefixes {
    pub fn load(tx: &Tx<'_>) -> Result<Self> {
        Ok(tx.memo(PREFIXES)?.unwrap_or_default())
    }

    /// At each start, with the store if there is a cluster.
    pub fn begin(tx: &Tx<'_>, store: Option<&Store>) -> Result<()> {
        let mut prefixes = Self::load(tx)?;
        prefixes.warnings(store).for_each(|warning| tracing::warn!("{warning}"));
        let mut empty = prefixes.0.iter().filter(|prefix| prefix.is_empty).count();
        prefixes.0.retain_mut(|prefix| {
            prefix.is_told |= !prefix.is_in(store);
            let is_dropped = prefix.is_empty && empty > EMPTY_PREFIXES_KEPT;
            empty -= usize::from(is_dropped);
            !is_dropped
        });
        tx.set_memo(PREFIXES, &prefixes)
    }

    /// Once the store has its marker, and before any slide goes there.
    pub fn add(tx: &Tx<'_>, store: &Store, node: Uuid) -> Result<()> {
        let (mut prefixes, address) = (Self::load(tx)?, store.address_of(node));
        prefixes.0.push(Prefix { node, address, is_empty: false, is_told: false });
        tx.set_memo(PREFIXES, &prefixes)
    }

    pub fn note_empty(tx: &Tx<'_>, node: Uuid) -> Result<()> {
        let mut prefixes = Self::load(tx)?;
        prefixes.0.iter_mut().for_each(|prefix| prefix.is_empty |= prefix.node == node);
        tx.set_memo(PREFIXES, &prefixes)
    }

    pub fn forget(tx: &Tx<'_>, node: Uuid) -> Result<()> {
        let mut prefixes = Self::load(tx)?;
        prefixes.0.retain(|prefix| prefix.node != node);
        tx.set_memo(PREFIXES, &prefixes)
    }

    pub fn has_used(&self, store: &Store) -> bool {
        self.within(store).next().is_some()
    }

    /// Each with whether it was last found empty.
    pub fn within(&self, store: &Store) -> impl Iterator<Item = (Uuid, bool)> {
        self.0.iter().filter(move |it| it.is_in(Some(store))).map(|it| (it.node, it.is_empty))
    }

    /// A sentence for each that may hold slides, and that the configuration no longer leads to.
    pub fn warnings(&self, store: Option<&Store>) -> impl Iterator<Item = String> {
        let strays =
            self.0.iter().filter(move |it| !it.is_empty && !it.is_told && !it.is_in(store));
        strays.map(|Prefix { address, .. }| {
            format!(
                "{address} may still hold slides, and this node no longer looks there. Delete it"
            )
        })
    }
}

impl Prefix {
    fn is_in(&self, store: Option<&Store>) -> bool {
        store.is_some_and(|store| store.address_of(self.node) == self.address)
    }
}
