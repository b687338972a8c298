//! Computes findings.
