//! The store: a bucket or a shared folder.
//!
//! ```text
//! POOL/NODE/OFFER/order/        the job and its instances
//! POOL/NODE/OFFER/ATTEMPT/      a worker's answer and results
//! ```

mod marker;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fimbria_formats::dicom::Sha256;
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::local::LocalFileSystem;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use uuid::Uuid;

use super::{SetupError, access, root_cause};
use crate::config::{self, Name};

const RETRIES: usize = 2;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Its words are about the store alone, and may go anywhere.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store at {address}: {problem}")]
pub struct StoreError {
    address: Arc<str>,
    problem: String,
}

/// A prefix of keys. It is made of random numbers, never of anything from a slide.
#[derive(Clone, Debug)]
pub struct Place(String);

impl Place {
    pub fn of(&self, id: Uuid) -> Self {
        self.join(id)
    }

    pub fn order(&self) -> Self {
        self.join("order")
    }

    pub(super) fn join(&self, name: impl std::fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0))
    }

    fn key(&self) -> object_store::path::Path {
        self.0.as_str().into()
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone)]
pub struct Store {
    pool: Name,
    address: Arc<str>,
    backend: Backend,
    needs_marker: bool,
    timeout: Duration,
    runtime: Handle,
}

#[derive(Clone)]
enum Backend {
    Bucket(Arc<dyn ObjectStore>),
    Folder(PathBuf),
}

/// A call that goes on while its caller does something else.
pub(super) struct Pending<'a, T>(&'a Store, JoinHandle<Result<T, String>>);

impl<T> Pending<'_, T> {
    pub fn wait(mut self) -> Result<T, StoreError> {
        let done = self.0.runtime.block_on(&mut self.1).map_err(|error| error.to_string());
        done.flatten().map_err(|problem| self.0.error(problem))
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        self.1.abort();
    }
}

impl Store {
    pub(super) fn new(
        settings: &config::Cluster,
        folder: &Path,
        runtime: Handle,
    ) -> Result<Self, SetupError> {
        let stated = &settings.store;
        let (address, backend) = match stated.folder.as_ref().map(|path| folder.join(path)) {
            Some(path) => (path.display().to_string(), Backend::Folder(path)),
            None => (
                format!("{}/{}", stated.url.trim_end_matches('/'), stated.bucket),
                Backend::Bucket(bucket(stated, folder)?),
            ),
        };
        let (pool, timeout) = (settings.pool.clone(), stated.timeout);
        Ok(Self { pool, address: address.into(), backend, needs_marker: true, timeout, runtime })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// All that a node has in the store lies here.
    pub fn prefix(&self, node: Uuid) -> Place {
        Place(self.pool.to_string()).of(node)
    }

    /// Of the node's prefix, for an operator.
    pub fn address_of(&self, node: Uuid) -> String {
        format!("{}/{}", self.address, self.prefix(node))
    }

    /// Writes a few bytes, reads them and deletes them.
    pub fn probe(&self) -> Result<(), StoreError> {
        let (id, bytes) = (Uuid::new_v4(), b"A test by Fimbria.");
        let place = match self.backend {
            Backend::Bucket(_) => self.prefix(id),
            // Whoever runs a check must not come to own the pool's folder.
            Backend::Folder(_) => Place(format!("{}.{id}", self.pool)),
        };
        self.put(&place.join("probe"), bytes.to_vec()).wait()?;
        let read = self.get(&place.join("probe"), Sha256::of(bytes), bytes.len()).wait();
        self.remove(&place).and(read.map(drop))
    }

    /// What lies directly under `place`.
    pub fn list(&self, place: &Place) -> Result<BTreeSet<Uuid>, StoreError> {
        let prefix = place.key();
        let listing = self.start(|backend| async move {
            let keys = match &backend {
                // Some servers keep an emptied prefix for a while, so only objects count.
                Backend::Bucket(it) => {
                    it.list(Some(&prefix)).map_ok(|it| it.location).try_collect().await?
                }
                Backend::Folder(_) => {
                    backend.open().await?.list_with_delimiter(Some(&prefix)).await?.common_prefixes
                }
            };
            let id = |key: &object_store::path::Path| {
                key.prefix_match(&prefix)?.next()?.as_ref().parse().ok()
            };
            Ok(keys.iter().filter_map(id).collect())
        });
        listing.wait()
    }

    /// Deletes all that lies under `place`.
    pub fn remove(&self, place: &Place) -> Result<(), StoreError> {
        let place = place.clone();
        let removal = self.start(|backend| async move {
            match backend {
                Backend::Bucket(bucket) => {
                    let keys = bucket.list(Some(&place.key())).map_ok(|it| it.location).boxed();
                    Ok(bucket.delete_stream(keys).try_for_each(|_| async { Ok(()) }).await?)
                }
                // The library lists no half-written file, and so would never delete one.
                Backend::Folder(root) => {
                    match tokio::fs::remove_dir_all(root.join(place.0)).await {
                        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
                        _ => Ok(()),
                    }
                }
            }
        });
        removal.wait()
    }

    /// Yields the hash of what it has written.
    pub(super) fn put(&self, place: &Place, bytes: Vec<u8>) -> Pending<'_, Sha256> {
        let (key, sha256) = (place.key(), Sha256::of(&bytes));
        self.start(move |backend| async move {
            backend.open().await?.put(&key, bytes.into()).await?;
            Ok(sha256)
        })
    }

    pub(super) fn get(
        &self,
        place: &Place,
        sha256: Sha256,
        max_bytes: usize,
    ) -> Pending<'_, Bytes> {
        const DAMAGED: &str = "a file is not what was written: its hash differs";
        let key = place.key();
        self.start(move |backend| async move {
            let object = match backend.open().await?.get(&key).await {
                Err(object_store::Error::NotFound { .. }) => {
                    Err("a file is missing, as if node and worker named different stores")?
                }
                Ok(object) if object.meta.size > max_bytes as u64 => Err(DAMAGED)?,
                object => object?,
            };
            let bytes = object.bytes().await?;
            let checked = spawn_blocking(move || (Sha256::of(&bytes) == sha256).then_some(bytes));
            Ok(checked.await?.ok_or(DAMAGED)?)
        })
    }

    fn start<T: Send + 'static, Work: Future<Output = Result<T, Cause>> + Send + 'static>(
        &self,
        work: impl FnOnce(Backend) -> Work,
    ) -> Pending<'_, T> {
        let (work, timeout) = (work(self.backend.clone()), self.timeout);
        // Afterwards too: a folder that went away meanwhile seems to hold nothing.
        let (before, after) = (self.guard(), self.guard());
        let work = async move {
            before.await?;
            let done = work.await?;
            after.await?;
            Ok::<_, Cause>(done)
        };
        let limited = async move {
            match tokio::time::timeout(timeout, work).await {
                Ok(done) => done.map_err(|error| describe(&root_cause(&*error))),
                Err(_) => Err(format!("no answer in {} s", timeout.as_secs_f64())),
            }
        };
        Pending(self, self.runtime.spawn(limited))
    }

    pub(super) fn error(&self, problem: impl Into<String>) -> StoreError {
        StoreError { address: self.address.clone(), problem: problem.into() }
    }
}

impl Backend {
    /// A folder is looked for each time: one that is gone is an outage, and is not made anew.
    async fn open(&self) -> Result<Arc<dyn ObjectStore>, Cause> {
        match self.clone() {
            Self::Bucket(bucket) => Ok(bucket),
            Self::Folder(root) => {
                Ok(Arc::new(spawn_blocking(|| LocalFileSystem::new_with_prefix(root)).await??))
            }
        }
    }
}

/// Of a server's XML only the code is kept: the rest may repeat the request's credentials.
fn describe(cause: &str) -> String {
    let Some((status, body)) = cause.split_once('<') else { return cause.into() };
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    format!("{status}{}", code.unwrap_or_default())
}

fn bucket(stated: &config::Store, folder: &Path) -> Result<Arc<dyn ObjectStore>, SetupError> {
    fimbria_net::install_ring();
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = match &stated.tls {
        Some(tls) => client.tls_backend_preconfigured(access::tls(tls, folder)?),
        None => client.tls_certs_only([]),
    };
    let client = client.build().map_err(|error| SetupError::Store(root_cause(&error)))?;
    let key = object_store::StaticCredentialProvider::new(access::access_key(stated, folder)?);
    let built = AmazonS3Builder::new()
        .with_endpoint(&stated.url)
        .with_bucket_name(&stated.bucket)
        .with_region(stated.region.as_deref().unwrap_or("us-east-1"))
        .with_credentials(Arc::new(key))
        .with_http_connector(Connector(client))
        // Every piece is checked by its own hash, from end to end.
        .with_unsigned_payload(true)
        .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
        .build();
    Ok(Arc::new(built.map_err(|error| SetupError::Store(root_cause(&error)))?))
}

/// The library's own client would obey proxy variables, and trust the system's authorities.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
