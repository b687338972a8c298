//! How a command ends when it can't do its work.

use std::fmt::Display;
use std::process::ExitCode;

/// Any error converts to one that exits with 1. [`Failure::usage`] exits with 2.
pub struct Failure {
    message: String,
    code: u8,
}

impl Failure {
    /// Wrong use: arguments, a configuration or a bundle that can't work.
    pub fn usage(message: impl Display) -> Self {
        Self::with_code(2, message)
    }

    pub fn with_code(code: u8, message: impl Display) -> Self {
        Self { message: message.to_string(), code }
    }

    pub fn report(self) -> ExitCode {
        eprintln!("error: {}", self.message);
        ExitCode::from(self.code)
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), code: 1 }
    }
}
