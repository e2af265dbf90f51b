//! Which queues exist, and which of them a message goes to.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::Broker;
use super::journal::{BatchNumber, Journal};
use super::memory::{Allowance, Memory};
use super::queue::{Lull, Queue};
use crate::model::{
    ConnectionId, Destination, Kind, Message, MessageId, Policies, QueueId, Recovered, Serial,
};

pub struct Queues {
    slots: HashMap<QueueId, Box<Slot>>,
    /// A queue's name leads to that queue, and a topic's to the queue of each subscription.
    routes: HashMap<Destination, Vec<QueueId>>,
    private: BTreeSet<(ConnectionId, QueueId)>,
    policies: Policies,
    memory: Memory,
    serial: Serial,
    /// Something has happened to these, so they may have a message to deliver.
    runnable: VecDeque<QueueId>,
    /// These need a new record in the open batch.
    changed: Vec<QueueId>,
    /// These have a new record in the batch that is being synced.
    sealed: Vec<QueueId>,
    awaiting_sync: Vec<QueueId>,
}

/// A queue, and which of the lists above it is in.
struct Slot {
    queue: Queue,
    charged: usize,
    runnable: bool,
    changed: bool,
    awaiting_sync: bool,
}

impl Queues {
    pub fn recover(recovered: Recovered, policies: Policies, memory: usize) -> Self {
        let mut queues = Self {
            slots: HashMap::default(),
            routes: HashMap::default(),
            private: BTreeSet::new(),
            policies,
            memory: Memory::new(memory),
            serial: Serial { epoch: recovered.epoch, number: 0 },
            runnable: VecDeque::new(),
            changed: Vec::new(),
            sealed: Vec::new(),
            awaiting_sync: Vec::new(),
        };
        for (record, held_groups) in recovered.queues {
            if let Some(destination) = &record.destination {
                queues.insert(record.id, destination, None).recover(&record, &held_groups);
            }
        }
        queues
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.slots.len()
    }

    #[cfg(test)]
    pub fn resident_bytes(&self) -> usize {
        self.slots.values().map(|slot| slot.charged).sum()
    }

    pub fn policies(&self) -> &Policies {
        &self.policies
    }

    /// The queue that a subscription reads: the named one, or for a topic a new one of its own.
    pub fn open(&mut self, destination: &Destination, subscriber: ConnectionId) -> &mut Queue {
        let id = match destination.kind {
            Kind::Queue => self.named(destination),
            Kind::Topic => self.create(destination, Some(subscriber)),
        };
        self.touch(id).expect("it has just been found or made")
    }

    fn named(&mut self, destination: &Destination) -> QueueId {
        let existing = self.routes.get(destination).and_then(|ids| ids.first().copied());
        existing.unwrap_or_else(|| self.create(destination, destination.owner))
    }

    fn create(&mut self, destination: &Destination, owner: Option<ConnectionId>) -> QueueId {
        let id = QueueId(self.serial.advance());
        self.insert(id, destination, owner).id
    }

    fn insert(&mut self, id: QueueId, destination: &Destination, owner: Option<ConnectionId>) -> &mut Queue {
        self.routes.entry(destination.clone()).or_default().push(id);
        self.private.extend(owner.map(|owner| (owner, id)));
        let queue = Queue::new(id, destination.clone(), owner, self.policies.redelivery(destination));
        let slot = Slot { queue, charged: 0, runnable: false, changed: false, awaiting_sync: false };
        &mut self.slots.entry(id).or_insert(Box::new(slot)).queue
    }

    pub fn remove(&mut self, id: QueueId) -> Option<Queue> {
        let Slot { queue, mut charged, .. } = *self.slots.remove(&id)?;
        self.memory.charge(&mut charged, 0);
        queue.owner.map(|owner| self.private.remove(&(owner, id)));
        let route = self.routes.get_mut(&queue.destination)?;
        route.retain(|&other| other != id);
        if route.is_empty() {
            self.routes.remove(&queue.destination);
        }
        Some(queue)
    }

    pub fn owned_by(&self, owner: ConnectionId) -> Vec<QueueId> {
        let all = (owner, QueueId(Serial::default()))..=(owner, QueueId(Serial::MAX));
        self.private.range(all).map(|&(_, id)| id).collect()
    }

    /// Gives a queue to change, and sees to it that it is run afterwards. `None` if it has ended.
    pub fn touch(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.touch_with_allowance(id).map(|(queue, _)| queue)
    }

    pub fn touch_with_allowance(&mut self, id: QueueId) -> Option<(&mut Queue, Allowance)> {
        let slot = self.slots.get_mut(&id)?;
        let allowance = slot.touch(&mut self.runnable, &mut self.memory);
        Some((&mut slot.queue, allowance))
    }

    /// Returns how many queues took the message.
    fn push(&mut self, message: &Arc<Message>, after: BatchNumber, journal: &mut Journal) -> usize {
        let route = match self.routes.get(&message.destination) {
            Some(route) => route,
            None if message.destination.kind == Kind::Topic => return 0,
            None => {
                self.named(&message.destination);
                &self.routes[&message.destination]
            }
        };
        for id in route {
            let slot = self.slots.get_mut(id).expect("a route leads to a queue");
            let allowance = slot.touch(&mut self.runnable, &mut self.memory);
            slot.queue.push(message.clone(), after, allowance, journal);
        }
        route.len()
    }

    /// Calls `run` on the next queue that has been touched, and returns false if there is none.
    pub fn run_next(&mut self, run: impl FnOnce(&mut Queue, Allowance) -> Lull) -> bool {
        let Some(id) = self.runnable.pop_front() else { return false };
        let Some(slot) = self.slots.get_mut(&id) else { return true };
        slot.runnable = false;
        let allowance = self.memory.allowance(slot.queue.consumers > 0);
        if run(&mut slot.queue, allowance) == Lull::AwaitingSync
            && !std::mem::replace(&mut slot.awaiting_sync, true)
        {
            self.awaiting_sync.push(id);
        }
        if slot.queue.changed && !std::mem::replace(&mut slot.changed, true) {
            self.changed.push(id);
        }
        self.memory.charge(&mut slot.charged, slot.queue.resident_bytes());
        if slot.queue.is_unused() {
            self.remove(id);
        }
        true
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn write_records(&mut self, journal: &mut Journal) {
        self.sealed = std::mem::take(&mut self.changed);
        for id in &self.sealed {
            if let Some(slot) = self.slots.get_mut(id) {
                slot.changed = false;
                slot.queue.write_record(journal);
            }
        }
    }

    pub fn confirm_records(&mut self) {
        for id in std::mem::take(&mut self.sealed) {
            if let Some(queue) = self.touch(id) {
                queue.confirm_record();
            }
        }
        for id in std::mem::take(&mut self.awaiting_sync) {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.awaiting_sync = false;
                slot.touch(&mut self.runnable, &mut self.memory);
            }
        }
    }
}

impl Slot {
    fn touch(&mut self, runnable: &mut VecDeque<QueueId>, memory: &mut Memory) -> Allowance {
        if !std::mem::replace(&mut self.runnable, true) {
            runnable.push_back(self.queue.id);
        }
        memory.charge(&mut self.charged, self.queue.resident_bytes());
        memory.allowance(self.queue.consumers > 0)
    }
}

impl Broker {
    /// Gives a new message its id, and routes it.
    pub(super) fn publish(&mut self, mut message: Message, after: BatchNumber) {
        message.id = MessageId(self.serial.advance());
        self.route(Arc::new(message), after);
    }

    /// Nobody sees the message before batch `after` is synced.
    pub(super) fn route(&mut self, message: Arc<Message>, after: BatchNumber) {
        if message.is_expired(self.now) {
            self.expire(&message);
        } else if self.has_gone(&message.destination)
            || self.queues.push(&message, after, &mut self.journal) == 0
        {
            self.counters.unrouted += 1;
        }
    }

    /// Whether it is a temporary destination whose owner has left.
    pub(super) fn has_gone(&self, destination: &Destination) -> bool {
        destination.owner.is_some_and(|owner| self.connections.get(&owner).is_none_or(|owner| owner.closing))
    }

    /// Ends a private queue.
    pub(super) fn discard_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.remove(id) {
            self.counters.discarded += queue.held();
            queue.alarm.map(|due| self.timers.remove(&(due, super::Timer::Queue(id))));
            queue.discard(&mut self.journal);
        }
    }
}
