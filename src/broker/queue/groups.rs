//! Keeps the order within each message group. While one message holds its group, the rest of that
//! group is parked and the other groups pass.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::broker::entry::{Entry, Hold};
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
    ordered: usize,
    turns: Vec<Seq>,
    /// By `seq`.
    parked: VecDeque<Parked>,
}

enum Parked {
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

    /// Whether the message has to wait for another of its group.
    pub fn blocks(&self, entry: &Entry) -> bool {
        self.held.get(&entry.message.group).is_some_and(|held| {
            let mut others = held.turns.iter().copied().chain(held.parked.front().map(Parked::seq));
            entry.hold != Hold::Order && (held.ordered > 0 || others.any(|other| other < entry.seq))
        })
    }

    /// For a stored retry that holds its group.
    pub fn recover_hold(&mut self, group: Group) {
        self.held.entry(group).or_default().ordered += 1;
    }

    /// Returns the group's next message, if it is now its turn.
    pub fn set_hold(&mut self, entry: &mut Entry, hold: Hold) -> Option<Entry> {
        if entry.hold == hold {
            return None;
        }
        self.swap_hold(entry, hold);
        self.promote(&entry.message.group)
    }

    fn swap_hold(&mut self, entry: &mut Entry, hold: Hold) -> &mut Held {
        let held = self.held.entry(entry.message.group.clone()).or_default();
        match std::mem::replace(&mut entry.hold, hold) {
            Hold::None => {}
            Hold::Turn => held.turns.retain(|&seq| seq != entry.seq),
            Hold::Order => held.ordered -= 1,
        }
        match hold {
            Hold::None => {}
            Hold::Turn => held.turns.push(entry.seq),
            Hold::Order => held.ordered += 1,
        }
        held
    }

    /// Keeps only the place if there is one, and else the entry. Returns as [`Self::set_hold`] does.
    pub fn park(&mut self, mut entry: Entry, place: Option<Place>) -> Option<Entry> {
        let (group, had_turn) = (entry.message.group.clone(), entry.hold == Hold::Turn);
        self.parked += 1;
        self.resident_bytes += if place.is_none() { entry.message.size() } else { 0 };
        let parked = &mut self.swap_hold(&mut entry, Hold::None).parked;
        let index = parked.partition_point(|other| other.seq() < entry.seq);
        parked.insert(index, place.map_or_else(|| Parked::Resident(Box::new(entry)), Parked::Stored));
        if had_turn { self.promote(&group) } else { None }
    }

    pub fn resident(&self) -> impl Iterator<Item = &Entry> {
        let parked = self.held.values().flat_map(|held| &held.parked);
        parked.filter_map(|parked| if let Parked::Resident(entry) = parked { Some(&**entry) } else { None })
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
        let held = self.held.get_mut(group).filter(|held| held.ordered == 0 && held.turns.is_empty())?;
        match held.parked.pop_front() {
            Some(Parked::Resident(entry)) => {
                held.turns.push(entry.seq);
                self.parked -= 1;
                self.resident_bytes -= entry.message.size();
                return Some(Entry { hold: Hold::Turn, ..*entry });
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
