//! Hands messages to consumers, in turn.

use std::sync::Arc;

use foldhash::HashMap;

use super::connection::Connection;
use super::consumer::{Consumer, ConsumerId, Standing};
use super::entry::Entry;
use super::journal::Journal;
use super::memory::Allowance;
use super::queue::{Lull, Queue};
use super::redelivery::Settings;
use super::{Broker, Replies, Timer, Timers};
use crate::model::{
    AckMode, ConnectionId, Delivery, DeliveryTag, Destination, Kind, Limits, Message, Refusal, Reply,
    Timestamp,
};

/// The run of one queue, with the parts of the broker that it needs.
struct Run<'a> {
    now: Timestamp,
    limits: &'a Limits,
    consumers: &'a mut HashMap<ConsumerId, Consumer>,
    connections: &'a mut HashMap<ConnectionId, Connection>,
    journal: &'a mut Journal,
    timers: &'a mut Timers,
    replies: &'a mut Replies,
    tag: &'a mut DeliveryTag,
    /// These two concern other queues, and are left for after the run.
    expired: Vec<Arc<Message>>,
    overrun: Option<(ConnectionId, Destination)>,
}

impl Broker {
    /// Runs each queue that something has happened to, until none is left.
    pub(super) fn run_queues(&mut self) {
        loop {
            let Self { queues, consumers, connections, journal, timers, replies, limits, tag, .. } = self;
            let (now, expired, overrun) = (self.now, Vec::new(), None);
            let mut run =
                Run { now, limits, consumers, connections, journal, timers, replies, tag, expired, overrun };
            if !queues.run_next(|queue, allowance| run.queue(queue, allowance)) {
                return;
            }
            let Run { expired, overrun, .. } = run;
            expired.iter().for_each(|message| self.expire(message));
            if let Some((subscriber, topic)) = overrun {
                let what = format!("the unread backlog of {topic} is");
                let limit = format!("{} bytes", self.limits.subscriber_backlog);
                self.refuse(subscriber, Refusal::limit(&what, "subscriber_backlog", limit), None);
            }
        }
    }
}

impl Run<'_> {
    fn queue(&mut self, queue: &mut Queue, allowance: Allowance) -> Lull {
        if queue.destination.kind == Kind::Topic
            && queue.stored_bytes() > self.limits.subscriber_backlog as u64
        {
            self.overrun = queue.owner.map(|owner| (owner, queue.destination.clone()));
            return Lull::Idle;
        }
        let lull = loop {
            if let Err(lull) = self.offer(queue, allowance) {
                break lull;
            }
        };
        if queue.consumers > 0 {
            queue.read_ahead(self.now, allowance, self.journal);
        }
        let alarm = queue.next_due().filter(|_| !queue.rotation.is_empty());
        if alarm != queue.alarm {
            queue.alarm.map(|due| self.timers.remove(&(due, Timer::Queue(queue.id))));
            self.timers.extend(alarm.map(|due| (due, Timer::Queue(queue.id))));
            queue.alarm = alarm;
        }
        lull
    }

    /// Gives the next consumer the next message, or takes it out of the rotation if it has to wait.
    fn offer(&mut self, queue: &mut Queue, allowance: Allowance) -> Result<(), Lull> {
        let id = *queue.rotation.front().ok_or(Lull::Idle)?;
        let consumer = self.consumers.get_mut(&id).expect("a consumer leaves the rotation when it ends");
        let connection = self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
        consumer.standing = consumer.standing_at(self.now, connection.has_room(self.limits));
        match consumer.standing {
            Standing::Congested => _ = connection.congested.insert(id),
            Standing::Paced(until) => _ = self.timers.insert((until, Timer::Consumer(id))),
            Standing::Ready | Standing::Starting | Standing::PrefetchFull => {}
        }
        if consumer.standing != Standing::Ready {
            queue.rotation.pop_front();
            return Ok(());
        }

        let entry = queue.next(self.now, allowance, self.journal)?;
        if entry.message.is_expired(self.now) {
            self.expired.push(queue.remove(entry, self.journal));
            return Ok(());
        }
        if let Some(pace) = &mut consumer.pace {
            pace.record(self.now);
        }
        *self.tag += 1;
        let delivery = hand_over(entry, *self.tag, queue, consumer, connection);
        self.replies.entry(consumer.connection).or_default().push(Reply::Message(delivery));
        queue.rotation.rotate_left(1);
        Ok(())
    }
}

fn hand_over(
    mut entry: Entry,
    tag: DeliveryTag,
    queue: &mut Queue,
    consumer: &mut Consumer,
    connection: &mut Connection,
) -> Delivery {
    let subscription = consumer.subscription.clone();
    // A retry keeps the hold that its NACK asked for.
    let holds_group = entry.holds_group && entry.attempts.failures > 0
        || Settings::of(&entry.message, Some(&subscription), &queue.policy).is_ordered();
    queue.set_hold(&mut entry, holds_group);
    let (message, redelivered, failures) =
        (entry.message.clone(), entry.redelivered, entry.attempts.failures);
    if subscription.ack == AckMode::Auto {
        connection.add_unwritten(message.size(), Some((queue.id, entry)));
    } else {
        connection.add_unwritten(message.size(), None);
        consumer.add_unacknowledged(tag, entry, connection);
    }
    Delivery { message, subscription, tag, redelivered, failures }
}
