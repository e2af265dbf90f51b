//! Remembers how far recently closed views had searched a queue.
//!
//! A client that polls subscribes anew each time. With its bookmark, it searches only what has come since. A
//! bookmark never goes out of date, since a message enters a lane only at its end.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::{Filter, Seq};

/// How much memory the bookmarks of one queue may take. The oldest are dropped first.
const MOST_BYTES: usize = 1 << 20;
/// About how much memory a bookmark takes, and how much more for each byte of its selector once parsed.
const OVERHEAD: usize = 256;
const BYTES_PER_CHARACTER: usize = 8;

#[derive(Default)]
pub struct Bookmarks {
    /// For each filter, its key in `by_age`, and the position in each lane below which it has no match.
    positions: HashMap<Filter, (u64, Vec<Seq>)>,
    by_age: BTreeMap<u64, Filter>,
    last_stamp: u64,
    bytes: usize,
}

fn memory_of(filter: &Filter) -> usize {
    OVERHEAD + filter.selector().map_or(0, |selector| selector.text().len() * BYTES_PER_CHARACTER)
}

impl Bookmarks {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn insert(&mut self, filter: Filter, positions: Vec<Seq>) {
        self.take(&filter);
        self.last_stamp += 1;
        self.bytes += memory_of(&filter);
        self.by_age.insert(self.last_stamp, filter.clone());
        self.positions.insert(filter, (self.last_stamp, positions));
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.take(&oldest);
        }
    }

    /// Removes a filter's bookmark, and returns its positions.
    pub fn take(&mut self, filter: &Filter) -> Option<Vec<Seq>> {
        let (stamp, positions) = self.positions.remove(filter)?;
        self.by_age.remove(&stamp);
        self.bytes -= memory_of(filter);
        Some(positions)
    }
}
