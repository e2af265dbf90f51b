//! Which queues exist, how each is found, and which have work to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::context::{Context, Event};
use super::journal::{BatchNumber, Journal};
use super::memory::Memory;
use super::patterns::PatternIndex;
use super::queue::Queue;
use crate::model::{
    BrokerError, BrokerName, ConnectionId, Destination, DurableName, Epoch, Limit, Message, NewQueue, Notice,
    Pattern, Policies, QueueId, RecoveredQueue, Role, Rules, Serial, Subscriber,
};

/// How many unused queues are kept, so that one which is empty for a moment keeps its counts and is not made
/// anew for each message.
const KEPT_UNUSED: usize = 1024;

pub struct Queues {
    slots: HashMap<QueueId, Box<Slot>>,
    named: HashMap<Destination, QueueId>,
    durable: HashMap<DurableName, QueueId>,
    outboxes: BTreeMap<BrokerName, QueueId>,
    by_topic: PatternIndex<QueueId>,
    /// How many of the patterns in `by_topic` could match an advisory topic.
    advisory_patterns: usize,
    private: BTreeSet<(ConnectionId, QueueId)>,
    memory: Memory,
    /// How many last-value names all queues have.
    last_values: usize,
    serial: Serial,
    /// Something has happened to these, so they may have a message to deliver.
    runnable: VecDeque<QueueId>,
    /// These need a new record in the open batch.
    changed: Vec<QueueId>,
    /// These have a new record in the batch that is being synced.
    sealed: Vec<QueueId>,
    awaiting_sync: Vec<QueueId>,
    /// These have been unused at some time, longest ago first.
    unused: VecDeque<QueueId>,
}

/// A queue, and which of the lists above it is in.
struct Slot {
    queue: Queue,
    /// The bytes that it counts for in the memory budget.
    charged: usize,
    /// How many last-value names the queue had after its last run.
    last_values: usize,
    runnable: bool,
    changed: bool,
    awaiting_sync: bool,
    unused: bool,
}

impl Queues {
    pub fn recover(epoch: Epoch, recovered: Vec<RecoveredQueue>, rules: &Rules) -> Self {
        let mut queues = Self {
            slots: HashMap::default(),
            named: HashMap::default(),
            durable: HashMap::default(),
            outboxes: BTreeMap::new(),
            by_topic: PatternIndex::default(),
            advisory_patterns: 0,
            private: BTreeSet::new(),
            memory: Memory::new(rules.limits.queue_memory),
            last_values: 0,
            serial: Serial { epoch, number: 0 },
            runnable: VecDeque::new(),
            changed: Vec::new(),
            sealed: Vec::new(),
            awaiting_sync: Vec::new(),
            unused: VecDeque::new(),
        };
        for mut stored in recovered {
            if let Some(role) = stored.record.role.take() {
                let mut queue = Queue::new(stored.record.id, role, &rules.policies);
                queue.recover(stored);
                queues.insert(queue);
            }
        }
        queues
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.slots.get(&id).map(|slot| &slot.queue)
    }

    pub fn all(&self) -> impl Iterator<Item = &Queue> {
        self.slots.values().map(|slot| &slot.queue)
    }

    pub fn named(&self, destination: &Destination) -> Option<QueueId> {
        self.named.get(destination).copied()
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// How many queues count against `limits.queues`: named ones, durable subscriptions and outboxes.
    pub fn named_count(&self) -> usize {
        self.named.len() + self.durable.len() + self.outboxes.len()
    }

    pub fn last_value_count(&self) -> usize {
        self.last_values
    }

    /// The named queues that a pattern matches, oldest first.
    pub fn matching(&self, pattern: &Pattern) -> BTreeSet<QueueId> {
        if !pattern.has_wildcard() {
            return self.named(&pattern.0).into_iter().collect();
        }
        self.named.iter().filter(|(name, _)| pattern.matches(name)).map(|(_, &id)| id).collect()
    }

    pub fn durable(&self, name: &DurableName) -> Option<QueueId> {
        self.durable.get(name).copied()
    }

    pub fn outbox(&self, peer: BrokerName) -> Option<QueueId> {
        self.outboxes.get(&peer).copied()
    }

    /// The brokers that there is an outbox for.
    pub fn neighbours(&self) -> impl Iterator<Item = BrokerName> {
        self.outboxes.keys().copied()
    }

    /// The subscriptions and virtual topics' queues that a topic's messages go to.
    pub fn filled_by(&self, topic: &Destination) -> impl Iterator<Item = &Queue> {
        self.by_topic.find(topic).into_iter().filter_map(|id| self.get(id))
    }

    /// Whether the queue has a message that cannot go out until a batch is synced.
    pub fn awaits_sync(&self, id: QueueId) -> bool {
        self.slots.get(&id).is_some_and(|slot| slot.awaiting_sync)
    }

    pub fn may_hear_advisories(&self) -> bool {
        self.advisory_patterns > 0
    }

    /// The private queues that end with a connection.
    pub fn owned_by(&self, owner: ConnectionId) -> Vec<QueueId> {
        let all = (owner, QueueId(Serial::default()))..=(owner, QueueId(Serial::MAX));
        self.private.range(all).map(|&(_, id)| id).collect()
    }

    pub fn create(&mut self, role: Role, policies: &Policies) -> QueueId {
        let id = QueueId(self.serial.advance());
        self.insert(Queue::new(id, role, policies));
        id
    }

    fn insert(&mut self, queue: Queue) {
        let id = queue.id();
        self.index(id, queue.role());
        let slot = Slot {
            queue,
            charged: 0,
            last_values: 0,
            runnable: false,
            changed: false,
            awaiting_sync: false,
            unused: false,
        };
        self.slots.insert(id, Box::new(slot));
        self.touch(id);
    }

    pub fn change_role(&mut self, id: QueueId, role: Role, policies: &Policies) {
        let Some(queue) = self.touch(id).filter(|queue| *queue.role() != role) else { return };
        let old = queue.change_role(role.clone(), policies);
        self.unindex(id, &old);
        self.index(id, &role);
    }

    /// Finds a named queue, and makes it when it is first named.
    pub fn open(&mut self, name: &Destination, cx: &mut Context) -> QueueId {
        self.named(name).unwrap_or_else(|| {
            cx.notify(Notice::Created(name.clone()));
            self.create(Role::Named(name.clone()), &cx.rules.policies)
        })
    }

    /// Adds a message to a queue, unless that has ended. Nobody sees it before batch `after` is synced.
    #[inline]
    pub fn push(&mut self, id: QueueId, message: Arc<Message>, after: BatchNumber, cx: &mut Context) {
        if let Some(queue) = self.touch(id) {
            queue.push(message, after, cx);
        }
    }

    /// Puts a dead letter into its queue, which is made even past `limits.queues`.
    pub fn add_dead_letter(&mut self, mut dead_letter: Arc<Message>, original: &Message, cx: &mut Context) {
        // A linked broker could otherwise make any number of queues, by naming another in each message.
        if original.forwarding.is_some() && self.make_room_for_queue(&dead_letter.destination, cx).is_err() {
            Arc::make_mut(&mut dead_letter).destination = cx.dead_letter_queue_of(&original.destination);
        }
        let queue = self.open(&dead_letter.destination, cx);
        cx.emit(Event::Moved(queue, dead_letter));
    }

    /// Ends a queue, with all that it holds.
    pub fn discard(&mut self, id: QueueId, cx: &mut Context) {
        let Some(mut slot) = self.slots.remove(&id) else { return };
        self.last_values -= slot.last_values;
        self.memory.charge(&mut slot.charged, 0);
        self.unindex(id, slot.queue.role());
        if let Role::Named(name) = slot.queue.role() {
            cx.notify(Notice::Removed(name.clone()));
        }
        slot.queue.discard(cx);
    }

    /// Discards unused queues until those of `names` that do not exist fit in `limits.queues`.
    pub fn make_room_for(
        &mut self,
        names: &HashSet<&Destination>,
        cx: &mut Context,
    ) -> Result<(), BrokerError> {
        loop {
            let new = names.iter().filter(|name| self.named(name).is_none());
            let Some(first) = new.clone().min_by_key(|name| name.to_string()) else { return Ok(()) };
            if self.named_count() + new.count() <= cx.rules.limits.queues {
                return Ok(());
            }
            self.discard_one_for(&NewQueue::Named((*first).clone()), cx)?;
        }
    }

    /// As [`Self::make_room_for`], for one queue.
    pub fn make_room_for_queue(&mut self, name: &Destination, cx: &mut Context) -> Result<(), BrokerError> {
        self.named(name)
            .map_or_else(|| self.make_room_for_one(&NewQueue::Named(name.clone()), cx), |_| Ok(()))
    }

    /// As [`Self::make_room_for`], for a new queue of any kind.
    pub fn make_room_for_one(&mut self, new: &NewQueue, cx: &mut Context) -> Result<(), BrokerError> {
        while self.named_count() >= cx.rules.limits.queues {
            self.discard_one_for(new, cx)?;
        }
        Ok(())
    }

    fn discard_one_for(&mut self, new: &NewQueue, cx: &mut Context) -> Result<(), BrokerError> {
        let count = cx.rules.limits.queues;
        let unused = self.next_unused(0).ok_or_else(|| Limit::Queues { new: new.clone(), count })?;
        self.discard(unused, cx);
        Ok(())
    }

    fn index(&mut self, id: QueueId, role: &Role) {
        match role {
            Role::Named(name) => _ = self.named.insert(name.clone(), id),
            Role::Outbox(peer) => _ = self.outboxes.insert(*peer, id),
            Role::Subscription { subscriber: Subscriber::Durable { name, .. }, .. } => {
                _ = self.durable.insert(name.clone(), id)
            }
            _ => {}
        }
        self.private.extend(role.owner().map(|owner| (owner, id)));
        for topic in role.topics() {
            self.by_topic.insert(&topic, id);
            self.advisory_patterns += usize::from(topic.may_match_advisories());
        }
    }

    fn unindex(&mut self, id: QueueId, role: &Role) {
        match role {
            Role::Named(name) => _ = self.named.remove(name),
            Role::Outbox(peer) => _ = self.outboxes.remove(peer),
            Role::Subscription { subscriber: Subscriber::Durable { name, .. }, .. } => {
                _ = self.durable.remove(name)
            }
            _ => {}
        }
        if let Some(owner) = role.owner() {
            self.private.remove(&(owner, id));
        }
        for topic in role.topics() {
            self.by_topic.remove(&topic, id);
            self.advisory_patterns -= usize::from(topic.may_match_advisories());
        }
    }

    /// Gives a queue to change, and sees to it that it is run afterwards. `None` if it has ended.
    #[inline]
    pub fn touch(&mut self, id: QueueId) -> Option<&mut Queue> {
        let slot = self.slots.get_mut(&id)?;
        if enlist(&mut slot.runnable) {
            self.runnable.push_back(id);
        }
        slot.queue.set_allowance(self.memory.allowance(slot.queue.is_being_read()));
        Some(&mut slot.queue)
    }

    pub fn next_runnable(&mut self) -> Option<QueueId> {
        self.runnable.pop_front()
    }

    /// Calls `run` on the queue, and notes what it needs afterwards.
    pub fn run(&mut self, id: QueueId, run: impl FnOnce(&mut Queue)) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.runnable = false;
        slot.queue.set_allowance(self.memory.allowance(slot.queue.is_being_read()));
        run(&mut slot.queue);
        if slot.queue.take_awaits_sync() && enlist(&mut slot.awaiting_sync) {
            self.awaiting_sync.push(id);
        }
        if slot.queue.has_changed() && enlist(&mut slot.changed) {
            self.changed.push(id);
        }
        if slot.queue.is_unused() && enlist(&mut slot.unused) {
            self.unused.push_back(id);
        }
        self.memory.charge(&mut slot.charged, slot.queue.resident_bytes());
        self.last_values -= std::mem::replace(&mut slot.last_values, slot.queue.last_value_count());
        self.last_values += slot.last_values;
    }

    /// An unused queue that is not worth keeping.
    pub fn next_surplus(&mut self) -> Option<QueueId> {
        self.next_unused(KEPT_UNUSED)
    }

    /// The queue that has been unused for longest, unless it is among the last `kept`.
    fn next_unused(&mut self, kept: usize) -> Option<QueueId> {
        while self.unused.len() > kept {
            if let Some(slot) = self.unused.pop_front().and_then(|id| self.slots.get_mut(&id)) {
                slot.unused = false;
                if slot.queue.is_unused() {
                    return Some(slot.queue.id());
                }
            }
        }
        None
    }

    pub fn apply(&mut self, policies: &Policies) {
        for id in BTreeSet::from_iter(self.slots.keys().copied()) {
            self.touch(id).into_iter().for_each(|queue| queue.apply(policies));
        }
    }

    pub fn prepare_for_shutdown(&mut self) {
        for slot in self.slots.values_mut() {
            slot.queue.prepare_for_shutdown();
            if slot.queue.has_changed() && enlist(&mut slot.changed) {
                self.changed.push(slot.queue.id());
            }
        }
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Writes the records of the queues that have changed. `is_last` if nothing more will be delivered.
    pub fn write_records(&mut self, is_last: bool, journal: &mut Journal) {
        self.sealed = std::mem::take(&mut self.changed);
        for id in &self.sealed {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.changed = false;
                slot.queue.write_record(is_last, journal);
            }
        }
    }

    /// Call it when a batch is synced. It runs the queues that have waited for that.
    pub fn confirm_records(&mut self, journal: &Journal) {
        for id in std::mem::take(&mut self.sealed) {
            if let Some(queue) = self.touch(id) {
                queue.confirm_record(journal);
            }
        }
        for id in std::mem::take(&mut self.awaiting_sync) {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.awaiting_sync = false;
                self.touch(id);
            }
        }
    }
}

/// Sets the flag, and returns whether it was clear.
fn enlist(is_listed: &mut bool) -> bool {
    !std::mem::replace(is_listed, true)
}
