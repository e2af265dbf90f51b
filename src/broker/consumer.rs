//! Subscriptions, and the deliveries that they have yet to acknowledge.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::{Connection, Ending};
use super::entry::Entry;
use super::rate::Pace;
use super::{Broker, Timer};
use crate::model::{
    AckMode, ConnectionId, DeliveryTag, Kind, QueueId, Refusal, Subscription, SubscriptionName, Ticket,
    Timestamp,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(u64);

pub struct Consumer {
    pub id: ConsumerId,
    pub connection: ConnectionId,
    pub queue: QueueId,
    pub subscription: Arc<Subscription>,
    pub standing: Standing,
    pub pace: Option<Pace>,
    unacknowledged: BTreeMap<DeliveryTag, Entry>,
}

/// Only a ready consumer is in its queue's rotation, so one that waits holds nothing back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Ready,
    /// The receipt of its SUBSCRIBE has to go first.
    Starting,
    PrefetchFull,
    /// Its connection has too many bytes unwritten or unacknowledged.
    Congested,
    Paced(Timestamp),
}

/// A delivery that has been taken from its consumer, to be settled.
pub struct Claim {
    pub consumer: ConsumerId,
    pub queue: QueueId,
    pub subscription: Arc<Subscription>,
    pub tag: DeliveryTag,
    pub entry: Entry,
}

impl Consumer {
    pub fn standing_at(&mut self, now: Timestamp, connection_has_room: bool) -> Standing {
        if self.unacknowledged.len() >= self.subscription.prefetch {
            return Standing::PrefetchFull;
        }
        match self.pace.as_mut().map(|pace| pace.not_before(now)) {
            Some(next) if next > now => Standing::Paced(next),
            _ if connection_has_room => Standing::Ready,
            _ => Standing::Congested,
        }
    }

    pub fn add_unacknowledged(&mut self, tag: DeliveryTag, entry: Entry, connection: &mut Connection) {
        connection.tickets.insert((entry.message.id, tag), self.id);
        connection.unacknowledged_bytes += entry.message.size();
        self.unacknowledged.insert(tag, entry);
    }

    /// Takes the unacknowledged deliveries with these tags, oldest first.
    fn claim(
        &mut self,
        tags: std::ops::RangeInclusive<DeliveryTag>,
        connection: &mut Connection,
    ) -> Vec<Claim> {
        let claim = |(tag, entry): (DeliveryTag, Entry)| {
            connection.tickets.remove(&(entry.message.id, tag));
            connection.unacknowledged_bytes -= entry.message.size();
            Claim {
                consumer: self.id,
                queue: self.queue,
                subscription: self.subscription.clone(),
                tag,
                entry,
            }
        };
        self.unacknowledged.extract_if(tags, |_, _| true).map(claim).collect()
    }
}

impl Broker {
    /// The consumer gets nothing until it is woken.
    pub(super) fn subscribe(
        &mut self,
        id: ConnectionId,
        subscription: Arc<Subscription>,
    ) -> Result<ConsumerId, Refusal> {
        let connection = self.connections.get_mut(&id).expect("it has sent a request");
        let name = subscription.name();
        if connection.consumers.contains_key(&name) {
            return Err(refuse(&name, "is already subscribed", "Give each subscription an id of its own."));
        }
        if connection.consumers.len() >= self.limits.subscriptions {
            return Err(Refusal::limit("this SUBSCRIBE is", "subscriptions", self.limits.subscriptions));
        }
        let queue = self.queues.open(&subscription.destination, id);
        queue.add_consumer();
        self.tag += 1;
        let consumer = Consumer {
            id: ConsumerId(self.tag),
            connection: id,
            queue: queue.id,
            standing: Standing::Starting,
            pace: subscription.max_rate.map(Pace::new),
            subscription,
            unacknowledged: BTreeMap::new(),
        };
        connection.consumers.insert(name, consumer.id);
        Ok(self.consumers.entry(consumer.id).or_insert(consumer).id)
    }

    pub(super) fn unsubscribe(&mut self, id: ConnectionId, name: &SubscriptionName) -> Result<(), Refusal> {
        let named = &self.connections[&id].consumers;
        let mut ending: Vec<_> = match name {
            SubscriptionName::Id(_) => named.get(name).into_iter().copied().collect(),
            SubscriptionName::Destination(destination) => {
                let reads_it =
                    |consumer: &ConsumerId| self.consumers[consumer].subscription.destination == *destination;
                named.values().copied().filter(reads_it).collect()
            }
        };
        if ending.is_empty() {
            return Err(refuse(
                name,
                "is not subscribed",
                "Name a subscription that this connection has made.",
            ));
        }
        ending.sort();
        ending.into_iter().for_each(|consumer| self.end_consumer(consumer, Ending::Orderly));
        Ok(())
    }

    /// What the consumer had not acknowledged returns at once.
    pub(super) fn end_consumer(&mut self, id: ConsumerId, ending: Ending) {
        let Some(mut consumer) = self.consumers.remove(&id) else { return };
        let connection = self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
        connection.consumers.remove(&consumer.subscription.name());
        connection.congested.remove(&id);
        let mut claims = consumer.claim(0..=DeliveryTag::MAX, connection).into_iter();
        self.relieve(consumer.connection);
        if let Standing::Paced(until) = consumer.standing {
            self.timers.remove(&(until, Timer::Consumer(id)));
        }
        if consumer.subscription.destination.kind == Kind::Topic {
            return self.discard_queue(consumer.queue);
        }
        if let Some(queue) = self.queues.touch(consumer.queue) {
            queue.remove_consumer(id);
        }
        // Only the oldest can have crashed its consumer; its neighbours were merely prefetched.
        if ending == Ending::Lost
            && let Some(oldest) = claims.next()
        {
            self.charge_lost_connection(oldest);
        }
        claims.for_each(|claim| self.give_back(claim.queue, claim.entry));
    }

    pub(super) fn give_back(&mut self, queue: QueueId, entry: Entry) {
        if let Some(queue) = self.queues.touch(queue) {
            queue.give_back(entry);
        }
    }

    /// Puts a consumer back in its queue's rotation, which looks at its standing afresh.
    pub(super) fn wake(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(&id)
            && let Some(queue) = self.queues.touch(consumer.queue)
        {
            consumer.standing = Standing::Ready;
            queue.rotation.push_back(id);
        }
    }

    /// Takes the deliveries that an ACK or NACK covers, and frees their prefetch slots.
    pub(super) fn claim(&mut self, id: ConnectionId, ticket: &Ticket) -> Vec<Claim> {
        let connection = self.connections.get_mut(&id).expect("it has sent a request");
        let found = match ticket {
            Ticket::Delivery(message, tag) => connection.tickets.get_key_value(&(*message, *tag)),
            Ticket::Message(message, subscription) => {
                let mut copies = connection.tickets.range((*message, 0)..=(*message, DeliveryTag::MAX));
                copies.find(|(_, consumer)| {
                    let own = &self.consumers[consumer].subscription.id;
                    subscription.is_none() || own.is_none() || own == subscription
                })
            }
            Ticket::Unknown => None,
        };
        let Some((&(_, tag), consumer)) = found else {
            self.counters.stale_acks += 1;
            return Vec::new();
        };
        let consumer = self.consumers.get_mut(consumer).expect("its tickets end with it");
        let first = if consumer.subscription.ack == AckMode::Cumulative { 0 } else { tag };
        let claims = consumer.claim(first..=tag, connection);
        if consumer.standing == Standing::PrefetchFull {
            let consumer = consumer.id;
            self.wake(consumer);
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
                consumer.add_unacknowledged(claim.tag, claim.entry, connection);
            }
            None => self.give_back(claim.queue, claim.entry),
        }
    }

    pub(super) fn acknowledge(&mut self, queue: QueueId, entry: Entry) {
        if let Some(queue) = self.queues.touch(queue) {
            queue.remove(entry, &mut self.journal);
            self.counters.acknowledged += 1;
        }
    }
}

fn refuse(name: &SubscriptionName, problem: &str, advice: &str) -> Refusal {
    match name {
        SubscriptionName::Id(id) => Refusal::header("id", id, problem, advice),
        SubscriptionName::Destination(name) => {
            Refusal::header("destination", &name.to_string(), problem, advice)
        }
    }
}
