//! The highest stamps that have come from each neighbour, by which a message that is sent again is recognised.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::journal::Journal;
use crate::model::{BrokerName, Change, ReceivedStamps, Stamp};

/// A resend could be taken twice only if one outbox held messages from more runs than this.
const REMEMBERED_RUNS: usize = 64;

pub struct Received {
    /// The highest stamp of each of a neighbour's last runs, oldest first.
    stamps: BTreeMap<BrokerName, Vec<Stamp>>,
    /// The neighbours whose stamps have changed since they were stored.
    changed: BTreeSet<BrokerName>,
}

impl Received {
    pub fn recover(stored: Vec<ReceivedStamps>) -> Self {
        Self { stamps: stored.into_iter().map(|it| (it.peer, it.stamps)).collect(), changed: BTreeSet::new() }
    }

    pub fn from(&self, neighbour: BrokerName) -> &[Stamp] {
        self.stamps.get(&neighbour).map_or(&[], Vec::as_slice)
    }

    pub fn record(&mut self, neighbour: BrokerName, stamp: Stamp) {
        let stamps = self.stamps.entry(neighbour).or_default();
        match stamps.iter_mut().rfind(|highest| highest.run == stamp.run) {
            Some(highest) => *highest = stamp,
            None => stamps.push(stamp),
        }
        stamps.drain(..stamps.len().saturating_sub(REMEMBERED_RUNS));
        self.changed.insert(neighbour);
    }

    pub fn forget(&mut self, neighbour: BrokerName) {
        self.stamps.remove(&neighbour);
        self.changed.insert(neighbour);
    }

    pub fn write(&mut self, journal: &mut Journal) {
        for peer in std::mem::take(&mut self.changed) {
            journal
                .write(Change::PutReceivedStamps(ReceivedStamps { peer, stamps: self.from(peer).to_vec() }));
        }
    }
}
