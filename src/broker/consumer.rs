//! A subscription at work: when it can take a message, and what it has yet to acknowledge.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Broker;
use super::connection::Connection;
use super::entry::Entry;
use super::isolation::Stage;
use super::network::Duty;
use super::rate::RateLimiter;
use super::stall::StallTimer;
use crate::model::{
    AckMode, ConnectionId, DeliveryRef, DeliveryTag, Limits, QueueId, Subscription, Timestamp,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub u64);

pub struct Consumer {
    pub id: ConsumerId,
    pub connection: ConnectionId,
    pub subscription: Arc<Subscription>,
    pub state: ConsumerState,
    pub rate_limiter: Option<RateLimiter>,
    pub delivered: u64,
    /// It gets no more once `delivered` has reached this.
    pub quota: Option<u64>,
    pub duty: Option<Box<Duty>>,
    pub queues: BTreeSet<QueueId>,
    /// The queues whose ready list it has left. It returns to them in this order, so none starves.
    pub resting: VecDeque<QueueId>,
    /// Runs while it has unacknowledged messages. An ACK or NACK is progress.
    pub stall_timer: StallTimer,
    unacknowledged: BTreeMap<DeliveryTag, (QueueId, Entry)>,
    unacknowledged_body_bytes: usize,
}

/// A consumer that is not ready leaves its queues' ready lists, so it holds nothing back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConsumerState {
    Ready,
    /// The receipt of its SUBSCRIBE has to go first.
    Starting,
    PrefetchFull,
    /// Its connection has too many bytes unwritten or unacknowledged.
    Congested,
    /// Its rate allows the next message at this time.
    RateLimited(Timestamp),
    /// A suspect has its last attempt on the connection, alone until this time at the latest.
    Isolating(Timestamp),
}

/// A delivery that has been taken from its consumer, to be settled.
pub struct Claim {
    pub consumer: ConsumerId,
    pub queue: QueueId,
    pub subscription: Arc<Subscription>,
    pub tag: DeliveryTag,
    pub entry: Entry,
}

impl Claim {
    pub fn size(&self) -> usize {
        self.entry.message.size()
    }
}

impl Consumer {
    pub fn new(id: ConsumerId, connection: ConnectionId, subscription: Arc<Subscription>) -> Self {
        Self {
            id,
            connection,
            state: ConsumerState::Starting,
            rate_limiter: subscription.max_rate.map(RateLimiter::new),
            quota: subscription.quota,
            duty: None,
            subscription,
            delivered: 0,
            queues: BTreeSet::new(),
            resting: VecDeque::new(),
            stall_timer: StallTimer::default(),
            unacknowledged: BTreeMap::new(),
            unacknowledged_body_bytes: 0,
        }
    }

    pub fn state_at(
        &mut self,
        now: Timestamp,
        connection: &mut Connection,
        limits: &Limits,
    ) -> ConsumerState {
        if self.unacknowledged.len() >= self.subscription.prefetch
            || self.unacknowledged_body_bytes >= self.subscription.prefetch_bytes
            || Some(self.delivered) == self.quota
        {
            return ConsumerState::PrefetchFull;
        }
        // Under `ack:auto` nothing returns after a crash, and the suspect's work may need such a reply.
        if let Some(isolation) = &mut connection.isolation
            && let Some(end) = isolation.end(now)
            && isolation.stage != Stage::Admitting(self.id)
            && self.subscription.ack != AckMode::Auto
        {
            return ConsumerState::Isolating(end);
        }
        match self.rate_limiter.as_mut().map(|rate_limiter| rate_limiter.not_before(now)) {
            Some(next) if next > now => ConsumerState::RateLimited(next),
            _ if connection.has_room(limits) => ConsumerState::Ready,
            _ => ConsumerState::Congested,
        }
    }

    pub fn unacknowledged_count(&self) -> usize {
        self.unacknowledged.len()
    }

    /// The unacknowledged messages with their queues, in the order of delivery.
    pub fn unacknowledged(&self) -> impl Iterator<Item = (QueueId, &Entry)> {
        self.unacknowledged.values().map(|(queue, entry)| (*queue, entry))
    }

    pub fn oldest_unacknowledged(&self) -> Option<(DeliveryTag, &Entry)> {
        self.unacknowledged.first_key_value().map(|(&tag, (_, entry))| (tag, entry))
    }

    /// The queue has ended.
    pub fn leave(&mut self, queue: QueueId) {
        self.queues.remove(&queue);
        if self.resting.len() > 2 * self.queues.len() {
            self.resting.retain(|queue| self.queues.contains(queue));
        }
    }

    pub fn add_unacknowledged(
        &mut self,
        tag: DeliveryTag,
        queue: QueueId,
        entry: Entry,
        connection: &mut Connection,
    ) {
        connection.deliveries.insert((entry.message.id, tag), self.id);
        connection.unacknowledged_bytes += entry.message.size();
        self.unacknowledged_body_bytes += entry.message.body.len();
        self.unacknowledged.insert(tag, (queue, entry));
    }

    /// Takes the unacknowledged deliveries with these tags, oldest first.
    pub fn claim(&mut self, tags: RangeInclusive<DeliveryTag>, connection: &mut Connection) -> Vec<Claim> {
        let claim = |(tag, (queue, entry)): (DeliveryTag, (QueueId, Entry))| {
            connection.deliveries.remove(&(entry.message.id, tag));
            connection.unacknowledged_bytes -= entry.message.size();
            self.unacknowledged_body_bytes -= entry.message.body.len();
            Claim { consumer: self.id, queue, subscription: self.subscription.clone(), tag, entry }
        };
        self.unacknowledged.extract_if(tags, |_, _| true).map(claim).collect()
    }
}

impl Broker {
    /// Makes the consumer a member of the queue, unless it is one.
    pub(super) fn join(&mut self, id: ConsumerId, queue: QueueId, by_name: bool) {
        let may_join = match self.consumers[&id].duty.as_deref() {
            Some(&Duty::Proxy { broker, skips_virtual_queues, .. }) => {
                !(skips_virtual_queues && self.queues.get(queue).is_some_and(|queue| queue.is_pinned))
                    && self.has_open_route(queue, broker)
            }
            _ => by_name || self.may_match(self.consumers[&id].connection, queue),
        };
        if may_join
            && let Some(consumer) = self.consumers.get_mut(&id)
            && let Some(queue) = self.queues.touch(queue)
            && consumer.queues.insert(queue.id)
        {
            queue.add_member(id, &consumer.subscription, by_name);
            consumer.resting.push_back(queue.id);
            self.mark_ready(id);
        }
    }

    /// What the consumer waited for has come. Its next queue looks at its standing afresh.
    pub(super) fn wake(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.state = ConsumerState::Ready;
            self.network.note_room(id);
            self.mark_ready(id);
        }
    }

    /// Returns a ready consumer to one ready list. The others follow only if it has room left after
    /// that, so an ACK costs the same however many queues it reads.
    pub(super) fn mark_ready(&mut self, id: ConsumerId) {
        let Some(consumer) =
            self.consumers.get_mut(&id).filter(|consumer| consumer.state == ConsumerState::Ready)
        else {
            return;
        };
        if let Some(queue) = consumer.resting.pop_front().and_then(|queue| self.queues.touch(queue)) {
            queue.members.mark_ready(id);
        }
        if !consumer.resting.is_empty() {
            self.partly_ready.push_back(id);
        }
    }

    /// Whether the consumer has room for a message, and may get one when the store has answered.
    pub(super) fn is_reading_for(&self, id: ConsumerId) -> bool {
        let consumer = &self.consumers[&id];
        let mut queues = consumer.queues.iter().filter_map(|&queue| self.queues.get(queue));
        consumer.state == ConsumerState::Ready
            && queues.any(|queue| queue.is_reading_for(id) || self.browses.contains_key(&queue.id))
    }

    /// Takes the deliveries that an ACK or NACK covers, and frees their prefetch slots.
    pub(super) fn claim(&mut self, id: ConnectionId, delivery_ref: &DeliveryRef) -> Vec<Claim> {
        let connection = self.connections.get_mut(&id).expect("it has sent a request");
        let found = match delivery_ref {
            DeliveryRef::Delivery(message, tag) => connection.deliveries.get_key_value(&(*message, *tag)),
            DeliveryRef::Message(message, subscription) => {
                let mut copies = connection.deliveries.range((*message, 0)..=(*message, DeliveryTag::MAX));
                copies.find(|(_, consumer)| {
                    let own = &self.consumers[consumer].subscription.id;
                    subscription.is_none() || own.is_none() || own == subscription
                })
            }
            DeliveryRef::Unknown => None,
        };
        let Some((&(_, tag), consumer)) = found else {
            self.counters.stale_acks += 1;
            return Vec::new();
        };
        let consumer = self.consumers.get_mut(consumer).expect("its tickets end with it");
        let first = if consumer.subscription.ack == AckMode::Cumulative { 0 } else { tag };
        let claims = consumer.claim(first..=tag, connection);
        consumer.stall_timer.record_progress(self.now);
        let is_isolated = connection.isolation.is_some();
        connection.isolation.iter_mut().for_each(|isolation| isolation.extend(self.now));
        self.network.note_room(consumer.id);
        if consumer.state == ConsumerState::PrefetchFull {
            // The room that it has made on the connection goes first to those who have waited.
            consumer.state = ConsumerState::Congested;
            connection.congested.push_back(consumer.id);
        }
        if is_isolated {
            self.admit_suspect(id);
        }
        self.relieve(id);
        claims
    }

    /// Undoes [`Self::claim`]. If the subscription has ended since, the message returns to its queue.
    pub(super) fn unclaim(&mut self, claim: Claim) {
        match self.consumers.get_mut(&claim.consumer) {
            Some(consumer) => {
                let connection =
                    self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
                consumer.add_unacknowledged(claim.tag, claim.queue, claim.entry, connection);
            }
            None => self.give_back(claim.queue, claim.entry),
        }
    }

    pub(super) fn give_back(&mut self, queue: QueueId, entry: Entry) {
        if let Some((queue, mut context)) = self.work_on(queue) {
            queue.give_back(entry, &mut context);
        }
    }

    pub(super) fn acknowledge(&mut self, queue: QueueId, entry: Entry) {
        if let Some(queue) = self.queues.touch(queue) {
            queue.remove(entry, &mut self.journal);
            queue.counts.acknowledged += 1;
            self.counters.acknowledged += u64::from(!queue.is_browser());
        }
    }
}
