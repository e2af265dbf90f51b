//! Keeps what the broker must not lose.
//!
//! A [`Store`] is an ordered map of bytes with atomic, synced commits. [`Database`] lays the
//! broker's queues and jobs out in one.

mod audit;
mod backup;
mod chunk;
mod database;
mod dedup;
mod jobs;
mod key;
#[cfg(any(test, fuzzing))]
pub mod memory;
mod pack;
pub mod postgres;
mod read;
mod record;
mod sled;
mod sorted_run;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::ops::{ControlFlow, Range};

pub use self::audit::{Finding, audit_store};
pub use self::backup::Backup;
pub use self::database::Database;
pub use self::record::{decode_message, put_message_head};
pub use self::sled::{SalvageReader, SledStore};
use crate::model::{Epoch, Recovered};

/// A key in a store. It begins with a letter; other first bytes are left to each store's own use.
pub type Key = Vec<u8>;

/// The writes of one commit. A value of `None` deletes its key.
pub type Writes = BTreeMap<Key, Option<Vec<u8>>>;

/// Gets each key and value of a scan, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;

/// An ordered map of bytes, with commits that are atomic and synced.
pub trait Store: Send {
    /// Makes this the only writer, and returns an epoch that is greater than any before, and than `floor`.
    fn acquire(&mut self, floor: Epoch) -> Result<Epoch>;

    /// Applies all of the writes or none. When it returns `Ok`, they survive a power cut. With no writes
    /// it costs no sync, and lets the store do its background work.
    fn commit(&mut self, writes: Writes) -> Result<()>;

    /// Starts a commit. Its writes can be read at once, but are durable only when [`Self::end_commit`]
    /// has returned, which must precede the next commit.
    fn begin_commit(&mut self, writes: Writes) -> Result<()> {
        self.commit(writes)
    }

    /// Waits until the writes of [`Self::begin_commit`] are durable.
    fn end_commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many more bytes may be committed. Removals can go on for a while below zero.
    fn room(&self) -> Result<i64> {
        Ok(i64::MAX)
    }

    /// Visits keys and values in order, until the visitor breaks off.
    fn scan(&self, range: Range<Key>, visit: &mut Visitor) -> Result<()>;

    /// The first `limit` keys of the range, without the cost of their values.
    fn keys(&self, range: Range<Key>, limit: usize) -> Result<Vec<Key>>;

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Ends a store that has failed.
    fn abandon(self: Box<Self>) {}
}

/// Why a store cannot be used. Each text follows the store's name in a message to the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is in use by another stompede; stop that one, or choose another --data-dir")]
    InUse,
    #[error("its data has format {0}, which is newer than this stompede knows; upgrade stompede")]
    NewerFormat(u32),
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
        if error.kind() == io::ErrorKind::StorageFull { Self::DiskFull } else { Self::Io(error) }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Fails if a store holds queues or jobs. An import checks this before it replaces the store.
pub fn check_empty(recovered: &Recovered) -> Result<()> {
    let is_empty = recovered.queues.is_empty() && recovered.jobs == 0;
    Ok(is_empty.then_some(()).ok_or(io::Error::other("it already holds messages, subscriptions or jobs"))?)
}

/// The error for stored data that is not as it was written.
fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Damaged(what.to_string())
}
