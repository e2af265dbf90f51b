//! Knows after a restart which messages of a lane may have been delivered.
//!
//! A mark is stored that runs ahead of the deliveries, and none goes past the one that is synced.
//! A crash so marks some messages `redelivered` that were not, and a delivery needs no sync of its own.

use std::collections::BTreeSet;

use crate::model::{LaneRecord, Seq};

const LEAD: Seq = 2048;
const MAX_LISTED: usize = 100_000;

pub struct DeliveryMark {
    /// Nothing at or above this has been delivered.
    reached: Seq,
    /// A consumer waits for the messages below this.
    wanted: Seq,
    /// The mark that the last run left.
    suspect_below: Seq,
    /// Delivered and given back.
    returned: BTreeSet<Seq>,
    sealed: Seq,
    /// What a crash at this instant would leave, at least.
    durable: Seq,
}

/// What may follow the record that is being written.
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
            suspect_below: start,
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
        seq < self.suspect_below || self.returned.contains(&seq)
    }

    pub fn allows(&self, seq: Seq) -> bool {
        seq < self.durable
    }

    /// Returns whether that takes another record than the one that is being synced.
    pub fn ask_for(&mut self, seq: Seq) -> bool {
        self.wanted = self.wanted.max(seq + 1);
        seq >= self.sealed
    }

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
        self.sealed > self.suspect_below
    }

    /// The mark to store, and the delivered messages above it.
    pub fn seal(&mut self, outlook: Outlook) -> (Seq, Vec<Seq>) {
        let (mark, returned) = match outlook {
            Outlook::Deliveries => (self.reached.max(self.wanted) + LEAD, Vec::new()),
            Outlook::Shutdown if self.returned.len() <= MAX_LISTED => {
                (self.suspect_below, self.returned.iter().copied().collect())
            }
            Outlook::NoConsumer | Outlook::Shutdown => (self.reached, Vec::new()),
        };
        (self.sealed, self.durable) = (mark, self.durable.min(mark));
        (mark, returned)
    }

    pub fn confirm(&mut self) {
        self.durable = self.sealed;
    }
}
