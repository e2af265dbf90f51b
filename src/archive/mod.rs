//! `export` and `import`: all that is stored, as JSON lines. `docs/backup.md` describes them.

mod export;
mod import;
mod lines;
mod salvage;

pub use self::export::export;
pub use self::import::import;
#[cfg(any(test, fuzzing))]
pub use self::import::import_at;
pub use self::lines::LAST_LINE;
pub use self::salvage::salvage;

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
