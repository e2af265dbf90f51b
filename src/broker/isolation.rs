//! Keeps other messages from a connection while a suspect has its last attempt on it.

use std::time::Duration;

use super::consumer::Standing;
use super::{Broker, Timer};
use crate::model::{ConnectionId, QueueId, Seq, Timestamp};

const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(2 * 60);

/// A suspect that is out on a connection. The wait for it has an end, since a consumer that
/// acknowledges in batches would otherwise never get the rest of its batch.
pub struct Isolation {
    suspect: (QueueId, Seq),
    began: Timestamp,
    length: Duration,
}

impl Isolation {
    pub fn new(suspect: (QueueId, Seq), length: Duration, now: Timestamp) -> Self {
        Self { suspect, began: now, length }
    }

    /// How long to wait for a suspect: the policy's `stall_timeout`, or else twice as long as its
    /// consumer has usually taken, within bounds.
    pub fn length(stall_timeout: Option<Duration>, usual_pause: Duration) -> Duration {
        stall_timeout.unwrap_or((2 * usual_pause).clamp(SHORTEST, LONGEST))
    }

    /// When it ends, if that is still to come.
    pub fn end(&mut self, now: Timestamp) -> Option<Timestamp> {
        // The clock may have been set back.
        self.began = self.began.min(now);
        Some(self.began + self.length).filter(|&end| end > now)
    }

    /// Call it when the connection settles a message. The suspect may have been waiting behind that one.
    pub fn extend(&mut self, now: Timestamp) {
        if self.end(now).is_some() {
            self.began = now;
        }
    }
}

impl Broker {
    /// Lets a connection's consumers go on, if this is the suspect that they wait for.
    pub(super) fn end_isolation(&mut self, id: ConnectionId, suspect: (QueueId, Seq)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.isolation.take_if(|isolation| isolation.suspect == suspect).is_none() {
            return;
        }
        let mut consumers = Vec::from_iter(connection.consumers.values().copied());
        consumers.sort();
        for consumer in consumers {
            if let Standing::Isolating(end) = self.consumers[&consumer].standing {
                self.timers.remove(&(end, Timer::Consumer(consumer)));
                self.wake(consumer);
            }
        }
    }
}
