//! A queue's consumers: whose turn it is, which one is exclusive, and which one owns each message group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::view::ViewId;
use crate::broker::entry::Entry;
use crate::broker::memory::Allowance;
use crate::model::ConsumerId;

/// A group with no message out is forgotten once at least this many new groups have come since its last
/// message. It may then move to another consumer, which cannot harm its order.
const REMEMBERED_GROUPS: usize = 1 << 15;

/// A consumer of a queue.
#[derive(Clone, Copy)]
pub struct Member {
    pub consumer: ConsumerId,
    /// The queue's view that selects the messages which this consumer may take, as by its selector.
    pub view: ViewId,
    pub priority: i32,
    /// Whether the consumer named the queue, and did not just match it with a wildcard.
    pub by_name: bool,
}

#[derive(Default)]
pub struct Members {
    all: HashMap<ConsumerId, Member>,
    /// How many members named the queue.
    by_name: usize,
    /// The members that may be able to take a message, by priority and then in the order of their turns. It
    /// can still list members that have been removed.
    ready_list: VecDeque<Member>,
    /// The consumers that asked to be exclusive. Only the oldest of them gets messages.
    exclusive: BTreeSet<ConsumerId>,
    /// The owner of each group. The key is a hash, since a group's id may be long.
    owners: HashMap<u64, Owner>,
    /// How many groups have been added to `owners` since it was last pruned.
    new_groups: usize,
    /// For each consumer, the next messages of its groups that other consumers came across first. No list is
    /// empty.
    assigned: BTreeMap<ConsumerId, VecDeque<Entry>>,
    assigned_bytes: usize,
}

#[derive(Default)]
struct Owner {
    /// `None` after a message that closes the group.
    consumer: Option<ConsumerId>,
    /// How many of the group's messages are out with a consumer.
    out: u32,
    /// Whether the group has had a delivery since `owners` was last pruned.
    is_recent: bool,
}

fn hash(group: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one(group)
}

impl Members {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn has(&self, id: ConsumerId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn view_of(&self, id: ConsumerId) -> Option<ViewId> {
        self.all.get(&id).map(|member| member.view)
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.keys().copied()
    }

    /// The consumers that may get messages: the exclusive one if there is one, and otherwise all.
    pub fn active(&self) -> impl Iterator<Item = ConsumerId> {
        let holder = self.exclusive.first().copied();
        holder.into_iter().chain(self.ids().take_while(move |_| holder.is_none()))
    }

    /// Whether any member named the queue. Only such members keep an empty queue from being removed.
    pub fn has_any_by_name(&self) -> bool {
        self.by_name > 0
    }

    /// Adds a member. An exclusive one overrides the groups' owners, so the messages assigned to those are
    /// returned to be requeued.
    pub fn add(&mut self, member: Member, is_exclusive: bool) -> Vec<Entry> {
        self.all.insert(member.consumer, member);
        self.by_name += usize::from(member.by_name);
        if !is_exclusive {
            return Vec::new();
        }
        self.exclusive.insert(member.consumer);
        self.take_all_assigned()
    }

    /// Takes the assigned messages of all consumers.
    pub fn take_all_assigned(&mut self) -> Vec<Entry> {
        self.assigned_bytes = 0;
        std::mem::take(&mut self.assigned).into_values().flatten().collect()
    }

    /// Removes a member, and returns it with the messages that were assigned to it.
    pub fn remove(&mut self, id: ConsumerId) -> Option<(Member, Vec<Entry>)> {
        let member = self.all.remove(&id)?;
        self.by_name -= usize::from(member.by_name);
        // A removed member usually leaves the ready list only when its turn comes. Searching the list each
        // time would make ending many consumers take quadratic time.
        if self.ready_list.len() > 2 * self.all.len() {
            self.ready_list.retain(|other| self.all.contains_key(&other.consumer));
        }
        self.exclusive.remove(&id);
        Some((member, std::iter::from_fn(|| self.pop_assigned(id)).collect()))
    }

    pub fn change_view(&mut self, id: ConsumerId, view: ViewId) {
        if self.all.get_mut(&id).is_some_and(|member| std::mem::replace(&mut member.view, view) != view) {
            self.ready_list
                .iter_mut()
                .filter(|member| member.consumer == id)
                .for_each(|member| member.view = view);
        }
    }

    /// Puts a member in the ready list, behind those of its priority.
    pub fn mark_ready(&mut self, id: ConsumerId) {
        if let Some(&member) = self.all.get(&id) {
            self.insert(member);
        }
    }

    fn insert(&mut self, member: Member) {
        match self.ready_list.back() {
            Some(last) if last.priority < member.priority => {
                self.ready_list.insert(
                    self.ready_list.partition_point(|other| other.priority >= member.priority),
                    member,
                );
            }
            _ => self.ready_list.push_back(member),
        }
    }

    pub fn ready_at(&self, index: usize) -> Option<Member> {
        self.ready_list.get(index).copied()
    }

    pub fn remove_ready_at(&mut self, index: usize) {
        self.ready_list.remove(index);
    }

    /// Takes a consumer off the ready list at once. This is for one that leaves the queue but goes on
    /// existing, and so would not be dropped when its turn comes.
    pub fn remove_ready(&mut self, id: ConsumerId) {
        self.ready_list.retain(|member| member.consumer != id);
    }

    /// Moves the ready member at `index` behind the others of its priority.
    pub fn end_turn(&mut self, index: usize) {
        if index + 1 < self.ready_list.len()
            && let Some(member) = self.ready_list.remove(index)
        {
            self.insert(member);
        }
    }

    /// Whether another consumer is exclusive, so that this one gets no messages.
    pub fn shuts_out(&self, id: ConsumerId) -> bool {
        self.exclusive.first().is_some_and(|&holder| holder != id)
    }

    /// The member that owns the message's group. Groups have no owners while a consumer is exclusive.
    pub fn owner_of(&self, entry: &Entry) -> Option<Member> {
        let group = entry.message.group.as_deref().filter(|_| self.exclusive.is_empty())?;
        self.all.get(&self.owners.get(&hash(group))?.consumer?).copied()
    }

    /// Records that a message goes out to a consumer, which from now on owns its group unless the message
    /// closes it.
    pub fn note_out(&mut self, entry: &Entry, consumer: ConsumerId) {
        let Some(group) = &entry.message.group else { return };
        if self.new_groups == REMEMBERED_GROUPS {
            self.new_groups = 0;
            self.owners.retain(|_, owner| std::mem::take(&mut owner.is_recent) || owner.out > 0);
        }
        let owner = self.owners.entry(hash(group)).or_insert_with(|| {
            self.new_groups += 1;
            Owner::default()
        });
        *owner = Owner {
            consumer: (!entry.message.closes_group()).then_some(consumer),
            out: owner.out + 1,
            is_recent: true,
        };
    }

    /// Records that a message is no longer out with a consumer.
    pub fn note_back(&mut self, entry: &Entry) {
        if let Some(owner) =
            entry.message.group.as_deref().and_then(|group| self.owners.get_mut(&hash(group)))
        {
            owner.out -= 1;
        }
    }

    pub fn assigned_bytes(&self) -> usize {
        self.assigned_bytes
    }

    /// Whether the assigned messages take so much memory that the queue has to stop taking more from its
    /// lanes. This bounds what piles up for a slow owner while other consumers look past its groups.
    pub fn has_too_much_assigned(&self, allowance: Allowance) -> bool {
        self.assigned_bytes > 4 * allowance.0
    }

    pub fn assigned(&self) -> impl Iterator<Item = &Entry> {
        self.assigned.values().flatten()
    }

    /// Takes the oldest of the assigned messages that are next for their consumers, to evict it from a full
    /// queue.
    pub fn pop_oldest_assigned(&mut self) -> Option<Entry> {
        let oldest =
            self.assigned.iter().min_by_key(|(_, messages)| messages.front().map(|entry| entry.message.id));
        self.pop_assigned(*oldest?.0)
    }

    /// Keeps a message for the consumer that owns its group.
    pub fn assign(&mut self, id: ConsumerId, entry: Entry) {
        self.assigned_bytes += entry.message.size();
        self.assigned.entry(id).or_default().push_back(entry);
    }

    pub fn pop_assigned(&mut self, id: ConsumerId) -> Option<Entry> {
        let messages = self.assigned.get_mut(&id)?;
        let entry = messages.pop_front()?;
        if messages.is_empty() {
            self.assigned.remove(&id);
        }
        self.assigned_bytes -= entry.message.size();
        Some(entry)
    }
}
