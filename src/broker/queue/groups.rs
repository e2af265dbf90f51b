//! Keeps the order within each message group. While one message holds its group, the rest of that
//! group is parked and the other groups pass.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::next::NotReady;
use crate::broker::entry::{Entry, Hold};
use crate::model::{Group, Location, Seq, Timestamp};

/// At either of these limits, a queue stops looking for a free group, and waits for a held one to be
/// released.
const MAX_PARKED: usize = 1 << 20;
const MAX_HELD_GROUPS: usize = 100_000;
const LOCATIONS_PER_READ: usize = 256;

/// A queue's held groups, and the messages that are parked behind them.
#[derive(Default)]
pub struct Groups {
    held: HashMap<Group, Held>,
    parked: BTreeMap<Seq, Parked>,
    /// The size of the parked messages that are in memory.
    resident_bytes: usize,
    /// Groups whose turn has come, but whose next message is in the store only.
    unread: VecDeque<Group>,
    /// The position at which [`Self::search`] has stopped, because that message has to be read from the
    /// store.
    sought: Option<Seq>,
    loading: bool,
}

/// The state of one group that is held, or has parked messages.
#[derive(Default)]
struct Held {
    /// How many messages hold the group with [`Hold::Order`]. It is more than one only if a consumer asked
    /// for an ordered retry while other messages of the group were already out.
    ordered: usize,
    /// The messages that hold the group with [`Hold::Turn`].
    turns: Vec<Seq>,
    /// The positions of the group's parked messages, in ascending order.
    parked: VecDeque<Seq>,
}

/// A message that waits for its group, either in memory or in the store only.
enum Parked {
    Resident(Box<Entry>),
    Stored(Location),
}

impl Parked {
    fn unread_location(&self) -> Option<Location> {
        if let Self::Stored(location) = self { Some(*location) } else { None }
    }
}

impl Groups {
    pub fn bytes(&self) -> usize {
        self.resident_bytes
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether a group is held with [`Hold::Order`]. To bound the cost, it looks at no more than 1000 groups.
    pub fn has_ordered_holds(&self) -> bool {
        self.held.values().take(1000).any(|held| held.ordered > 0)
    }

    /// When the first parked message entered the queue, if that message is in memory.
    pub fn waiting_since(&self) -> Option<Timestamp> {
        if let Parked::Resident(first) = self.parked.values().next()? {
            Some(first.message.entered)
        } else {
            None
        }
    }

    pub fn is_full(&self) -> bool {
        self.parked.len() >= MAX_PARKED || self.held.len() >= MAX_HELD_GROUPS
    }

    /// Whether the message has to wait for another of its group.
    pub fn blocks(&self, entry: &Entry) -> bool {
        self.held.get(&entry.message.group).is_some_and(|held| {
            let mut others = held.turns.iter().chain(held.parked.front());
            entry.hold != Hold::Order && (held.ordered > 0 || others.any(|&other| other < entry.seq))
        })
    }

    /// Restores the hold that a stored retry has on its group, after a restart.
    pub fn recover_hold(&mut self, group: Group) {
        self.held.entry(group).or_default().ordered += 1;
    }

    /// Changes how a message holds its group. Returns the group's next message, if it is now that one's turn.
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

    /// Parks a message behind its group. With a `location`, only that is kept, and the message leaves memory.
    /// Returns the group's next message, if it is now that one's turn.
    pub fn park(&mut self, mut entry: Entry, location: Option<Location>) -> Option<Entry> {
        let (group, had_turn) = (entry.message.group.clone(), entry.hold == Hold::Turn);
        let positions = &mut self.swap_hold(&mut entry, Hold::None).parked;
        positions.insert(positions.partition_point(|&other| other < entry.seq), entry.seq);
        self.resident_bytes += if location.is_none() { entry.message.memory() } else { 0 };
        self.parked
            .insert(entry.seq, location.map_or_else(|| Parked::Resident(Box::new(entry)), Parked::Stored));
        if had_turn { self.promote(&group) } else { None }
    }

    /// Takes the first wanted parked message at or after `from`, and advances `from`. The stored messages
    /// that it skips are dropped from memory while more than `room` bytes are in use.
    pub fn search(
        &mut self,
        from: &mut Seq,
        room: usize,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Entry, NotReady> {
        for (&seq, parked) in self.parked.range_mut(*from..) {
            *from = seq;
            let Parked::Resident(entry) = parked else {
                self.sought = Some(seq);
                return Err(NotReady::Waiting);
            };
            if is_wanted(entry) {
                return self.unpark(seq).ok_or(NotReady::Empty);
            }
            // A group's next message stays in memory. Otherwise searches could keep dropping it before its
            // turn is taken.
            let is_next = self.held.get(&entry.message.group).is_some_and(|held| held.is_next(seq));
            if let Some(location) = entry.location.filter(|_| self.resident_bytes > room && !is_next) {
                self.resident_bytes -= entry.message.memory();
                *parked = Parked::Stored(location);
            }
        }
        *from = Seq::MAX;
        Err(NotReady::Empty)
    }

    /// Takes a parked message. If it is in the store only, it stays parked and this returns `None`.
    fn unpark(&mut self, seq: Seq) -> Option<Entry> {
        let is_resident = |_: &Seq, parked: &mut Parked| matches!(parked, Parked::Resident(_));
        let Some((_, Parked::Resident(entry))) = self.parked.extract_if(seq..=seq, is_resident).next() else {
            return None;
        };
        let positions = &mut self.held.get_mut(&entry.message.group)?.parked;
        positions.remove(positions.partition_point(|&other| other < seq));
        self.resident_bytes -= entry.message.memory();
        Some(*entry)
    }

    /// Drops the first parked messages from memory if they are stored, except the next of each free group.
    /// Those are the ones in memory unless the queue has had a large allowance.
    pub fn page_out(&mut self) {
        for (&seq, parked) in self.parked.iter_mut().take(LOCATIONS_PER_READ) {
            if let Parked::Resident(entry) = parked
                && let Some(location) = entry.location
                && !self.held.get(&entry.message.group).is_some_and(|held| held.is_next(seq))
            {
                self.resident_bytes -= entry.message.memory();
                *parked = Parked::Stored(location);
            }
        }
    }

    pub fn resident(&self) -> impl Iterator<Item = &Entry> {
        self.parked
            .values()
            .filter_map(|parked| if let Parked::Resident(entry) = parked { Some(&**entry) } else { None })
    }

    pub fn needs_read(&self) -> bool {
        !self.loading && (!self.unread.is_empty() || self.sought.is_some())
    }

    /// Starts a read of parked messages if one is needed, and returns their locations, most urgent first.
    pub fn start_loading(&mut self, read_ahead: bool) -> Option<Vec<Location>> {
        if !self.needs_read() {
            return None;
        }
        self.loading = true;
        if let Some(from) = self.sought.take() {
            return Some(
                self.parked
                    .range(from..)
                    .take(LOCATIONS_PER_READ)
                    .filter_map(|(_, parked)| parked.unread_location())
                    .collect(),
            );
        }
        let groups: Vec<_> =
            self.unread.iter().take(LOCATIONS_PER_READ).filter_map(|group| self.held.get(group)).collect();
        let depth = if read_ahead { LOCATIONS_PER_READ / groups.len().max(1) } else { 1 };
        let rounds =
            (0..depth).flat_map(|index| groups.iter().filter_map(move |held| held.parked.get(index)));
        Some(rounds.filter_map(|seq| self.parked.get(seq)?.unread_location()).collect())
    }

    /// Takes the page that [`Self::start_loading`] asked for. Returns the messages whose turn has come.
    pub fn load(&mut self, page: impl Iterator<Item = Entry>) -> Vec<Entry> {
        self.loading = false;
        for entry in page {
            if let Some(parked @ Parked::Stored(_)) = self.parked.get_mut(&entry.seq) {
                self.resident_bytes += entry.message.memory();
                *parked = Parked::Resident(Box::new(entry));
            }
        }
        let asked: Vec<_> = self.unread.drain(..self.unread.len().min(LOCATIONS_PER_READ)).collect();
        asked.iter().filter_map(|group| self.promote(group)).collect()
    }

    /// Unparks the next message of a group that nothing holds, and gives it the turn. If that message is in
    /// the store only, it is noted for the next read. A free group with nothing parked is forgotten.
    fn promote(&mut self, group: &Group) -> Option<Entry> {
        let Some(&next) = self.held.get(group).filter(|held| held.is_free())?.parked.front() else {
            self.held.remove(group);
            return None;
        };
        let Some(mut entry) = self.unpark(next) else {
            self.unread.push_back(group.clone());
            return None;
        };
        self.swap_hold(&mut entry, Hold::Turn);
        Some(entry)
    }
}

impl Held {
    /// Whether it is the turn of the parked message at this position.
    fn is_next(&self, seq: Seq) -> bool {
        self.parked.front() == Some(&seq) && self.is_free()
    }

    fn is_free(&self) -> bool {
        self.ordered == 0 && self.turns.is_empty()
    }
}
