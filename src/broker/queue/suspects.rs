//! Messages that may have crashed their consumers, and have one attempt left.
//!
//! A lost connection does not say which of its messages was at fault. So a suspect has its last attempt
//! alone, and becomes a dead letter only if the connection is lost again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Queue;
use crate::broker::context::{Context, Event};
use crate::model::{ConnectionId, Seq};

const SHORTEST_TIME_ALONE: Duration = Duration::from_secs(10);
const LONGEST_TIME_ALONE: Duration = Duration::from_secs(2 * 60);

/// A queue's suspects. They are not stored: after a restart, the next lost connection makes a message a
/// suspect again.
#[derive(Default)]
pub struct Suspects {
    by_seq: BTreeMap<Seq, Suspect>,
}

/// How long a suspect may have its connection to itself: the policy's `stall_timeout`, or else twice as long
/// as its consumer has usually taken, within bounds.
pub fn time_alone(stall_timeout: Option<Duration>, usual_pause: Duration) -> Duration {
    stall_timeout.unwrap_or((2 * usual_pause).clamp(SHORTEST_TIME_ALONE, LONGEST_TIME_ALONE))
}

struct Suspect {
    /// How long its connection waits for it to be settled.
    time_alone: Duration,
    /// The connection that it is out on.
    holder: Option<ConnectionId>,
}

impl Queue {
    pub(super) fn add_suspect(&mut self, seq: Seq, time_alone: Duration) {
        self.suspects.get_or_insert_default().by_seq.insert(seq, Suspect { time_alone, holder: None });
    }

    /// How long a message is to be alone on its connection, if it is a suspect.
    #[inline]
    pub fn time_alone(&self, seq: Seq) -> Option<Duration> {
        Some(self.suspects.as_ref()?.by_seq.get(&seq)?.time_alone)
    }

    /// Records the connection that a suspect has gone out on.
    pub fn set_holder(&mut self, seq: Seq, holder: ConnectionId) {
        if let Some(suspect) = self.suspects.as_mut().and_then(|suspects| suspects.by_seq.get_mut(&seq)) {
            suspect.holder = Some(holder);
        }
    }

    /// Tells a suspect's connection that it may get other messages again. Call it when a message is no longer
    /// with its consumer.
    #[inline]
    pub(super) fn release_holder(&mut self, seq: Seq, cx: &mut Context) {
        let suspect = self.suspects.as_mut().and_then(|suspects| suspects.by_seq.get_mut(&seq));
        if let Some(holder) = suspect.and_then(|suspect| suspect.holder.take()) {
            cx.emit(Event::SuspectReturned(holder, (self.id, seq)));
        }
    }

    /// Drops a message from the suspects. Call it when the message leaves the queue.
    #[inline]
    pub(super) fn forget_suspect(&mut self, seq: Seq) {
        self.suspects.iter_mut().for_each(|suspects| _ = suspects.by_seq.remove(&seq));
    }
}
