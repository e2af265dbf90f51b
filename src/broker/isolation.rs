//! Keeps other messages from a connection while a suspect has its last attempt on it.

use std::time::Duration;

use super::consumer::{ConsumerId, ConsumerState};
use super::{Broker, Timer};
use crate::model::{ConnectionId, QueueId, Seq, Timestamp};

const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(2 * 60);

/// A suspect that is out on a connection, or about to be. The wait for it has an end, since a consumer that
/// acknowledges in batches would otherwise never get the rest of its batch.
pub struct Isolation {
    suspect: (QueueId, Seq),
    pub stage: Stage,
    began: Timestamp,
    length: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The suspect waits in its queue until the connection has settled all that it holds. It is for this consumer.
    Draining(ConsumerId),
    /// The connection holds nothing, and only this consumer may take a message.
    Admitting(ConsumerId),
    /// The suspect has been delivered.
    Out,
}

impl Isolation {
    pub fn new(suspect: (QueueId, Seq), stage: Stage, length: Duration, now: Timestamp) -> Self {
        Self { suspect, stage, began: now, length }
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
    /// Call it when the connection has settled a message. If that was its last and a suspect waits for
    /// it, the suspect's consumer has a turn before the others.
    pub(super) fn admit_suspect(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(isolation) = &mut connection.isolation
            && let Stage::Draining(consumer) = isolation.stage
            && connection.deliveries.is_empty()
        {
            isolation.stage = Stage::Admitting(consumer);
            self.wake_if_isolating(consumer);
            self.half_relieved.push_back(id);
        }
    }

    /// Call it after that turn. The others go on if the suspect has not come, as another worker may have it.
    pub(super) fn end_admission(&mut self, id: ConnectionId) {
        let isolation = self.connections.get(&id).and_then(|connection| connection.isolation.as_deref());
        if let Some(&Isolation { suspect, stage: Stage::Admitting(_), .. }) = isolation {
            self.end_isolation(id, suspect);
        }
    }

    /// Lets a connection's consumers go on, if this is the suspect that they wait for.
    pub(super) fn end_isolation(&mut self, id: ConnectionId, suspect: (QueueId, Seq)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.isolation.take_if(|isolation| isolation.suspect == suspect).is_none() {
            return;
        }
        let mut consumers = Vec::from_iter(connection.consumers.values().copied());
        consumers.sort();
        consumers.into_iter().for_each(|consumer| self.wake_if_isolating(consumer));
    }

    fn wake_if_isolating(&mut self, id: ConsumerId) {
        if let Some(ConsumerState::Isolating(end)) = self.consumers.get(&id).map(|consumer| consumer.state) {
            self.timers.remove(&(end, Timer::Consumer(id)));
            self.wake(id);
        }
    }
}
