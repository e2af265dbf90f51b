//! Keeps other messages from a connection while a suspect has its last attempt on it. `dispatch` defines
//! the terms.

use std::time::Duration;

use crate::model::{ConsumerId, QueueId, Seq, Timestamp};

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
    /// The suspect is meant for this consumer, and waits in its queue until the connection has settled all
    /// that it holds.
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

    pub fn suspect(&self) -> (QueueId, Seq) {
        self.suspect
    }

    /// When it ends, if that is still to come.
    pub fn end(&mut self, now: Timestamp) -> Option<Timestamp> {
        // The clock may have been set back.
        self.began = self.began.min(now);
        Some(self.began + self.length).filter(|&end| end > now)
    }

    /// Restarts the time limit, unless it has run out. Call it when the connection settles a message, since
    /// the suspect may have been waiting behind that one.
    pub fn extend(&mut self, now: Timestamp) {
        if self.end(now).is_some() {
            self.began = now;
        }
    }
}
