//! The memory that the deliveries of all connections share.
//!
//! A connection may hold as much of a share as is still free, so that each takes less the more the others
//! hold. It may always hold a small allowance, so that consumers that stall or hoard hold up nobody else.

use std::collections::BTreeSet;

use crate::model::{ConnectionId, Limits};

/// The largest allowance. It is smaller where those of all connections would exceed a quarter of the share, but
/// always admits one message.
const LARGEST_ALLOWANCE: usize = 64 << 10;

#[derive(Default)]
pub struct DeliveryBudget {
    pub unacknowledged: Share,
    pub unwritten: Share,
    /// The connections that have a consumer waiting for the `unacknowledged` share, by how much of it they
    /// hold. The other share needs no such list, since a connection's own writes always make room.
    pub waiting: BTreeSet<(usize, ConnectionId)>,
}

/// The memory for the deliveries in one state.
#[derive(Default)]
pub struct Share {
    limit: usize,
    allowance: usize,
    used: usize,
}

impl DeliveryBudget {
    /// Sets the shares, and the allowances for this many connections.
    pub fn resize(&mut self, limits: &Limits, connections: usize) {
        let budget = limits.budget();
        for (share, limit) in
            [(&mut self.unacknowledged, budget.unacknowledged), (&mut self.unwritten, budget.unwritten)]
        {
            (share.limit, share.allowance) =
                (limit, (limit / 4 / connections.max(1)).clamp(1, LARGEST_ALLOWANCE));
        }
    }

    /// A waiting connection that may now have another unacknowledged message.
    pub fn next_with_room(&self) -> Option<ConnectionId> {
        self.waiting.first().filter(|(held, _)| self.unacknowledged.has_room(*held)).map(|&(_, id)| id)
    }
}

#[cfg(test)]
impl super::Sessions {
    /// The bytes of the unacknowledged deliveries, and of the unwritten ones.
    pub fn memory_use(&self) -> (usize, usize) {
        (self.budget.unacknowledged.used, self.budget.unwritten.used)
    }
}

impl Share {
    /// Whether a connection that holds this many bytes may get another message.
    #[inline]
    pub fn has_room(&self, held: usize) -> bool {
        held + self.used < self.limit || held < self.allowance
    }

    /// Adds `bytes` to what a connection has `held`.
    #[inline]
    pub fn take(&mut self, held: &mut usize, bytes: usize) {
        *held += bytes;
        self.used += bytes;
    }

    /// Takes `bytes` from what a connection has `held`.
    #[inline]
    pub fn free(&mut self, held: &mut usize, bytes: usize) {
        *held -= bytes;
        self.used -= bytes;
    }
}
