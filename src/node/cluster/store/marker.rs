//! A small file with a random number, which nodes keep in the store. It tells a shared folder from
//! the empty mount point beneath it, and one store from another.

use object_store::ObjectStoreExt;
use uuid::Uuid;

use super::{Backend, Place, Store, StoreError};

/// So that a bucket whose objects expire keeps it.
const RENEWED_AFTER_S: i64 = 24 * 3600;
const MAX_BYTES: u64 = 100;

struct Marker {
    id: Uuid,
    age_s: i64,
}

impl Store {
    /// The marker's number, if a node has written one.
    pub fn id(&self) -> Result<Option<Uuid>, StoreError> {
        Ok(self.marked_or_not().read_marker()?.map(|marker| marker.id))
    }

    /// Sees that there is a marker, and returns its number. A folder that has lost it may not be
    /// mounted, so only a node's first use or an operator's empty file starts one there.
    pub fn mark(&self, is_first_use: bool) -> Result<Uuid, StoreError> {
        let store = if is_first_use { &self.marked_or_not() } else { self };
        let id = match store.read_marker()? {
            Some(marker) if marker.age_s < RENEWED_AFTER_S => return Ok(marker.id),
            Some(marker) => marker.id,
            None => Uuid::new_v4(),
        };
        store.put(&self.marker(), format!("{id}\n").into()).wait()?;
        Ok(id)
    }

    /// The same store, for what may be done in a folder that has no marker. Never for slides.
    pub fn marked_or_not(&self) -> Self {
        Self { needs_marker: false, ..self.clone() }
    }

    /// Fails in a folder that has no marker.
    pub(super) fn guard(&self) -> impl Future<Output = Result<(), String>> + Send + use<> {
        let path = match &self.backend {
            Backend::Folder(root) if self.needs_marker => Some(root.join(self.marker().0)),
            _ => None,
        };
        async move {
            let Some(path) = path else { return Ok(()) };
            match tokio::fs::try_exists(&path).await {
                Ok(true) => Ok(()),
                Ok(false) => Err(format!(
                    "its marker is missing. Mount the folder or, if it was emptied for good, make \
                     the empty file {}",
                    path.display()
                )),
                Err(error) => Err(error.to_string()),
            }
        }
    }

    fn marker(&self) -> Place {
        match self.backend {
            Backend::Bucket(_) => Place(self.pool.to_string()).join("marker"),
            // An operator who makes it must not come to own the pool's folder.
            Backend::Folder(_) => Place(format!("{}.marker", self.pool)),
        }
    }

    fn read_marker(&self) -> Result<Option<Marker>, StoreError> {
        let key = self.marker().key();
        let reading = self.start(|backend| async move {
            let object = match backend.open().await?.get(&key).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                Ok(object) if object.meta.size > MAX_BYTES => return Ok(None),
                object => object?,
            };
            let age_s = jiff::Timestamp::now().as_second() - object.meta.last_modified.timestamp();
            let id = Uuid::try_parse_ascii(object.bytes().await?.trim_ascii());
            Ok(id.ok().map(|id| Marker { id, age_s }))
        });
        reading.wait()
    }
}
