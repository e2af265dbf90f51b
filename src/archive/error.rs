//! The errors of an export or an import.

use super::lines::LAST_LINE;

/// Why an export or an import has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("the input has been cut short: line {0} is not followed by {LAST_LINE}")]
    Incomplete(usize),
    #[error("the input is empty")]
    Empty,
    #[error(transparent)]
    Store(#[from] crate::store::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
