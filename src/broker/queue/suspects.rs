//! Messages that may have crashed their consumers, and have one attempt left.
//!
//! A lost connection does not say which of its messages was at fault. So a suspect has its last attempt
//! alone, and becomes a dead letter only if the connection is lost again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Queue;
use crate::model::{ConnectionId, Seq};

/// It is not stored. After a restart, the next lost connection makes the message a suspect again.
#[derive(Default)]
pub struct Suspects {
    by_seq: BTreeMap<Seq, Suspect>,
    /// The connections whose suspect has been settled or has returned, for the broker to resume.
    released: Vec<(ConnectionId, Seq)>,
}

struct Suspect {
    /// How long its connection waits for it to be settled.
    time_alone: Duration,
    holder: Option<ConnectionId>,
}

impl Queue {
    pub fn add_suspect(&mut self, seq: Seq, time_alone: Duration) {
        self.suspects.get_or_insert_default().by_seq.insert(seq, Suspect { time_alone, holder: None });
    }

    /// How long a message is to be alone on its connection, if it is a suspect.
    #[inline]
    pub fn time_alone(&self, seq: Seq) -> Option<Duration> {
        Some(self.suspects.as_ref()?.by_seq.get(&seq)?.time_alone)
    }

    /// Call it when a suspect goes out.
    pub fn set_holder(&mut self, seq: Seq, holder: ConnectionId) {
        if let Some(suspect) = self.suspects.as_mut().and_then(|suspects| suspects.by_seq.get_mut(&seq)) {
            suspect.holder = Some(holder);
        }
    }

    /// Call it when a message is no longer with its consumer.
    #[inline]
    pub(super) fn release_holder(&mut self, seq: Seq) {
        if let Some(Suspects { by_seq, released }) = self.suspects.as_deref_mut()
            && let Some(holder) = by_seq.get_mut(&seq).and_then(|suspect| suspect.holder.take())
        {
            released.push((holder, seq));
        }
    }

    /// Call it when a message leaves the queue.
    #[inline]
    pub(super) fn forget_suspect(&mut self, seq: Seq) {
        self.suspects.iter_mut().for_each(|suspects| _ = suspects.by_seq.remove(&seq));
    }

    pub fn take_released_holders(&mut self) -> Vec<(ConnectionId, Seq)> {
        self.suspects.as_mut().map(|suspects| std::mem::take(&mut suspects.released)).unwrap_or_default()
    }
}
