//! From a slide's ICC profile to sRGB.

use std::panic::catch_unwind;
use std::sync::Arc;

use moxcms::{ColorProfile, Layout, ParsingOptions, Transform8BitExecutor, TransformOptions};

use super::Rgb;

/// Aperio's profiles, the largest in use, take 13 MB.
pub const MAX_PROFILE_BYTES: usize = 64 << 20;

pub struct ToSrgb(Arc<Transform8BitExecutor>);

impl ToSrgb {
    pub fn new(profile: &[u8]) -> Result<Self, String> {
        let limits = ParsingOptions {
            max_profile_size: MAX_PROFILE_BYTES,
            max_allowed_clut_size: MAX_PROFILE_BYTES,
            ..ParsingOptions::default()
        };
        let transform = catch_unwind(|| {
            let source = ColorProfile::new_from_slice_with_options(profile, limits)?;
            let srgb = ColorProfile::new_srgb();
            source.create_transform_8bit(
                Layout::Rgb,
                &srgb,
                Layout::Rgb,
                TransformOptions::default(),
            )
        });
        transform.map_err(|_| "it is malformed")?.map(Self).map_err(|error| error.to_string())
    }

    pub fn apply(&self, pixels: &[Rgb]) -> Result<Vec<Rgb>, String> {
        let mut converted = vec![[0; 3]; pixels.len()];
        let outcome = self.0.transform(pixels.as_flattened(), converted.as_flattened_mut());
        outcome.map(|()| converted).map_err(|error| error.to_string())
    }
}
