//! The messages that wait for their first turn: a head in memory, and the rest in the store.

use std::collections::VecDeque;

use super::entry::Entry;
use crate::model::Seq;

#[derive(Default)]
pub struct Backlog {
    head: VecDeque<Entry>,
    head_bytes: usize,
    /// How many messages follow the head. They are in the store only.
    paged: u64,
    paged_from: Seq,
    next_seq: Seq,
    loading: Option<Loading>,
}

struct Loading {
    bytes: usize,
    /// Paged since the read began. Without them a queue under steady traffic would never catch up
    /// with its tail, and so never get off the disk.
    arrivals: Vec<Entry>,
}

impl Backlog {
    pub fn recover(paged: u64, next_seq: Seq) -> Self {
        Self { paged, next_seq, ..Self::default() }
    }

    pub fn next_seq(&self) -> Seq {
        self.next_seq
    }

    /// All below this have left the backlog.
    pub fn first_seq(&self) -> Seq {
        self.head
            .front()
            .map_or(if self.is_paged() { self.paged_from } else { self.next_seq }, |entry| entry.seq)
    }

    pub fn is_paged(&self) -> bool {
        self.paged > 0
    }

    /// In memory, or on their way there.
    pub fn bytes(&self) -> usize {
        self.head_bytes + self.loading.as_ref().map_or(0, |loading| loading.bytes)
    }

    pub fn push_resident(&mut self, entry: Entry) {
        debug_assert!(!self.is_paged());
        self.next_seq = entry.seq + 1;
        self.push_head(entry);
    }

    /// The caller has stored the entry.
    pub fn push_paged(&mut self, entry: Entry) {
        if !self.is_paged() {
            self.paged_from = entry.seq;
        }
        self.paged += 1;
        self.next_seq = entry.seq + 1;
        if let Some(loading) = &mut self.loading {
            loading.arrivals.push(entry);
        }
    }

    pub fn first(&self) -> Option<&Entry> {
        self.head.front()
    }

    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.head.pop_front()?;
        self.head_bytes -= entry.message.size();
        if self.head.is_empty() {
            self.head.shrink_to(4);
        }
        Some(entry)
    }

    /// Where to read a page of `bytes` from, if it is time to.
    pub fn start_loading(&mut self, bytes: usize) -> Option<Seq> {
        (self.is_paged() && self.loading.is_none() && self.head_bytes < bytes).then(|| {
            self.loading = Some(Loading { bytes, arrivals: Vec::new() });
            self.paged_from
        })
    }

    pub fn load(&mut self, page: impl Iterator<Item = Entry>) {
        page.for_each(|entry| self.page_in(entry));
        let mut arrivals = self.loading.take().map(|loading| loading.arrivals).unwrap_or_default();
        arrivals.retain(|entry| entry.seq >= self.paged_from);
        if arrivals.len() as u64 == self.paged {
            arrivals.into_iter().for_each(|entry| self.page_in(entry));
        }
    }

    fn page_in(&mut self, entry: Entry) {
        self.paged -= 1;
        self.paged_from = entry.seq + 1;
        self.push_head(entry);
    }

    fn push_head(&mut self, entry: Entry) {
        self.head_bytes += entry.message.size();
        self.head.push_back(entry);
    }
}
