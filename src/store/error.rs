//! The errors of every store.

use std::io;

/// Why a store cannot be used. Each text follows the store's name in a message to the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is in use by another stompede; stop that one, or choose another --data-dir")]
    InUse,
    #[error("its data has format {0}, which is newer than this stompede knows; upgrade stompede")]
    NewerFormat(u32),
    #[error("its data uses the extension '{0}', which this stompede does not know; upgrade stompede")]
    UnknownExtension(String),
    #[error("its data is damaged: {0}. `stompede check` tells what is whole, and salvages that")]
    Damaged(String),
    #[error("its disk is full")]
    DiskFull,
    #[error("another broker is active on it")]
    Leased,
    #[error("this broker has lost the lease")]
    Deposed,
    /// The connection to the database has broken. A new one may work.
    #[error("{0}")]
    Disconnected(String),
    /// The database cannot do the work at present, but may later.
    #[error("{0}")]
    Unavailable(String),
    /// The database refuses the broker, and will until the settings of one of them change.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Io(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// The error for stored data that is not as it was written.
pub fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Damaged(what.to_string())
}
