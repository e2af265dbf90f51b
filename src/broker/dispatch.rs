//! Runs queues: hands their messages to consumers in turn, and sees to what they remove themselves.

use foldhash::HashMap;

use super::connection::Connection;
use super::consumer::{Consumer, ConsumerId, ConsumerState};
use super::entry::{Entry, Hold};
use super::isolation::{Isolation, Stage};
use super::network::{Departure, Duty};
use super::queue::{Context, Member, Offer, Queue, RemovalReason};
use super::redelivery::Settings;
use super::{Broker, Replies, Timer, Timers};
use crate::model::{
    AckMode, ConnectionId, Delivery, DeliveryTag, Limits, QueueId, Reply, RequestError, Role, Subscriber,
};

/// The run of one queue, with the parts of the broker that it needs.
struct Run<'a> {
    context: Context<'a>,
    limits: &'a Limits,
    consumers: &'a mut HashMap<ConsumerId, Consumer>,
    connections: &'a mut HashMap<ConnectionId, Connection>,
    timers: &'a mut Timers,
    replies: &'a mut Replies,
    tag: &'a mut DeliveryTag,
}

/// What a run leaves for the broker, because it concerns more than the one queue.
enum FollowUp {
    None,
    Browse,
    Lapsed,
    Overrun(ConnectionId, RequestError),
}

impl Broker {
    /// Runs each queue that something has happened to, until none is left.
    pub(super) fn run_queues(&mut self) {
        loop {
            if let Some(queue) = self.queues.next_runnable() {
                self.run_queue(queue);
            } else if let Some(consumer) = self.partly_ready.pop_front() {
                self.mark_ready(consumer);
            } else if let Some(connection) = self.half_relieved.pop_front() {
                self.end_admission(connection);
                self.relieve(connection);
            } else if let Some(queue) = self.queues.next_surplus() {
                self.discard_queue(queue);
            } else {
                return;
            }
        }
    }

    fn run_queue(&mut self, id: QueueId) {
        let Self {
            now,
            rules,
            queues,
            consumers,
            connections,
            journal,
            timers,
            replies,
            tag,
            stopping,
            counters,
            network,
            ..
        } = self;
        let outcome = queues.run(id, |queue, allowance| {
            let context = Context { now: *now, allowance, journal, policies: &rules.policies };
            let mut run =
                Run { context, limits: &rules.limits, consumers, connections, timers, replies, tag };
            // Upkeep of a deep queue would hold up a shutdown.
            let follow_up = if *stopping { FollowUp::None } else { run.queue(queue) };
            queue.take_spent_credit().into_iter().for_each(|credit| network.note_spent(credit));
            counters.replaced += std::mem::take(&mut queue.replaced);
            let (removed, holders) = (std::mem::take(&mut queue.removed), queue.take_released_holders());
            (removed, holders, std::mem::take(&mut queue.finished_searches), follow_up)
        });
        let Some((removed, holders, operators, follow_up)) = outcome else { return };
        holders.into_iter().for_each(|(holder, seq)| self.end_isolation(holder, (id, seq)));
        removed.into_iter().for_each(|(reason, message)| self.account_for(id, reason, message));
        operators.into_iter().for_each(|operator| self.finish_disposing(operator));
        match follow_up {
            FollowUp::None => {}
            FollowUp::Browse => self.browse_on(id),
            FollowUp::Lapsed => self.discard_queue(id),
            FollowUp::Overrun(subscriber, error) => self.refuse(subscriber, error, None),
        }
    }
}

impl Run<'_> {
    fn queue(&mut self, queue: &mut Queue) -> FollowUp {
        let alarm = loop {
            if queue.finish_trimming(&mut self.context) {
                self.deliver(queue);
            }
            queue.has_new_offers = false;
            let alarm = queue.keep_up(&mut self.context);
            if !queue.has_new_offers {
                break alarm;
            }
        };
        if alarm != queue.alarm {
            if let Some(due) = std::mem::replace(&mut queue.alarm, alarm) {
                self.timers.remove(&(due, Timer::Queue(queue.id)));
            }
            self.timers.extend(alarm.map(|due| (due, Timer::Queue(queue.id))));
        }

        let limit = self.limits.subscriber_backlog;
        match queue.role {
            Role::Browser(_) => FollowUp::Browse,
            Role::Subscription { subscriber: Subscriber::Connection(subscriber), .. }
                if queue.stored_bytes() > limit as u64 =>
            {
                let what = format!("the unread backlog of {} is", queue.role);
                FollowUp::Overrun(
                    subscriber,
                    RequestError::limit(&what, "subscriber_backlog", format_args!("{limit} bytes")),
                )
            }
            _ if queue.idle_deadline().is_some_and(|end| end <= self.context.now) => FollowUp::Lapsed,
            _ => FollowUp::None,
        }
    }

    /// Goes round the ready list until nobody in it can take anything.
    fn deliver(&mut self, queue: &mut Queue) {
        // The members before this seat have found nothing, and keep their turn.
        let mut index = 0;
        while let Some(member) = queue.members.ready_at(index)
            && queue.rate_limited_until(self.context.now).is_none()
        {
            match self.offer(queue, member) {
                Turn::Taken => queue.members.end_turn(index),
                Turn::Again => {}
                Turn::Absent => queue.members.remove_ready_at(index),
                Turn::Nothing if queue.is_same_for_all() => return,
                Turn::Nothing | Turn::ShutOut => index += 1,
            }
            if std::mem::take(&mut queue.has_new_offers) {
                index = 0;
            }
        }
    }

    fn offer(&mut self, queue: &mut Queue, member: Member) -> Turn {
        let (id, now) = (member.consumer, self.context.now);
        let Some(consumer) = self.consumers.get_mut(&id) else { return Turn::Absent };
        if queue.members.shuts_out(id) {
            return Turn::ShutOut;
        }
        let connection = self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
        if consumer.state == ConsumerState::Ready {
            consumer.state = consumer.state_at(now, connection, self.limits);
            match consumer.state {
                ConsumerState::Congested => connection.congested.push_back(id),
                ConsumerState::RateLimited(until) | ConsumerState::Isolating(until) => {
                    self.timers.insert((until, Timer::Consumer(id)));
                }
                ConsumerState::Ready | ConsumerState::Starting | ConsumerState::PrefetchFull => {}
            }
        }
        if consumer.state != ConsumerState::Ready {
            consumer.resting.push_back(queue.id);
            return Turn::Absent;
        }

        let mut entry = match queue.next_for(member, &mut self.context) {
            Offer::Message(entry) => entry,
            Offer::Passed => return Turn::Again,
            Offer::Nothing => return Turn::Nothing,
        };
        if let Some(length) = queue.time_alone(entry.seq).filter(|_| consumer.duty.is_none()) {
            let suspect = (queue.id, entry.seq);
            let isolation = |stage| Some(Isolation::new(suspect, stage, length, now).into());
            // A lost connection is charged to the oldest message of each subscription. So the suspect
            // may follow those of its own subscription, but waits once for those of the others.
            let has_waited = connection.isolation.as_ref().is_some_and(|last| last.stage != Stage::Out);
            let others_hold_messages = connection.deliveries.len() > consumer.unacknowledged_count();
            if others_hold_messages && !has_waited && consumer.subscription.ack != AckMode::Auto {
                connection.isolation = isolation(Stage::Draining(id));
                queue.give_back(entry, &mut self.context);
                return Turn::Again;
            }
            connection.isolation = isolation(Stage::Out);
            queue.set_holder(entry.seq, consumer.connection);
        }
        match consumer.duty.as_deref() {
            Some(&Duty::Proxy { broker: target, account, .. }) => {
                let (redelivered, failures) = (entry.redelivered, entry.attempts.failures);
                consumer.delivered += 1;
                connection.add_unwritten(entry.message.size(), None);
                let departure = Departure { target, account, redelivered, failures };
                queue.remove_as(RemovalReason::Departed(departure), entry, self.context.journal);
                return Turn::Taken;
            }
            Some(Duty::Link { edge, taken }) if !edge.carries(&entry.message.destination) => {
                let sent = queue.as_sent(&entry.message);
                if sent.forwarding.as_ref().is_some_and(|forwarding| forwarding.stamp.is_within(taken)) {
                    queue.remove(entry, self.context.journal);
                } else {
                    queue.remove_as(RemovalReason::Barred, entry, self.context.journal);
                }
                return Turn::Again;
            }
            _ => queue.spend_credit(&entry.message),
        }
        if let Some(rate_limiter) = &mut consumer.rate_limiter {
            rate_limiter.record(now);
        }
        let policy = queue.redelivery_policy(&entry.message, self.context.policies);
        // A retry keeps the hold that its NACK asked for.
        let is_ordered = entry.hold == Hold::Order && entry.attempts.failures > 0
            || Settings::of(&entry.message, Some(&consumer.subscription), &policy).is_ordered()
                && !queue.is_pass_through();
        queue.set_hold(&mut entry, if is_ordered { Hold::Order } else { Hold::None });
        consumer.delivered += 1;
        *self.tag += 1;
        if consumer.unacknowledged_count() == 0 {
            consumer.stall_timer.start(now);
        }
        if connection.unwritten_count() == 0 {
            connection.stall_timer.start(now);
        }
        let mut delivery = hand_over(entry, *self.tag, queue.id, consumer, connection);
        if queue.is_outbox() {
            delivery.message = queue.as_sent(&delivery.message);
        }
        self.replies.entry(consumer.connection).or_default().push(Reply::Message(delivery));
        Turn::Taken
    }
}

/// What came of a member's turn.
enum Turn {
    Taken,
    /// The message was for another, who may now take it.
    Again,
    Nothing,
    /// An exclusive consumer has the queue.
    ShutOut,
    /// It has to wait, or has ended.
    Absent,
}

fn hand_over(
    entry: Entry,
    tag: DeliveryTag,
    queue: QueueId,
    consumer: &mut Consumer,
    connection: &mut Connection,
) -> Delivery {
    let (message, subscription) = (entry.message.clone(), consumer.subscription.clone());
    let (redelivered, failures) = (entry.redelivered, entry.attempts.failures);
    if subscription.ack == AckMode::Auto {
        connection.add_unwritten(message.size(), Some((queue, entry)));
    } else {
        connection.add_unwritten(message.size(), None);
        consumer.add_unacknowledged(tag, queue, entry, connection);
    }
    Delivery { message, subscription, tag, redelivered, failures }
}
