//! The next few matches of each view in one lane.
//!
//! A view keeps only the positions of its matches. The messages are in the lane's head, or, if they are paged,
//! in one copy that all views share. A position that is in neither place has been taken by someone else.

use std::collections::{BTreeMap, VecDeque};

use super::ViewId;
use crate::broker::entry::Entry;
use crate::broker::queue::lane::Lane;
use crate::model::Seq;

#[derive(Default)]
pub struct Matches {
    /// No list is empty.
    lists: BTreeMap<ViewId, List>,
    /// The paged messages that are in a list, each with the number of such lists.
    copies: BTreeMap<Seq, (Entry, usize)>,
    /// The views that have had several matches since their list was last empty or cut, longest ago first.
    long_lists: BTreeMap<u64, ViewId>,
    last_stamp: u64,
    /// The memory of the lists and the copies.
    bytes: usize,
}

#[derive(Default)]
struct List {
    matches: VecDeque<Match>,
    /// The memory of the matches, as if no other list shared their copies.
    bytes: usize,
    /// Its key in [`Matches::long_lists`].
    stamp: Option<u64>,
}

#[derive(Clone, Copy)]
struct Match {
    seq: Seq,
    /// The memory of its copy, or 0 if it was found in the head.
    copy_bytes: usize,
}

impl Matches {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a view may have another match, if each may have `room` bytes of them and at least one.
    pub fn has_room(&self, view: ViewId, room: usize) -> bool {
        self.lists.get(&view).is_none_or(|list| list.bytes < room)
    }

    /// The views that have matches.
    pub fn views(&self) -> impl Iterator<Item = ViewId> {
        self.lists.keys().copied()
    }

    /// The view that has had several matches for the longest time.
    pub fn oldest_long_list(&self) -> Option<ViewId> {
        self.long_lists.values().next().copied()
    }

    /// Appends a match to a view's list. With `is_paged`, a copy of the message is kept.
    pub fn push(&mut self, view: ViewId, entry: &Entry, is_paged: bool) {
        let copy_bytes = if is_paged { entry.message.memory() } else { 0 };
        if is_paged {
            let (_, lists) = self.copies.entry(entry.seq).or_insert_with(|| {
                self.bytes += copy_bytes;
                (entry.clone(), 0)
            });
            *lists += 1;
        }
        let list = self.lists.entry(view).or_default();
        list.matches.push_back(Match { seq: entry.seq, copy_bytes });
        list.bytes += size_of::<Match>() + copy_bytes;
        self.bytes += size_of::<Match>();
        if list.matches.len() > 1 && list.stamp.is_none() {
            self.last_stamp += 1;
            self.long_lists.insert(*list.stamp.insert(self.last_stamp), view);
        }
    }

    /// The position of a view's first match that still waits. Those before it are forgotten.
    pub fn first(&mut self, view: ViewId, lane: &Lane) -> Option<Seq> {
        loop {
            let list = self.lists.get_mut(&view)?;
            let first = *list.matches.front()?;
            if lane.in_head(first.seq).is_some() || self.copies.contains_key(&first.seq) {
                return Some(first.seq);
            }
            list.matches.pop_front();
            list.bytes -= size_of::<Match>() + first.copy_bytes;
            self.bytes -= size_of::<Match>();
            if list.matches.is_empty() {
                self.cut(view, 0);
            }
        }
    }

    pub fn copy(&self, seq: Seq) -> Option<&Entry> {
        self.copies.get(&seq).map(|(entry, _)| entry)
    }

    /// Removes and returns the copy of a paged message, if there is one.
    pub fn take_copy(&mut self, seq: Seq) -> Option<Entry> {
        self.copies.remove(&seq).map(|(entry, _)| entry).inspect(|entry| self.bytes -= entry.message.memory())
    }

    /// Drops the copies of the messages that the lane has loaded into its head.
    pub fn drop_copies_in_head(&mut self, lane: &Lane) {
        while let Some((&seq, _)) = self.copies.first_key_value().filter(|(seq, _)| **seq < lane.head_end()) {
            self.take_copy(seq);
        }
    }

    /// Drops all but the first `kept` of a view's matches, which is 0 or 1. Returns the position of the first
    /// that is dropped, from which the view has to search again.
    pub fn cut(&mut self, view: ViewId, kept: usize) -> Option<Seq> {
        let list = self.lists.get_mut(&view)?;
        list.stamp.take().and_then(|stamp| self.long_lists.remove(&stamp));
        let dropped = list.matches.split_off(kept.min(list.matches.len()));
        list.matches.shrink_to_fit();
        list.bytes = list.matches.iter().map(|it| size_of::<Match>() + it.copy_bytes).sum();
        if list.matches.is_empty() {
            self.lists.remove(&view);
        }
        for Match { seq, copy_bytes } in &dropped {
            self.bytes -= size_of::<Match>();
            if let Some((_, lists)) = self.copies.get_mut(seq).filter(|_| *copy_bytes > 0) {
                *lists -= 1;
                if *lists == 0 {
                    self.take_copy(*seq);
                }
            }
        }
        dropped.front().map(|first| first.seq)
    }
}
