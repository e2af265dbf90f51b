//! How many connections may be open at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{ErrorKind, RequestError};

/// How many file descriptors are kept back for the store, an export, the listeners and the overflow.
const RESERVED_FILES: u64 = 64;

/// How many connections may be open beyond the limit, to be told of the limit or to check the broker's
/// health.
const OVERFLOW: usize = 16;

/// How long a connection beyond the limit may stay open.
pub const OVERFLOW_TIMEOUT: Duration = Duration::from_secs(2);

/// Hands out a permit for each connection, up to `limits.connections` and the limit on open files.
pub struct ConnectionPermits {
    permits: Arc<Semaphore>,
    overflow: Arc<Semaphore>,
    error: RequestError,
}

/// The right to keep one connection open. Dropping it makes room for another.
pub struct ConnectionPermit {
    _permit: OwnedSemaphorePermit,
    /// The error to refuse the client with, if the connection is beyond the limit.
    pub error: Option<RequestError>,
}

impl ConnectionPermits {
    pub fn new(connections: usize, open_files: u64) -> Self {
        let possible =
            open_files.saturating_sub(RESERVED_FILES).clamp(1, Semaphore::MAX_PERMITS as u64) as usize;
        let error = if connections <= possible {
            RequestError::limit("this connection is", "connections", connections)
        } else {
            RequestError::new(
                format_args!("this connection is over the {possible} that the limit on open files allows"),
                "Try again later, or raise the broker's limit on open files (ulimit -n).",
            )
        };
        Self {
            permits: Semaphore::new(connections.min(possible)).into(),
            overflow: Semaphore::new(OVERFLOW).into(),
            error: error.with_kind(ErrorKind::Broker),
        }
    }

    /// Takes a permit, or else a place in the overflow. It waits only if the overflow is full too.
    pub async fn take(&self) -> ConnectionPermit {
        let (permit, error) = tokio::select! {
            biased;
            permit = self.permits.clone().acquire_owned() => (permit, None),
            permit = self.overflow.clone().acquire_owned() => (permit, Some(self.error.clone())),
        };
        ConnectionPermit { _permit: permit.expect("it is never closed"), error }
    }
}
