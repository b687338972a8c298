//! How a command ends when it can't do its work.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use super::output::printable;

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

    /// The same, for a path that the user has named.
    pub fn usage_at<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::usage(printable(&format!("{}: {cause}", path.display())))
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
