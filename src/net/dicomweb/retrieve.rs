//! WADO-RS (PS3.18 10.4) for one instance, straight to a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use dicom_dictionary_std::uids;
use fimbria_formats::dicom::uid;
use futures_util::StreamExt;
use hyper::{Request, Response, StatusCode, header};
use multer::Multipart;

use super::http::{DICOM, MAX_HELD_BYTES, boundary};
use super::peer::{AskError, Chunks, Peer};

const ONE_INSTANCE: &str = "one whole instance in multipart/related";

/// The transfer syntax to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    AsStored,
    ExplicitLittleEndian,
}

impl Peer {
    /// Writes the instance with that study, series and SOP Instance UID to `path`. `false` if the
    /// service says that it has none.
    pub fn retrieve(
        &self,
        [study, series, instance]: [&str; 3],
        syntax: Syntax,
        path: &Path,
        max_bytes: u64,
    ) -> Result<bool, AskError> {
        let (study, series, instance) = (checked(study)?, checked(series)?, checked(instance)?);
        let resource = format!("studies/{study}/series/{series}/instances/{instance}");
        let syntax = match syntax {
            Syntax::AsStored => "*",
            Syntax::ExplicitLittleEndian => uids::EXPLICIT_VR_LITTLE_ENDIAN,
        };
        let accept = format!("multipart/related; type=\"{DICOM}\"; transfer-syntax={syntax}");
        let request = Request::get("/").header(header::ACCEPT, accept);
        self.call(&resource, request, io::empty(), async |response| match response.status() {
            StatusCode::OK => Ok(match save(response, path, max_bytes).await? {
                true => Ok(true),
                false => Err(AskError::Malformed(ONE_INSTANCE)),
            }),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(Ok(false)),
            status => Ok(Err(AskError::Status(status))),
        })?
    }
}

/// Only digits and dots go into a URL.
pub(super) fn checked(uid: &str) -> Result<&str, AskError> {
    if uid::is_tolerable(uid) { Ok(uid) } else { Err(AskError::NotAUid(uid.into())) }
}

/// Whether the body was one part, and ended properly.
async fn save(response: Response<Chunks>, path: &Path, max_bytes: u64) -> io::Result<bool> {
    let (head, chunks) = response.into_parts();
    let media_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let Some(boundary) = media_type.and_then(boundary) else { return Ok(false) };
    let held_bytes = AtomicUsize::new(0);
    let chunks = chunks.map(|chunk| {
        let chunk = chunk?;
        match held_bytes.fetch_add(chunk.len(), Ordering::Relaxed) {
            ..=MAX_HELD_BYTES => Ok(chunk),
            _ => Err(io::Error::other("no boundary in sight")),
        }
    });
    let mut parts = Multipart::new(chunks, boundary);
    let Ok(Some(mut part)) = parts.next_field().await else { return Ok(false) };
    let (mut file, mut size_bytes) = (File::create(path)?, 0);
    loop {
        held_bytes.store(0, Ordering::Relaxed);
        match part.chunk().await {
            Ok(Some(chunk)) => {
                size_bytes += chunk.len() as u64;
                if size_bytes > max_bytes {
                    return Ok(false);
                }
                file.write_all(&chunk)?;
            }
            Ok(None) => break,
            Err(_) => return Ok(false),
        }
    }
    drop(part);
    Ok(matches!(parts.next_field().await, Ok(None)))
}
