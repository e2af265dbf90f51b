//! How many connections may be open at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::{ErrorKind, RequestError};

/// Descriptors that seated connections leave for the store, an export, the listeners and the overflow.
const RESERVED_FILES: u64 = 64;

/// So many further connections may be open, to be told that there is no seat or to check the health.
const OVERFLOW: usize = 16;

/// How long one of those may take.
pub const OVERFLOW_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ConnectionPermits {
    permits: Arc<Semaphore>,
    overflow: Arc<Semaphore>,
    error: RequestError,
}

/// A connection's place, which is free again once this is dropped.
pub struct ConnectionPermit {
    _permit: OwnedSemaphorePermit,
    /// What to answer, if it is only in the overflow.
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

    /// Waits only if the overflow is full too.
    pub async fn take(&self) -> ConnectionPermit {
        let (permit, error) = tokio::select! {
            biased;
            permit = self.permits.clone().acquire_owned() => (permit, None),
            spot = self.overflow.clone().acquire_owned() => (spot, Some(self.error.clone())),
        };
        ConnectionPermit { _permit: permit.expect("it is never closed"), error }
    }
}
