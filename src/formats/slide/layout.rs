//! A hash of what an analysis reads of a file beside its header and its pixels.

use sha2::Digest;

use super::Instance;
use super::part::{Part, Position, icc_profile};
use crate::dicom::Sha256;

impl Instance {
    /// Of its frames' positions, planes and optical paths, of how many frames can be read, and of its
    /// ICC profile, however the file is encoded. The ledger stores it, so it must never change.
    pub fn layout_digest(&self) -> Sha256 {
        let mut hasher = sha2::Sha256::new();
        let part = Part::open(self, |Position { corner, z_offset, optical_path }| {
            if !self.header.image.tiled_full {
                let (x, y) = corner.unwrap_or((i64::MIN, i64::MIN));
                hasher.update([x, y].map(i64::to_le_bytes).as_flattened());
                hasher.update(z_offset.unwrap_or(0.0).to_le_bytes());
                hasher.update(optical_path.unwrap_or_default() + "\\");
            }
        });
        let frames = part.map_or(0, |part| part.frame_count() as u64);
        hasher.update(frames.to_le_bytes());
        hasher.update(icc_profile(self).ok().flatten().unwrap_or_default());
        Sha256(hasher.finalize().into())
    }
}
