//! What happens to a message that fails: a wait, a retry, and at last the dead-letter queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::advisories::Event;
use super::consumer::{Claim, ConsumerId};
use super::entry::{Entry, Hold};
use super::isolation::Isolation;
use super::queue::RemovalReason;
use crate::model::{
    CAUSE_HEADER, ConnectionId, Count, Destination, Message, Nack, ORIGIN_HEADER, Overflow, Persistence,
    QueueId, Redelivery, Role, Subscriber, Subscription, Timestamp,
};

/// On the dead letter of a durable subscription, so that it can be replayed to that one alone.
pub const SUBSCRIPTION_HEADER: &str = "original-subscription";
pub const CLIENT_ID_HEADER: &str = "original-client-id";

const DEFAULT_DELAY: Duration = Duration::from_secs(1);
const DEFAULT_MULTIPLIER: f64 = 2.0;
const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(5 * 60);
const DEFAULT_LIMIT: Count = Count::Finite(6);

/// The NACK, SUBSCRIBE, SEND and policy. Each setting comes from the first of them that has it.
pub struct Settings<'a>([Option<&'a Redelivery>; 4]);

impl<'a> Settings<'a> {
    pub fn of(message: &'a Message, subscription: Option<&'a Subscription>, policy: &'a Redelivery) -> Self {
        // What a dead letter's sender asked for was meant for its first destination.
        let sent = message.redelivery.as_deref().filter(|_| !message.dead_letter);
        Self([None, subscription.map(|subscription| &subscription.redelivery), sent, Some(policy)])
    }

    fn with_nack(mut self, nack: &'a Nack) -> Self {
        self.0[0] = Some(&nack.redelivery);
        self
    }

    fn get<T>(&self, setting: impl Fn(&'a Redelivery) -> Option<T>) -> Option<T> {
        self.0.into_iter().flatten().find_map(setting)
    }

    pub fn is_ordered(&self) -> bool {
        self.get(|source| source.ordered).unwrap_or(false)
    }

    /// Whether so many failures leave the message no retry.
    fn is_exhausted(&self, message: &Message, failures: u32) -> bool {
        let limit = self.get(|source| source.limit).unwrap_or(DEFAULT_LIMIT);
        !message.dead_letter && Count::Finite(failures.into()) > limit
    }

    fn wait_after(&self, last_wait: Duration) -> Duration {
        let first = self.get(|source| source.delay).unwrap_or(DEFAULT_DELAY);
        let is_from_nack = self.0[0].is_some_and(|nack| nack.delay.is_some());
        if last_wait.is_zero() || is_from_nack {
            return first;
        }
        let cap = self.get(|source| source.max_delay).unwrap_or(DEFAULT_MAX_DELAY).max(first);
        scale(last_wait, self.get(|source| source.multiplier).unwrap_or(DEFAULT_MULTIPLIER)).min(cap)
    }

    fn spread(&self, wait: Duration, entry: &Entry) -> Duration {
        match self.get(|source| source.jitter) {
            Some(jitter) => scale(wait, 1.0 + jitter * noise(entry)),
            None => wait,
        }
    }

    fn dead_letter_queue(&self, origin: &Destination) -> Destination {
        self.get(|source| source.dead_letter.clone()).unwrap_or_default().for_origin(origin)
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// From -1 to 1. A hash of the attempt spreads retries as well as chance would, and can be replayed.
fn noise(entry: &Entry) -> f64 {
    use std::hash::BuildHasher;

    let hash = foldhash::quality::FixedState::default().hash_one((entry.message.id, entry.attempts.failures));
    hash as f64 / u64::MAX as f64 * 2.0 - 1.0
}

impl Broker {
    pub(super) fn nack(&mut self, Claim { queue: id, subscription, mut entry, .. }: Claim, nack: &Nack) {
        if self.queues.get(id).is_some_and(|queue| queue.is_browser()) {
            return self.acknowledge(id, entry);
        }
        self.count_failure(id, &mut entry);
        let Some((queue, mut context)) = self.work_on(id) else { return };
        let policy = queue.redelivery_policy(&entry.message, context.policies);
        let settings = Settings::of(&entry.message, Some(&subscription), &policy).with_nack(nack);
        let gives_up = nack.give_up && !entry.message.dead_letter;
        if gives_up || settings.is_exhausted(&entry.message, entry.attempts.failures) {
            let cause = match &nack.reason {
                Some(reason) => reason.to_string(),
                None if gives_up => "The consumer rejected it with requeue=false".into(),
                None => format!(
                    "Delivery {} failed, and the redelivery limit allows no more",
                    entry.attempts.failures
                ),
            };
            let target = settings.dead_letter_queue(&entry.message.destination);
            let message = queue.remove(entry, context.journal);
            return self.dead_letter(id, &message, target, &cause);
        }
        let wait = settings.wait_after(entry.attempts.last_wait);
        let due = context.now + settings.spread(wait, &entry);
        entry.attempts.last_wait = wait;
        if let Some(ordered) = nack.redelivery.ordered {
            queue.set_hold(&mut entry, if ordered { Hold::Order } else { Hold::None });
        }
        queue.retry_at(due, entry, &mut context);
    }

    /// Charges a failure to the oldest message of each consumer on a connection that has been lost.
    /// The others may merely have been prefetched.
    pub(super) fn charge_lost_connection(&mut self, id: ConnectionId, consumers: &BTreeSet<ConsumerId>) {
        let was_alone = self.connections[&id].deliveries.len() == 1;
        for consumer in consumers {
            let oldest = self.consumers[consumer].oldest_unacknowledged();
            let Some((tag, _)) = oldest.filter(|(_, entry)| self.can_rewrite(entry.message.size())) else {
                continue;
            };
            if let Some((consumer, connection)) =
                self.consumers.get_mut(consumer).zip(self.connections.get_mut(&id))
            {
                let usual_pause = consumer.stall_timer.usual_pause();
                for claim in consumer.claim(tag..=tag, connection) {
                    self.charge_oldest(claim, was_alone, usual_pause);
                }
            }
        }
    }

    /// The message returns at once. Unless it `was_alone` on its connection, another may have been at
    /// fault, so it uses up its last attempt only as a suspect, which is delivered alone.
    fn charge_oldest(&mut self, claim: Claim, was_alone: bool, usual_pause: Duration) {
        let Claim { queue: id, subscription, mut entry, .. } = claim;
        let Some((queue, mut context)) = self.work_on(id) else { return };
        // A browser's or plain topic subscriber's copy ends with its consumer, and is no dead letter.
        if !queue.outlives_consumers() {
            return queue.give_back(entry, &mut context);
        }
        let (policy, message) =
            (queue.redelivery_policy(&entry.message, context.policies).into_owned(), entry.message.clone());
        let settings = Settings::of(&message, Some(&subscription), &policy);
        let is_exhausted_after =
            |more| settings.is_exhausted(&message, entry.attempts.failures.saturating_add(more));
        let (was_last, is_next_last) = (is_exhausted_after(1), is_exhausted_after(2));
        if is_next_last && !was_alone && queue.time_alone(entry.seq).is_none() {
            queue.add_suspect(entry.seq, Isolation::length(queue.policy.stall_timeout, usual_pause));
            if was_last {
                return queue.give_back(entry, &mut context);
            }
        }
        self.count_failure(id, &mut entry);
        let Some((queue, mut context)) = self.work_on(id) else { return };
        if !was_last {
            return queue.retry_at(Timestamp::ZERO, entry, &mut context);
        }
        let cause = format!(
            "Its consumers lost their connections while it was the oldest unacknowledged message; delivery {} was its last",
            entry.attempts.failures
        );
        let target = settings.dead_letter_queue(&entry.message.destination);
        let message = queue.remove(entry, context.journal);
        self.dead_letter(id, &message, target, &cause);
    }

    fn count_failure(&mut self, queue: QueueId, entry: &mut Entry) {
        if let Some(queue) = self.queues.touch(queue) {
            entry.attempts.failures = entry.attempts.failures.saturating_add(1);
            queue.counts.failed += 1;
            queue.counts.last_failure = Some(self.now);
            self.counters.failed += 1;
        }
    }

    pub(super) fn fails_on_abort(&self, claim: &Claim, nack: &Nack) -> bool {
        self.queues.get(claim.queue).is_some_and(|queue| {
            let policy = queue.redelivery_policy(&claim.entry.message, &self.rules.policies);
            let settings = Settings::of(&claim.entry.message, Some(&claim.subscription), &policy);
            settings.with_nack(nack).get(|source| source.on_abort).unwrap_or(false)
        })
    }

    /// Counts or dead-letters a message that a queue has removed by itself.
    pub(super) fn account_for(&mut self, id: QueueId, reason: RemovalReason, message: Arc<Message>) {
        let Some(queue) = self.queues.get(id) else { return };
        let cause = match reason {
            RemovalReason::Expired if queue.dead_letters_on_expiry(&message) => {
                Some(format!("Message Expired. Expiration:{}", message.expires.map_or(0, Timestamp::millis)))
            }
            RemovalReason::Overflowed(key) if queue.policy.overflow == Some(Overflow::DeadLetterOldest) => {
                Some(format!("It was the oldest message of a queue that had passed its policy's {key}"))
            }
            _ => None,
        };
        match (cause, reason) {
            (Some(cause), _) => {
                let policy = queue.redelivery_policy(&message, &self.rules.policies);
                let target = Settings::of(&message, None, &policy).dead_letter_queue(&message.destination);
                self.dead_letter(id, &message, target, &cause);
            }
            (None, RemovalReason::Chosen(operator)) => return self.dispose_of(operator, id, message),
            (None, RemovalReason::Departed(departure)) => return self.depart(message, departure),
            (None, RemovalReason::Barred) => return self.call_back(message),
            (None, RemovalReason::Expired) => self.counters.expired += 1,
            (None, RemovalReason::Overflowed(_)) => self.counters.dropped += 1,
        }
        if matches!(reason, RemovalReason::Expired) {
            if self.queues.get(id).is_some_and(|queue| queue.is_outbox()) {
                self.write_off_credit();
            }
            self.advise(Event::Expired(&message));
        }
    }

    fn dead_letter(&mut self, source: QueueId, message: &Message, destination: Destination, cause: &str) {
        // Or a linked broker could make any number of queues, by naming another in each message.
        let destination = if message.forwarding.is_some() && self.make_room_for_queue(&destination).is_err() {
            let of_policy = self.rules.policies.of(&message.destination).redelivery.dead_letter;
            of_policy.unwrap_or_default().for_origin(&message.destination)
        } else {
            destination
        };
        let mut letter = Message {
            destination,
            expires: None,
            persistence: Persistence::Requested,
            dead_letter: true,
            last_value: None,
            forwarding: None,
            entered: self.now,
            ..message.clone()
        };
        letter.headers.set(ORIGIN_HEADER, &message.destination.to_string());
        letter.headers.set(CAUSE_HEADER, cause);
        letter.headers = letter
            .headers
            .iter()
            .filter(|(name, _)| ![SUBSCRIPTION_HEADER, CLIENT_ID_HEADER].contains(name))
            .collect();
        if let Some(queue) = self.queues.touch(source) {
            queue.counts.dead_lettered += 1;
            queue.counts.last_failure = Some(self.now);
            if let Role::Subscription { subscriber: Subscriber::Durable { name, .. }, .. } = &queue.role {
                letter.headers.push(SUBSCRIPTION_HEADER, &name.name);
                name.client_id.iter().for_each(|id| letter.headers.push(CLIENT_ID_HEADER, id));
            }
        }
        if let Some(expires) = message.expires {
            letter.headers.set("originalExpiration", &expires.millis().to_string());
        }
        if !message.is_persistent() {
            letter.headers.set("originalDeliveryMode", "NON_PERSISTENT");
        }
        self.counters.dead_lettered += 1;
        // Seen before the move is synced, it could be in both places after a crash.
        self.enqueue(Arc::new(letter), self.journal.open());
        self.advise(Event::DeadLettered(message));
    }
}
