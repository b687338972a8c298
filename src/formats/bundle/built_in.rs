//! The demonstration bundles, which are part of the program.

/// Each file's name and bytes.
pub type Files = &'static [(&'static str, &'static [u8])];

macro_rules! files {
    ($folder:literal: $($name:literal),+) => {
        &[$(($name, include_bytes!(concat!("../../../models/", $folder, "/", $name)))),+]
    };
}

// Statics, so that the program holds one copy of each.
pub static DEMO: Files = files!("demo": "bundle.toml", "lesion.onnx", "known-answer.json");
pub static DEMO_PANELS: Files =
    files!("demo-panels": "bundle.toml", "cells.onnx", "known-answer.json", "tissue.onnx");
