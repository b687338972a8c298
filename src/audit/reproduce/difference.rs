//! One way in which a result and its reproduction disagree.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub what: String,
    pub detail: String,
    pub tolerated: bool,
}
