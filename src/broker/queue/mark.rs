//! The delivery mark, which tells after a restart which messages of a lane may have been delivered.
//!
//! The stored mark runs ahead of the deliveries, and no message is delivered beyond the mark that is synced.
//! A delivery therefore needs no sync of its own. The cost is that after a crash some messages are flagged
//! `redelivered` although they were never delivered.

use std::collections::BTreeSet;

use crate::model::{LaneRecord, Seq};

/// How many positions the stored mark runs ahead of the deliveries.
const LEAD: Seq = 2048;
/// The most returned messages that a shutdown stores one by one. With more, it stores only a mark above them
/// all.
const MAX_LISTED: usize = 100_000;

/// How far the deliveries from one lane have come, in memory and in the store.
pub struct DeliveryMark {
    /// No message at or above this position has been delivered.
    reached: Seq,
    /// A consumer is waiting for the mark to reach this position.
    wanted: Seq,
    /// The mark that was recovered at the start. Any message below it may have been delivered before the
    /// restart.
    recovered: Seq,
    /// The messages that were delivered and given back.
    returned: BTreeSet<Seq>,
    /// The mark in the last record that was written, which may not be synced yet.
    sealed: Seq,
    /// The lowest mark that a crash at this instant could leave in the store.
    durable: Seq,
}

/// What can happen after a queue's record is written, which decides how far ahead its marks have to be.
#[derive(Clone, Copy)]
pub enum Outlook {
    Deliveries,
    NoConsumer,
    Shutdown,
}

impl DeliveryMark {
    pub fn new(start: Seq) -> Self {
        Self {
            reached: start,
            wanted: start,
            recovered: start,
            returned: BTreeSet::new(),
            sealed: start,
            durable: start,
        }
    }

    pub fn recover(record: &LaneRecord) -> Self {
        let mark = Self::new(record.delivery_mark.min(record.next_seq));
        let reached = record.returned.iter().map(|seq| seq + 1).fold(mark.reached, Seq::max);
        Self { reached, returned: record.returned.iter().copied().collect(), ..mark }
    }

    pub fn may_have_delivered(&self, seq: Seq) -> bool {
        seq < self.recovered || self.returned.contains(&seq)
    }

    /// Whether the synced mark covers the message, so that it may be delivered.
    pub fn allows(&self, seq: Seq) -> bool {
        seq < self.durable
    }

    /// Notes that a consumer waits for the mark to cover `seq`. Returns whether that needs a new record,
    /// because the last one written does not cover it.
    pub fn ask_for(&mut self, seq: Seq) -> bool {
        self.wanted = self.wanted.max(seq + 1);
        seq >= self.sealed
    }

    /// Records that the message at `seq` is being delivered.
    pub fn reach(&mut self, seq: Seq) {
        self.reached = self.reached.max(seq + 1);
    }

    pub fn note_returned(&mut self, seq: Seq) {
        self.returned.insert(seq);
    }

    pub fn forget(&mut self, seq: Seq) {
        self.returned.remove(&seq);
    }

    /// Whether a shutdown can store a more exact mark.
    pub fn has_moved(&self) -> bool {
        self.sealed > self.recovered
    }

    /// Returns the mark to store, and the returned messages to list beside it.
    pub fn seal(&mut self, outlook: Outlook) -> (Seq, Vec<Seq>) {
        let (mark, returned) = match outlook {
            Outlook::Deliveries => (self.reached.max(self.wanted) + LEAD, Vec::new()),
            Outlook::Shutdown if self.returned.len() <= MAX_LISTED => {
                (self.recovered, self.returned.iter().copied().collect())
            }
            Outlook::NoConsumer | Outlook::Shutdown => (self.reached, Vec::new()),
        };
        (self.sealed, self.durable) = (mark, self.durable.min(mark));
        (mark, returned)
    }

    /// Call it when the last sealed mark is synced.
    pub fn confirm(&mut self) {
        self.durable = self.sealed;
    }
}
