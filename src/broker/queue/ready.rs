//! The members of a queue that have room for a message, in the order of their turns.
//!
//! A member that cannot be served keeps its turn, but *sleeps* outside the list, so that it costs the others
//! nothing. Of the members that sleep for one reason only the first is woken, and it wakes the next when it
//! has had its turn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::Member;
use super::views::ViewId;
use crate::model::ConsumerId;

/// Orders members: by priority, and then by when they last went to the end of the list.
type Rank = (Reverse<i32>, u64);

/// Why a member sleeps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// Another consumer is exclusive.
    Standby,
    /// It takes only the messages that are assigned to it, and has none.
    Assignment,
    /// This view has nothing.
    View(ViewId),
}

#[derive(Clone, Copy)]
struct Ready {
    member: Member,
    turn: u64,
    /// How many messages it has taken in this turn. Only a pool takes several.
    taken: usize,
}

impl Ready {
    fn rank(&self) -> Rank {
        (Reverse(self.member.priority), self.turn)
    }
}

#[derive(Default)]
pub struct ReadyList {
    /// By rank. It can still list members that have been removed.
    list: VecDeque<Ready>,
    last_turn: u64,
    /// `None` until a member sleeps, so that most queues never look at it.
    sleepers: Option<Box<Sleepers>>,
}

#[derive(Default)]
struct Sleepers {
    asleep: BTreeMap<(Wait, Rank), Member>,
    places: HashMap<ConsumerId, (Wait, Rank)>,
    /// Each of these enters the list when it is the first of all.
    woken: BTreeMap<Rank, Member>,
}

impl ReadyList {
    /// Adds a member behind those of its priority.
    #[inline]
    pub fn push(&mut self, member: Member) {
        self.last_turn += 1;
        let ready = Ready { member, turn: self.last_turn, taken: 0 };
        match self.list.back() {
            Some(last) if last.member.priority < member.priority => {
                let index = self.list.partition_point(|other| other.member.priority >= member.priority);
                self.list.insert(index, ready);
            }
            _ => self.list.push_back(ready),
        }
    }

    /// The member whose turn it is.
    #[inline]
    pub fn first(&mut self) -> Option<Member> {
        if self.sleepers.is_some() {
            self.admit_woken();
        }
        self.list.front().map(|ready| ready.member)
    }

    fn admit_woken(&mut self) {
        if let Some(woken) = self.sleepers.as_mut().and_then(|sleepers| sleepers.woken.first_entry())
            && self.list.front().is_none_or(|first| *woken.key() < first.rank())
        {
            let ((_, turn), member) = woken.remove_entry();
            self.list.push_front(Ready { member, turn, taken: 0 });
        }
    }

    pub fn remove_first(&mut self) {
        self.list.pop_front();
    }

    /// Moves the first member behind the others of its priority.
    #[inline]
    pub fn end_turn(&mut self) {
        if (self.list.len() > 1 || self.sleepers.is_some())
            && let Some(first) = self.list.pop_front()
        {
            self.push(first.member);
        }
    }

    /// Counts a message for the first member, and ends its turn once it has taken `share` of them.
    pub fn count_towards(&mut self, share: usize) {
        let Some(first) = self.list.front_mut() else { return };
        first.taken += 1;
        if first.taken >= share {
            first.taken = 0;
            self.end_turn();
        }
    }

    /// Puts the first member to sleep.
    pub fn sleep(&mut self, wait: Wait) {
        let Some(first) = self.list.pop_front() else { return };
        let sleepers = self.sleepers.get_or_insert_default();
        // A proxy that has left and joined again can be in the list twice, and needs only one place.
        sleepers.places.entry(first.member.consumer).or_insert_with(|| {
            sleepers.asleep.insert((wait, first.rank()), first.member);
            (wait, first.rank())
        });
    }

    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.sleepers.is_some()
    }

    /// Wakes the first of the members that sleep for this reason. Returns false if there is none.
    pub fn wake_next(&mut self, wait: Wait) -> bool {
        let all = (wait, (Reverse(i32::MAX), 0))..=(wait, (Reverse(i32::MIN), u64::MAX));
        let first = self.sleepers.as_ref().and_then(|sleepers| sleepers.asleep.range(all).next());
        first.map(|(_, member)| member.consumer).inspect(|&id| self.wake(id)).is_some()
    }

    /// Wakes a member, if it sleeps.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(sleepers) = &mut self.sleepers
            && let Some(((_, rank), member)) =
                sleepers.places.remove(&id).and_then(|place| sleepers.asleep.remove_entry(&place))
        {
            sleepers.woken.insert(rank, member);
        }
    }

    /// Forgets a member if it sleeps. If it is awake, it leaves when its turn comes.
    pub fn remove_sleeper(&mut self, id: ConsumerId) {
        if let Some(sleepers) = &mut self.sleepers {
            sleepers.places.remove(&id).and_then(|place| sleepers.asleep.remove(&place));
        }
        self.sleepers.take_if(|sleepers| sleepers.asleep.is_empty() && sleepers.woken.is_empty());
    }

    /// How many members are awake, including those that have been removed.
    pub fn awake_count(&self) -> usize {
        self.list.len() + self.sleepers.as_ref().map_or(0, |sleepers| sleepers.woken.len())
    }

    /// Keeps only the awake members for which `keep` returns true. It may change their views.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Member) -> bool) {
        self.list.retain_mut(|ready| keep(&mut ready.member));
        self.sleepers.iter_mut().for_each(|it| it.woken.retain(|_, member| keep(member)));
    }
}
