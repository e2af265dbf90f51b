//! When to send a heart-beat, and when to give up on a client.

use std::time::Duration;

use tokio::time::Instant;

pub struct Heartbeat {
    /// Half of what the client asked for, since a late beat makes clients hang up.
    pub quiet: Option<Duration>,
    /// Three times what the client promised, since handlers block and timers are slowed.
    pub silence: Option<Duration>,
    pub last_write: Instant,
    pub last_read: Instant,
}

impl Heartbeat {
    /// A WebSocket pings with each beat, and has to do so as often as it wants to hear from the client.
    pub fn new(own: Option<Duration>, theirs: Option<Duration>, has_pings: bool) -> Self {
        let now = Instant::now();
        let (quiet, silence) = (own.map(|beat| beat / 2), theirs.map(|beat| beat * 3));
        let quiet = quiet.into_iter().chain(theirs.filter(|_| has_pings)).min();
        Self { quiet, silence, last_write: now, last_read: now }
    }

    pub fn next_beat(&self) -> Option<Instant> {
        self.quiet.map(|quiet| self.last_write + quiet)
    }

    pub fn give_up_at(&self) -> Option<Instant> {
        self.silence.map(|silence| self.last_read + silence)
    }
}
