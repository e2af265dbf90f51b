//! When to send a heart-beat, and when to give up on a client.

use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::HeartbeatIntervals;

/// The heart-beat timers of one connection.
pub struct Heartbeat {
    /// How long after the last write a heart-beat is sent. It is half the agreed interval, since a late beat
    /// makes clients hang up.
    send_after: Option<Duration>,
    /// How long the peer may be silent. It is three times the agreed interval, since clients' handlers block
    /// and their timers run late.
    timeout: Option<Duration>,
    pub last_write: Instant,
    pub last_read: Instant,
}

impl Heartbeat {
    /// Starts the timers. With `has_pings`, as on a WebSocket, each beat also pings the client, so beats go
    /// out at least as often as the client has to be heard from.
    pub fn new(HeartbeatIntervals { outgoing, incoming }: HeartbeatIntervals, has_pings: bool) -> Self {
        let now = Instant::now();
        let (send_after, timeout) = (outgoing.map(|beat| beat / 2), incoming.map(|beat| beat * 3));
        let send_after = send_after.into_iter().chain(incoming.filter(|_| has_pings)).min();
        Self { send_after, timeout, last_write: now, last_read: now }
    }

    pub fn next_beat(&self) -> Option<Instant> {
        self.send_after.map(|send_after| self.last_write + send_after)
    }

    pub fn give_up_at(&self) -> Option<Instant> {
        self.timeout.map(|timeout| self.last_read + timeout)
    }
}
