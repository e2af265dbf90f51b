//! Keeps two processes from opening one store.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::store::{Error, Result};

/// Locks a store's directory against other processes, until the returned file is closed.
pub fn lock(directory: &Path) -> Result<File> {
    let lock = File::create(directory.join("lock"))?;
    lock.try_lock().map_err(in_use).map(|()| lock)
}

/// The error for a lock that could not be taken.
pub fn in_use(error: TryLockError) -> Error {
    match error {
        TryLockError::WouldBlock => Error::InUse,
        TryLockError::Error(error) => error.into(),
    }
}
