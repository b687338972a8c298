//! DIMSE statuses (PS3.7 Annex C), which STOW-RS uses too.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub const SUCCESS: Self = Self(0x0000);
    pub const PROCESSING_FAILURE: Self = Self(0x0110);
    pub const DUPLICATE_SOP_INSTANCE: Self = Self(0x0111);
    pub const NO_SUCH_SOP_INSTANCE: Self = Self(0x0112);
    pub const INVALID_ARGUMENT_VALUE: Self = Self(0x0115);
    pub const INVALID_SOP_INSTANCE: Self = Self(0x0117);
    pub const SOP_CLASS_NOT_SUPPORTED: Self = Self(0x0122);
    pub const NOT_AUTHORIZED: Self = Self(0x0124);
    pub const UNRECOGNIZED_OPERATION: Self = Self(0x0211);
    pub const RESOURCE_LIMITATION: Self = Self(0x0213);
    pub const OUT_OF_RESOURCES: Self = Self(0xA700);
    pub const DOES_NOT_MATCH_SOP_CLASS: Self = Self(0xA900);
    pub const CANNOT_UNDERSTAND: Self = Self(0xC000);
    /// PS3.18 Annex I; in DIMSE the syntax is settled before the transfer.
    pub const TRANSFER_SYNTAX_NOT_SUPPORTED: Self = Self(0xC122);

    /// The operation was performed all the same.
    pub fn is_warning(self) -> bool {
        matches!(self.0, 0x0001 | 0x0107 | 0x0116 | 0xB000..=0xBFFF)
    }

    /// The same request may succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self.0, 0x0213 | 0xA700..=0xA7FF)
    }

    fn meaning(self) -> &'static str {
        match self.0 {
            0x0000 => "success",
            0x0110 => "processing failure",
            0x0111 => "duplicate SOP instance",
            0x0112 => "no such SOP instance",
            0x0115 => "invalid argument value",
            0x0117 => "invalid SOP instance",
            0x0119 => "class and instance conflict",
            0x0122 => "SOP class not supported",
            0x0124 => "not authorized",
            0x0131 => "duplicate transaction UID",
            0x0211 => "unrecognized operation",
            0x0213 => "resource limitation",
            0xA700..=0xA7FF => "out of resources",
            0xA900..=0xA9FF | 0xB007 => "data set does not match SOP class",
            0xB000 => "coercion of data elements",
            0xB006 => "elements discarded",
            0xC122 => "transfer syntax not supported",
            0xC000..=0xCFFF => "cannot understand",
            _ if self.is_warning() => "warning",
            _ => "failure",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:04X} ({})", self.0, self.meaning())
    }
}

/// The answer to a request that was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status}: {comment}")]
pub struct Failure {
    pub status: Status,
    /// Sent as the Error Comment, which holds 64 ASCII characters.
    pub comment: String,
}

impl Failure {
    pub fn new(status: Status, comment: impl Into<String>) -> Self {
        Self { status, comment: comment.into() }
    }
}
