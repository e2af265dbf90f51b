//! The ordered mode: while a message holds its group, the rest of that group is parked and the
//! other groups pass.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::entry::Entry;
use crate::model::{Group, Place, Seq};

/// Past these a queue looks no further for a free group, and waits for one of those that it has.
const MAX_PARKED: usize = 1 << 20;
const MAX_HELD_GROUPS: usize = 100_000;
const PLACES_PER_READ: usize = 256;

#[derive(Default)]
pub struct Groups {
    held: HashMap<Group, Held>,
    parked: usize,
    resident_bytes: usize,
    /// Groups whose turn has come, but whose next message is in the store only.
    unread: VecDeque<Group>,
    loading: bool,
}

#[derive(Default)]
struct Held {
    /// More than one only if a NACK asked for order among messages that were already out.
    holders: usize,
    /// By `seq`.
    parked: VecDeque<Parked>,
}

pub enum Parked {
    Resident(Box<Entry>),
    Stored(Place),
}

impl Parked {
    fn seq(&self) -> Seq {
        match self {
            Self::Resident(entry) => entry.seq,
            Self::Stored(Place::Backlog(seq)) => *seq,
            Self::Stored(Place::Retry(key)) => key.seq,
        }
    }
}

impl Groups {
    pub fn bytes(&self) -> usize {
        self.resident_bytes
    }

    pub fn is_full(&self) -> bool {
        self.parked >= MAX_PARKED || self.held.len() >= MAX_HELD_GROUPS
    }

    pub fn is_held(&self, group: &Group) -> bool {
        self.held.contains_key(group)
    }

    pub fn hold(&mut self, group: &Group) {
        self.held.entry(group.clone()).or_default().holders += 1;
    }

    /// Returns the group's next message, which then holds it.
    pub fn release(&mut self, group: &Group) -> Option<Entry> {
        self.held.get_mut(group)?.holders -= 1;
        self.promote(group)
    }

    pub fn park(&mut self, group: &Group, message: Parked) {
        if let Parked::Resident(entry) = &message {
            self.resident_bytes += entry.message.size();
        }
        let parked = &mut self.held.entry(group.clone()).or_default().parked;
        parked.insert(parked.partition_point(|other| other.seq() < message.seq()), message);
        self.parked += 1;
    }

    /// What to read, most wanted first, if it is time to.
    pub fn start_loading(&mut self, read_ahead: bool) -> Option<Vec<Place>> {
        if self.loading || self.unread.is_empty() {
            return None;
        }
        self.loading = true;
        let groups: Vec<_> =
            self.unread.iter().take(PLACES_PER_READ).filter_map(|group| self.held.get(group)).collect();
        let depth = if read_ahead { PLACES_PER_READ / groups.len().max(1) } else { 1 };
        let rounds =
            (0..depth).flat_map(|index| groups.iter().filter_map(move |held| held.parked.get(index)));
        Some(
            rounds
                .filter_map(|parked| if let Parked::Stored(place) = parked { Some(*place) } else { None })
                .collect(),
        )
    }

    /// Returns the messages whose turn it is.
    pub fn load(&mut self, page: impl Iterator<Item = Entry>) -> Vec<Entry> {
        self.loading = false;
        for entry in page {
            if let Some(held) = self.held.get_mut(&entry.message.group)
                && let Ok(index) = held.parked.binary_search_by_key(&entry.seq, Parked::seq)
                && matches!(held.parked[index], Parked::Stored(_))
            {
                self.resident_bytes += entry.message.size();
                held.parked[index] = Parked::Resident(Box::new(entry));
            }
        }
        let asked: Vec<_> = self.unread.drain(..self.unread.len().min(PLACES_PER_READ)).collect();
        asked.iter().filter_map(|group| self.promote(group)).collect()
    }

    fn promote(&mut self, group: &Group) -> Option<Entry> {
        let held = self.held.get_mut(group).filter(|held| held.holders == 0)?;
        match held.parked.pop_front() {
            Some(Parked::Resident(entry)) => {
                held.holders = 1;
                self.parked -= 1;
                self.resident_bytes -= entry.message.size();
                return Some(Entry { holds_group: true, ..*entry });
            }
            Some(stored) => {
                held.parked.push_front(stored);
                self.unread.push_back(group.clone());
            }
            None => _ = self.held.remove(group),
        }
        None
    }
}
