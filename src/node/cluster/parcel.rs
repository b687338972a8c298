//! A value and some files, as the store holds them: the files end to end in pieces, and a label
//! with the value and each piece's hash. The label's own hash vouches for the whole.
//!
//! Pieces keep memory bounded whatever a file's size. Unlike the parts of a multipart upload they
//! are plain objects, so what a killed sender leaves behind can be listed and deleted.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use fimbria_formats::dicom::Sha256;
use hyper::body::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Place, Store, StoreError};

const PIECE_BYTES: usize = 8 << 20;
const PIECES_UNDER_WAY: usize = 3;
/// A job takes a few kilobytes for each instance.
const MAX_LABEL_BYTES: usize = 256 << 20;
const LABEL: &str = "label.json";

#[derive(Debug, thiserror::Error)]
pub enum ParcelError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Of this machine's own disk, or of a label that makes no sense. It may quote a slide.
    #[error(transparent)]
    Fault(#[from] io::Error),
    #[error("the transfer was called off")]
    CalledOff,
}

/// Told the bytes that are done, and their total. Returns whether to go on.
pub type Watcher<'a> = &'a mut dyn FnMut(u64, u64) -> bool;

#[derive(Serialize, Deserialize)]
pub struct Label<T> {
    pub value: T,
    files: Vec<Entry>,
    pieces: Vec<Sha256>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    size_bytes: u64,
}

/// Returns the label's hash. Each file comes with its name in the parcel.
pub fn send<T: Serialize>(
    store: &Store,
    place: &Place,
    value: T,
    files: &[(String, PathBuf)],
    watcher: Watcher<'_>,
) -> Result<Sha256, ParcelError> {
    let sizes = files.iter().map(|(_, path)| Ok(path.metadata()?.len()));
    let total = sizes.sum::<io::Result<u64>>()?;
    let mut label = Label { value, files: Vec::new(), pieces: Vec::new() };
    let (mut under_way, mut done) = (VecDeque::new(), 0);
    let mut send_piece = |piece: Vec<u8>| {
        done += piece.len() as u64;
        under_way.push_back(store.put(&place.join(label.pieces.len() + under_way.len()), piece));
        if under_way.len() >= PIECES_UNDER_WAY {
            label.pieces.extend(under_way.pop_front().map(|it| it.wait()).transpose()?);
        }
        if watcher(done, total) { Ok(()) } else { Err(ParcelError::CalledOff) }
    };

    let new_piece = || Vec::with_capacity(total.min(PIECE_BYTES as u64) as usize);
    let mut piece = new_piece();
    for (name, path) in files {
        let (mut file, mut size_bytes) = (File::open(path)?, 0);
        loop {
            let room = (PIECE_BYTES - piece.len()) as u64;
            size_bytes += Read::take(&mut file, room).read_to_end(&mut piece)? as u64;
            if piece.len() < PIECE_BYTES {
                break;
            }
            send_piece(std::mem::replace(&mut piece, new_piece()))?;
        }
        label.files.push(Entry { name: name.clone(), size_bytes });
    }
    if !piece.is_empty() {
        send_piece(piece)?;
    }
    for pending in under_way {
        label.pieces.push(pending.wait()?);
    }
    let json = serde_json::to_vec(&label).map_err(io::Error::from)?;
    Ok(store.put(&place.join(LABEL), json).wait()?)
}

impl<T: DeserializeOwned> Label<T> {
    pub fn fetch(store: &Store, place: &Place, sha256: Sha256) -> Result<Self, ParcelError> {
        let json = store.get(&place.join(LABEL), sha256, MAX_LABEL_BYTES).wait()?;
        Ok(serde_json::from_slice(&json).map_err(io::Error::from)?)
    }

    /// Writes each file to where `create` says, given a name that is no path.
    pub fn unpack(
        &self,
        store: &Store,
        place: &Place,
        mut create: impl FnMut(&str) -> io::Result<File>,
        watcher: Watcher<'_>,
    ) -> Result<(), ParcelError> {
        let total = self.files.iter().fold(0u64, |sum, file| sum.saturating_add(file.size_bytes));
        let mut pieces = (self.pieces.iter().enumerate())
            .map(|(number, sha256)| store.get(&place.join(number), *sha256, PIECE_BYTES));
        let mut under_way: VecDeque<_> = pieces.by_ref().take(PIECES_UNDER_WAY - 1).collect();
        let (mut piece, mut done) = (Bytes::new(), 0);
        for Entry { name, size_bytes } in &self.files {
            if name.is_empty() || name.starts_with('.') || name.contains(['/', '\\']) {
                return Err(io::Error::other(format!("{name:?} is not a file's name")).into());
            }
            let (mut file, mut left) = (create(name)?, *size_bytes);
            while left > 0 {
                if piece.is_empty() {
                    if !watcher(done, total) {
                        return Err(ParcelError::CalledOff);
                    }
                    let next = under_way.pop_front().ok_or(io::Error::other("a piece is lacking"));
                    piece = next?.wait()?;
                    under_way.extend(pieces.next());
                }
                let length = left.min(piece.len() as u64);
                file.write_all(&piece.split_to(length as usize))?;
                (left, done) = (left - length, done + length);
            }
        }
        Ok(())
    }
}
