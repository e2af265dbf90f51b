//! Gives messages to the consumers that have room for them, and takes deliveries back to be settled.
//!
//! A *suspect* is a message that may have crashed its consumer, and has one attempt left. It is *isolated*:
//! for a limited time its connection gets no other message, except under [`AckMode::Auto`], so that losing
//! the connection again can be blamed on it.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::isolation::{Isolation, Stage};
use super::{Adapter, Claim, ConsumerState, Sessions};
use crate::broker::context::{Context, Event, Timer};
use crate::broker::queue::{Member, Offer, Queue, Turn};
use crate::broker::queues::Queues;
use crate::model::{
    AckMode, ConnectionId, ConsumerId, CreditChange, Delivery, DeliveryRef, DeliveryTag, Mode, QueueId,
    Reply, Seq,
};

impl Sessions {
    /// Gives a member its turn at a queue's next message.
    #[inline]
    pub fn offer(&mut self, queue: &mut Queue, member: Member, cx: &mut Context) -> Turn {
        let (id, now) = (member.consumer, cx.now);
        let Some(consumer) = self.consumers.get_mut(&id) else { return Turn::NotReady };
        let connection = self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
        if consumer.state == ConsumerState::Ready {
            consumer.state = consumer.state_at(now, connection, &cx.rules.limits);
            match consumer.state {
                ConsumerState::Congested => connection.congested.push_back(id),
                ConsumerState::RateLimited(until) | ConsumerState::Isolating(until) => {
                    cx.timers.insert((until, Timer::Consumer(id)));
                }
                ConsumerState::Ready | ConsumerState::Starting | ConsumerState::PrefetchFull => {}
            }
        }
        if consumer.state != ConsumerState::Ready {
            consumer.idle_queues.push_back(queue.id());
            return Turn::NotReady;
        }

        let mut entry = match queue.next_for(member, cx) {
            Offer::Message(entry) => entry,
            Offer::Passed => return Turn::Again,
            Offer::Nothing => return Turn::Nothing,
        };
        if let Some(length) = queue.time_alone(entry.seq).filter(|_| consumer.is_client()) {
            let stage = consumer.stage_for_suspect(connection);
            connection.isolation = Some(Isolation::new((queue.id(), entry.seq), stage, length, now).into());
            if stage != Stage::Out {
                queue.give_back(entry, cx);
                return Turn::Again;
            }
            queue.set_holder(entry.seq, consumer.connection);
        }
        let (redelivered, failures, size) =
            (entry.redelivered, entry.attempts.failures, entry.message.size());
        let adapted = consumer
            .adapter
            .as_ref()
            .map_or_else(|| Some(entry.message.clone()), |adapt| adapt(&entry.message));
        let Some(message) = adapted else {
            let message = queue.remove(entry, cx);
            cx.emit(Event::Declined { connection: consumer.connection, queue: queue.id(), message });
            return Turn::Again;
        };
        consumer.credit.iter_mut().for_each(|credit| *credit -= 1);
        if matches!(consumer.subscription.mode, Mode::Proxy) {
            // A proxy stands for another broker's consumers, and the message moves to the outbox for that
            // broker. It counts as unwritten, so that the federation can hold the proxies back.
            connection.add_unwritten(size, None);
            queue.acknowledge(entry, cx);
            cx.emit(Event::Transferred { proxy: id, message, redelivered, failures });
            return Turn::Taken;
        }

        // This is the credit on which another broker may have sent the message, not the consumer's.
        queue.spend_remote_credit(&entry.message, cx);
        queue.hold_if_ordered(&mut entry, &consumer.subscription, cx);
        consumer.rate_limiter.iter_mut().for_each(|limiter| limiter.record(now));
        if connection.unwritten.is_empty() {
            connection.stall_timer.start(now);
        }
        self.last_tag += 1;
        let (tag, subscription) = (self.last_tag, consumer.subscription.clone());
        if subscription.ack == AckMode::Auto {
            connection.add_unwritten(size, Some((queue.id(), entry)));
        } else {
            if consumer.unacknowledged_count() == 0 {
                consumer.stall_timer.start(now);
            }
            connection.add_unwritten(size, None);
            consumer.add_unacknowledged(tag, queue.id(), entry, connection);
        }
        let delivery = Delivery { message, subscription, tag, redelivered, failures };
        self.replies.entry(consumer.connection).or_default().push(Reply::Message(delivery));
        Turn::Taken
    }

    /// Call it when what a consumer has waited for has come. Its next queue works out its state afresh.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.state = ConsumerState::Ready;
            self.woken.push_back(id);
            self.with_more_room.iter_mut().for_each(|consumers| _ = consumers.insert(id));
        }
    }

    /// Returns each consumer that has been woken to a queue. Call it before any queue runs, so that a
    /// consumer of a lower priority does not take their messages.
    #[inline]
    pub fn return_woken(&mut self, queues: &mut Queues) {
        while let Some(id) = self.woken.pop_front() {
            self.return_to_ready_list(id, queues);
        }
    }

    /// Takes one more step for a consumer or connection that is only partly back at work. Call it when
    /// no queue has anything to do. Returns false if there is none.
    #[inline]
    pub fn resume_next(&mut self, queues: &mut Queues, cx: &mut Context) -> bool {
        if let Some(consumer) = self.partly_ready.pop_front() {
            self.return_to_ready_list(consumer, queues);
        } else if let Some(connection) = self.partly_relieved.pop_front() {
            self.end_admission(connection, cx);
            self.relieve(connection, cx);
        } else {
            return false;
        }
        true
    }

    /// Returns a ready consumer to the ready list of one queue. The others follow only if it has room
    /// left after that, so that settling costs the same however many queues it reads.
    pub(super) fn return_to_ready_list(&mut self, id: ConsumerId, queues: &mut Queues) {
        let Some(consumer) = self.consumers.get_mut(&id).filter(|it| it.state == ConsumerState::Ready) else {
            return;
        };
        if let Some(queue) = consumer.idle_queues.pop_front().and_then(|queue| queues.touch(queue)) {
            queue.mark_ready(id);
        }
        if !consumer.idle_queues.is_empty() {
            self.partly_ready.push_back(id);
        }
    }

    /// Wakes the consumer that has waited longest for room on the connection, if there is some now.
    /// The next follows only if room is left after that, so that a busy one cannot starve the others.
    pub(super) fn relieve(&mut self, id: ConnectionId, cx: &Context) {
        if let Some(connection) = self.connections.get_mut(&id)
            && connection.has_room(&cx.rules.limits)
            && let Some(consumer) = connection.congested.pop_front()
        {
            if !connection.congested.is_empty() {
                self.partly_relieved.push_back(id);
            }
            self.wake(consumer);
        }
    }

    /// Gives a suspect's consumer a turn before the others, if the connection no longer holds any of what
    /// the suspect has waited for.
    pub(super) fn admit_suspect(&mut self, id: ConnectionId, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(isolation) = &mut connection.isolation
            && let Stage::Draining(consumer) = isolation.stage
            && connection.deliveries.is_empty()
        {
            isolation.stage = Stage::Admitting(consumer);
            self.wake_if_isolating(consumer, cx);
            self.partly_relieved.push_back(id);
        }
    }

    /// Ends an isolation whose consumer has had its turn without getting the suspect, which another
    /// connection may have taken.
    fn end_admission(&mut self, id: ConnectionId, cx: &mut Context) {
        if let Some(isolation) =
            self.connections.get(&id).and_then(|connection| connection.isolation.as_ref())
            && matches!(isolation.stage, Stage::Admitting(_))
        {
            self.end_isolation(id, isolation.suspect(), cx);
        }
    }

    /// Lets a connection's consumers go on, if this is the suspect that they wait for.
    pub fn end_isolation(&mut self, id: ConnectionId, suspect: (QueueId, Seq), cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.isolation.take_if(|isolation| isolation.suspect() == suspect).is_some() {
            let consumers = BTreeSet::from_iter(connection.consumers());
            consumers.into_iter().for_each(|consumer| self.wake_if_isolating(consumer, cx));
        }
    }

    fn wake_if_isolating(&mut self, id: ConsumerId, cx: &mut Context) {
        if let Some(ConsumerState::Isolating(end)) = self.consumers.get(&id).map(|consumer| consumer.state) {
            cx.timers.remove(&(end, Timer::Consumer(id)));
            self.wake(id);
        }
    }

    /// Changes how many more messages a consumer may get.
    pub fn change_credit(&mut self, id: ConsumerId, change: CreditChange) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.credit = match change {
            CreditChange::Add(count) => consumer.credit.map(|left| left.saturating_add(count)),
            CreditChange::Set(count) => Some(count),
        };
        // A consumer in another state waits for something else, and is woken when that comes.
        if matches!(consumer.state, ConsumerState::Ready | ConsumerState::PrefetchFull) {
            self.wake(id);
        }
    }

    /// Sets the function that rewrites or declines each message for a consumer. A link to another broker
    /// has one, which declines the destinations that the link does not carry.
    pub fn set_adapter(&mut self, id: ConsumerId, adapter: Adapter) {
        self.consumers.entry(id).and_modify(|consumer| consumer.adapter = Some(adapter));
    }

    /// The consumers that may have gained room since the last call, for which other brokers can be given
    /// more credit. None are recorded before the first call.
    pub fn take_consumers_with_more_room(&mut self) -> HashSet<ConsumerId> {
        self.with_more_room.replace(HashSet::default()).unwrap_or_default()
    }

    /// Call it when this many more of a connection's messages have reached its socket. That acknowledges
    /// those with `ack:auto`.
    pub fn written(&mut self, id: ConnectionId, messages: usize, queues: &mut Queues, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.stall_timer.record_progress(cx.now);
        for written in (0..messages).map_while(|_| connection.unwritten.remove(0)) {
            connection.unwritten_bytes -= written.size;
            if let Some((queue, entry)) = written.settles
                && let Some(queue) = queues.touch(queue)
            {
                queue.acknowledge(entry, cx);
            }
        }
        self.relieve(id, cx);
    }

    /// Returns to their queues the `ack:auto` messages that have not reached the socket.
    pub fn take_back_unwritten(&mut self, id: ConnectionId, queues: &mut Queues, cx: &mut Context) {
        let unwritten = self.connections.get_mut(&id).into_iter().flat_map(|it| it.unwritten.iter_mut());
        for (queue, entry) in unwritten.filter_map(|message| message.settles.take()) {
            if let Some(queue) = queues.touch(queue) {
                queue.give_back(entry, cx);
            }
        }
    }

    /// Takes the deliveries that a consumer settles, and frees their prefetch slots.
    pub fn claim(&mut self, id: ConnectionId, delivery: &DeliveryRef, cx: &mut Context) -> Vec<Claim> {
        let connection = self.connections.get_mut(&id).expect("it has sent a request");
        let found = match delivery {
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
            cx.counters.stale_acks += 1;
            return Vec::new();
        };
        let consumer = self.consumers.get_mut(consumer).expect("its deliveries end with it");
        let first = if consumer.subscription.ack == AckMode::Cumulative { 0 } else { tag };
        let claims = consumer.claim(first..=tag, connection);
        consumer.stall_timer.record_progress(cx.now);
        connection.isolation.iter_mut().for_each(|isolation| isolation.extend(cx.now));
        self.with_more_room.iter_mut().for_each(|consumers| _ = consumers.insert(consumer.id));
        if consumer.state == ConsumerState::PrefetchFull {
            // The room that it has made on the connection goes first to those who have waited.
            consumer.state = ConsumerState::Congested;
            connection.congested.push_back(consumer.id);
        }
        if connection.isolation.is_some() {
            self.admit_suspect(id, cx);
        }
        self.relieve(id, cx);
        claims
    }

    /// Undoes [`Self::claim`]. If the consumer has ended since, the message returns to its queue.
    pub fn unclaim(&mut self, claim: Claim, queues: &mut Queues, cx: &mut Context) {
        if let Some(consumer) = self.consumers.get_mut(&claim.consumer) {
            let connection =
                self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
            consumer.add_unacknowledged(claim.tag, claim.queue, claim.entry, connection);
        } else if let Some(queue) = queues.touch(claim.queue) {
            queue.give_back(claim.entry, cx);
        }
    }

    /// Charges a failure to the oldest message of each consumer on a connection that has been lost.
    /// The others may merely have been prefetched.
    pub(super) fn charge_lost_connection(
        &mut self,
        id: ConnectionId,
        consumers: &BTreeSet<ConsumerId>,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let connection = self.connections.get_mut(&id).expect("it outlives its consumers");
        let was_alone = connection.deliveries.len() == 1;
        // Dead letters are written only after this call, so the disk's room does not show them yet.
        let mut charged_bytes = 0;
        for consumer in consumers {
            if let Some(consumer) = self.consumers.get_mut(consumer)
                && let Some((tag, oldest)) = consumer.oldest_unacknowledged()
                && cx.journal.can_rewrite(charged_bytes + oldest.message.size())
                && let Some(Claim { queue, subscription, entry, .. }) =
                    consumer.claim(tag..=tag, connection).pop()
                && let Some(queue) = queues.touch(queue)
            {
                charged_bytes += entry.message.size();
                queue.charge_lost_connection(
                    entry,
                    &subscription,
                    was_alone,
                    consumer.stall_timer.usual_pause(),
                    cx,
                );
            }
        }
    }
}
