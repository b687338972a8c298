//! Runs networks, on ONNX Runtime or the embedded tract.

mod settings;

pub use settings::{DeviceChoice, EngineChoice, Settings};
