//! The way of a new message: through its destinations and their routes, into queues.

use std::sync::Arc;

use foldhash::HashMap;

use super::advisories::Event;
use super::journal::BatchNumber;
use super::queue::{Context, Queue};
use super::{Broker, Timer};
use crate::model::{
    ConnectionId, Destination, ErrorKind, Kind, Message, MessageId, Overflow, QueueId, RequestError, Role,
};

pub struct NoRoom {
    pub error: RequestError,
    /// A consumer is ready for the queue's messages, and waits only for their sync.
    pub is_about_to_clear: bool,
}

impl Broker {
    /// For a client's message. Nobody sees it before batch `after` is synced.
    pub(super) fn publish(&mut self, mut message: Arc<Message>, after: BatchNumber) -> MessageId {
        let id = MessageId(self.serial.advance());
        Arc::make_mut(&mut message).id = id;
        if message.also_to.is_none() && self.rules.routes.is_empty() {
            self.arrive(message, after);
        } else {
            let (copies, filtered) = self.rules.routes.follow(&message);
            self.counters.filtered += filtered;
            copies.into_iter().for_each(|copy| self.arrive(Arc::new(copy), after));
        }
        id
    }

    /// For the broker's answer to a request, which neither routes nor limits apply to.
    pub(super) fn answer(&mut self, mut message: Message) {
        message.id = MessageId(self.serial.advance());
        self.enqueue(Arc::new(message), 0);
    }

    pub(super) fn arrive(&mut self, mut message: Arc<Message>, after: BatchNumber) {
        let policies = &self.rules.policies;
        if let Some(lifetime) = policies.get(&message.destination, |policy| policy.lifetime) {
            Arc::make_mut(&mut message).expires.get_or_insert(self.now + lifetime);
        }
        if message.destination.kind == Kind::Topic
            && let Some(count) = policies.get(&message.destination, |policy| policy.retain)
        {
            self.retained.keep(message.clone(), after, count);
        }
        self.enqueue(message, after);
    }

    pub(super) fn enqueue(&mut self, message: Arc<Message>, after: BatchNumber) {
        let is_forwarded = self.network.is_joined && self.forward(&message);
        let mut targets = std::mem::take(&mut self.spare_targets);
        self.find_targets(message, &mut targets);
        self.counters.unrouted += u64::from(targets.is_empty() && !is_forwarded);
        targets.drain(..).for_each(|(queue, copy)| self.push(queue, copy, after));
        self.spare_targets = targets;
    }

    pub(super) fn push(&mut self, id: QueueId, message: Arc<Message>, after: BatchNumber) {
        if let Some((queue, mut context)) = self.work_on(id) {
            queue.push(message, after, &mut context);
            let removed = std::mem::take(&mut queue.removed);
            self.counters.enqueued += u64::from(!queue.is_browser());
            // At once, so that the sender's receipt covers the dead letter of an expired message.
            removed.into_iter().for_each(|(reason, message)| self.account_for(id, reason, message));
        }
    }

    /// Adds each queue that takes the message, with its copy.
    pub(super) fn find_targets(&mut self, message: Arc<Message>, targets: &mut Vec<(QueueId, Arc<Message>)>) {
        match message.destination.kind {
            _ if self.has_gone(&message.destination) => {}
            Kind::Queue => targets.push((self.open_queue(&message.destination), message)),
            Kind::Topic => {
                let queues = self.queues.filled_by(&message.destination);
                targets
                    .extend(queues.filter_map(|queue| Some((queue.id, queue.copy_of(&message, self.now)?))));
            }
        }
    }

    /// Finds a queue that these messages would together take past its policy's limit, or one too many.
    pub(super) fn check_room<'a>(
        &mut self,
        messages: impl Iterator<Item = &'a Arc<Message>> + Clone,
    ) -> Result<(), NoRoom> {
        // First, because what follows makes the queues.
        self.check_names(messages.clone().map(Arc::as_ref))
            .map_err(|error| NoRoom { error, is_about_to_clear: false })?;
        if !self.rules.policies.limits_any_queue() {
            return Ok(());
        }
        let mut targets = Vec::new();
        for message in messages {
            let (copies, _) = self.rules.routes.follow(message);
            copies.into_iter().for_each(|copy| self.find_targets(Arc::new(copy), &mut targets));
        }
        let (mut totals, mut last_values) = (HashMap::default(), HashMap::default());
        for (id, message) in &targets {
            // A plain topic subscriber never holds up a sender.
            let Some(queue) = self.queues.get(*id).filter(|queue| queue.is_stored()) else { continue };
            if let Some((key, limit)) = queue.policy.limit_passed_by(1, message.size() as u64) {
                let error = RequestError::new(
                    format_args!(
                        "the message alone is too large for {}: its policy has {key} = {limit}",
                        queue.role
                    ),
                    "Send a smaller one.",
                );
                return Err(NoRoom { error: error.with_kind(ErrorKind::Size), is_about_to_clear: false });
            }
            let name = queue.last_value_name(message);
            let replaced = name.and_then(|name| {
                last_values.insert((id, name), message.size()).or(queue.waiting_value(name))
            });
            let (length, bytes) = totals.entry(id).or_insert(queue.length());
            *length += u64::from(replaced.is_none());
            *bytes = *bytes + message.size() as u64 - replaced.unwrap_or(0) as u64;
            if queue.policy.overflow.unwrap_or_default() == Overflow::Refuse
                && let Some((key, limit)) = queue.policy.limit_passed_by(*length, *bytes)
            {
                let advice = "Nothing was sent. Send again when consumers have caught up.";
                let error = RequestError::new(
                    format_args!("{} is full: its policy has {key} = {limit}", queue.role),
                    advice,
                );
                return Err(NoRoom {
                    error: error.with_kind(ErrorKind::State),
                    is_about_to_clear: self.queues.awaits_sync(*id),
                });
            }
        }
        Ok(())
    }

    /// Whether it is a temporary destination whose owner has left, or is on another broker.
    pub(super) fn has_gone(&self, destination: &Destination) -> bool {
        destination.owner.is_some_and(|owner| {
            owner == ConnectionId::NETWORK || self.connections.get(&owner).is_none_or(|owner| owner.closing)
        })
    }

    /// A queue is made when it is first named.
    pub(super) fn open_queue(&mut self, name: &Destination) -> QueueId {
        self.queues.named(name).unwrap_or_else(|| {
            let id = self.queues.create(Role::Named(name.clone()), &self.rules.policies);
            self.wildcard_consumers
                .find(name)
                .into_iter()
                .for_each(|consumer| self.join(consumer, id, false));
            self.advise(Event::Created(name));
            id
        })
    }

    /// Ends a queue, with all that it holds.
    pub(super) fn discard_queue(&mut self, id: QueueId) {
        let Some(queue) = self.queues.remove(id) else { return };
        for member in queue.members.ids() {
            self.consumers.entry(member).and_modify(|consumer| consumer.leave(id));
        }
        if let Some(due) = queue.alarm {
            self.timers.remove(&(due, Timer::Queue(id)));
        }
        match &queue.role {
            Role::Named(name) => self.advise(Event::Removed(name)),
            Role::Browser(_) => _ = self.browses.remove(&id),
            Role::Subscription { .. } => self.network.note_demand(),
            Role::Outbox(peer) => self.forget_neighbour(*peer),
        }
        if queue.holds_credit() {
            self.network.void_credit();
        }
        self.counters.discarded += if queue.is_browser() { 0 } else { queue.counts.held };
        let operators: Vec<_> = queue.searchers().collect();
        queue.discard(&mut self.journal);
        operators.into_iter().for_each(|operator| self.finish_disposing(operator));
    }

    /// As [`super::queues::Queues::touch`].
    pub(super) fn work_on(&mut self, id: QueueId) -> Option<(&mut Queue, Context<'_>)> {
        let (queue, allowance) = self.queues.touch_with_allowance(id)?;
        Some((
            queue,
            Context { now: self.now, allowance, journal: &mut self.journal, policies: &self.rules.policies },
        ))
    }
}
