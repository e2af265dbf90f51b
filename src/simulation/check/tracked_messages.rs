//! Works out where each message should have gone, and which deliveries belong to which copy of it.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};

use super::effects::{Effect, Effects, Step};
use crate::simulation::clock::Moment;
use crate::simulation::destinations::*;
use crate::simulation::history::{
    ConnectionIndex, Delivery, DeliveryId, History, Mode, Operation, RequestId, Subscription, TestMessage,
    TestMessageId,
};

/// The queue or subscription in which a copy of a message waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Queue(Name),
    Durable(usize),
    /// A plain topic subscription.
    Private(RequestId),
    DeadLetters,
}

/// One copy of a message, or of one firing of a job.
#[derive(Clone)]
pub struct TrackedMessage<'h> {
    pub id: TestMessageId,
    pub message: &'h TestMessage,
    pub target: Target,
    pub destination: Name,
    pub arrival: Effect,
    /// Its place in its sender's order: the connection, the request with which it took effect, and its
    /// own send. It is `None` for a job, and for a message that was sent more than once.
    position: Option<(ConnectionIndex, RequestId, RequestId)>,
    /// Whether its target certainly existed when it arrived.
    pub target_existed: bool,
    pub deliveries: Vec<DeliveryId>,
    /// The first delivery of its dead letter, which is a tracked message of its own.
    pub dead_letter: Option<DeliveryId>,
}

impl TrackedMessage<'_> {
    pub fn is_before(&self, other: &Self) -> bool {
        self.arrival.is_before(other.arrival)
            || self.position.zip(other.position).is_some_and(|(own, other)| own.0 == other.0 && own < other)
    }

    /// Whether it was certainly waiting for the whole interval. A crash may undo a removal, so a delivery
    /// after a restart does not prove that.
    pub fn waited(&self, history: &History, from: Moment, until: Step) -> bool {
        let first = self.deliveries.first().map(|&id| history.deliveries[id].at);
        self.arrival.confirmed < from
            && first.is_some_and(|first| first.incarnation == from.incarnation && first.step > until)
    }

    /// Whether it has to survive a restart of the broker.
    pub fn must_survive_restart(&self) -> bool {
        match self.target {
            Target::Private(_) => false,
            Target::DeadLetters => true,
            Target::Queue(_) | Target::Durable(_) => self.message.is_persistent(),
        }
    }
}

impl fmt::Display for TrackedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "message {} in {:?} (deliveries {:?})", self.id, self.target, self.deliveries)
    }
}

/// Assigns each delivery to a copy of a message. Fails if a delivery matches nothing that was sent to its
/// destination, or if a message came under two ids.
pub fn follow<'h>(history: &'h History, effects: &Effects<'h>) -> Result<Vec<TrackedMessage<'h>>> {
    let mut sends = vec![Vec::new(); history.messages.len()];
    for (id, request, effect) in effects.possible() {
        if let Operation::Send(message) = request.operation {
            sends[message].push((effect, (request.connection, effects.commit_of(request).unwrap_or(id), id)));
        }
    }
    let (mut by_id, targets) = (deliveries_by_id(history)?, Targets::of(effects));
    let mut tracked_messages = Vec::new();
    for (id, (message, sends)) in history.messages.iter().zip(sends).enumerate() {
        let seen = std::mem::take(&mut by_id[id]);
        ensure!(message.job.is_some() || seen.len() <= 1, "message {id} came as {:?}", seen.keys());
        let Some(sent) = first_to_count(sends.iter().map(|&(effect, _)| effect)) else {
            ensure!(seen.is_empty(), "message {id} came, though it was refused or never committed");
            continue;
        };
        let position = Some(sends[0].1).filter(|_| sends.len() == 1 && message.job.is_none());
        let unseen = (seen.is_empty() && message.job.is_none()).then(Vec::new);
        for deliveries in seen.into_values().chain(unseen) {
            let arrival = arrival(history, message, sent, &deliveries);
            let mut copies = targets.copies(id, message, arrival, position);
            deliveries.into_iter().try_for_each(|delivery| assign(history, delivery, &mut copies))?;
            tracked_messages.append(&mut copies);
        }
    }
    Ok(tracked_messages)
}

/// The effect of whichever send was accepted first, among sends with one duplicate id.
pub fn first_to_count(sends: impl Iterator<Item = Effect>) -> Option<Effect> {
    let any = sends.reduce(|one, other| Effect {
        from: one.from.min(other.from),
        until: one.until.max(other.until),
        confirmed: one.confirmed.min(other.confirmed),
    })?;
    Some(any.shown_at(any.confirmed))
}

/// For each test message, its deliveries to consumers, grouped by the broker's message id.
fn deliveries_by_id(history: &History) -> Result<Vec<BTreeMap<&str, Vec<DeliveryId>>>> {
    let (mut by_id, mut owners) =
        (vec![BTreeMap::<_, Vec<_>>::new(); history.messages.len()], BTreeMap::new());
    for (id, delivery) in history.deliveries.iter().enumerate() {
        let (options, message_id) = (history.subscription(delivery.subscription), &*delivery.message_id);
        ensure!(delivery.is_intact, "delivery {id} is not what was sent");
        ensure!(
            *owners.entry(message_id).or_insert(delivery.message) == delivery.message,
            "{message_id} was reused"
        );
        let Some(message) = delivery.message else { continue };
        let is_wanted = options.covers(&delivery.destination) && options.selects(&history.messages[message]);
        ensure!(is_wanted, "delivery {id} is not what its subscription asked for");
        if options.mode != Mode::Browse {
            by_id[message].entry(message_id).or_default().push(id);
        }
    }
    Ok(by_id)
}

/// When a message arrived in its queues. Its deliveries narrow that down, and may prove that it was
/// stored.
fn arrival(history: &History, message: &TestMessage, sent: Effect, deliveries: &[DeliveryId]) -> Effect {
    let mut moments = deliveries.iter().map(|&id| history.deliveries[id].at);
    let first = moments.clone().next().unwrap_or(Moment::NEVER);
    if message.job.is_some() {
        return Effect { from: sent.from, until: first.step, confirmed: first };
    }
    // Only a plain send may be delivered while its sync is under way, and no crash follows the broker's
    // last start.
    let proof = moments.find(|at| message.has_duplicate_id || at.incarnation > sent.from.incarnation);
    let in_last_incarnation =
        Some(history.quiesced).filter(|quiesced| first.incarnation == quiesced.incarnation);
    Effect {
        until: sent.until.min(first.step),
        ..sent.shown_at(proof.or(in_last_incarnation).unwrap_or(Moment::NEVER))
    }
}

/// The destinations that a message reaches after the plan's routes, each listed once.
pub fn destinations(message: &TestMessage) -> Vec<Name> {
    let routed = [&[NEWS][..], &[NEWS, PACED], &[NEWS, SHORT]][usize::from(message.colour)];
    let ends =
        message.to.iter().flat_map(|name| if *name == ROUTED { routed } else { std::slice::from_ref(name) });
    let mut ends: Vec<_> = ends.copied().collect();
    ends.sort();
    ends.dedup();
    ends
}

/// The subscriptions and their deletions, which decide who gets a copy of a topic's message.
struct Targets<'h> {
    subscriptions: Vec<(RequestId, &'h Subscription, Effect)>,
    deletions: Vec<(usize, Effect)>,
}

impl<'h> Targets<'h> {
    fn of(effects: &Effects<'h>) -> Self {
        let deletions = effects.possible().filter_map(|(_, request, effect)| match request.operation {
            Operation::DeleteDurable(name) => Some((name, effect)),
            _ => None,
        });
        Self { subscriptions: effects.subscriptions().collect(), deletions: deletions.collect() }
    }

    /// Makes a tracked message for each target that may have taken a copy.
    fn copies(
        &self,
        id: TestMessageId,
        message: &'h TestMessage,
        arrival: Effect,
        position: Option<(ConnectionIndex, RequestId, RequestId)>,
    ) -> Vec<TrackedMessage<'h>> {
        let mut copies = Vec::new();
        let mut add = |target, destination, target_existed| {
            let (deliveries, dead_letter) = (Vec::new(), None);
            copies.push(TrackedMessage {
                id,
                message,
                target,
                destination,
                arrival,
                position,
                target_existed,
                deliveries,
                dead_letter,
            });
        };
        let is_earlier = |made: Effect| made.confirmed < arrival.from;
        let earlier = || self.subscriptions.iter().filter(|(.., made)| is_earlier(*made));
        for name in destinations(message) {
            if name == VIRTUAL_TOPIC {
                add(
                    Target::Queue(VIRTUAL_QUEUE),
                    VIRTUAL_QUEUE,
                    earlier().any(|(_, it, _)| it.covers(VIRTUAL_QUEUE)),
                );
                continue;
            } else if !is_topic(name) {
                add(Target::Queue(name), name, true);
                continue;
            }
            for (durable, &(topics, excluded_colour)) in DURABLES.iter().enumerate() {
                let lasted =
                    |made| self.deletions.iter().all(|(other, end)| *other != durable || end.is_before(made));
                if covers(topics, name) && excluded_colour != Some(message.colour) {
                    let existed =
                        earlier().any(|(_, it, made)| it.mode == Mode::Durable(durable) && lasted(*made));
                    add(Target::Durable(durable), name, existed);
                }
            }
            for &(subscription, options, made) in &self.subscriptions {
                let may_take =
                    options.mode == Mode::Consume && options.covers(name) && options.selects(message);
                if may_take && !arrival.is_before(made) && arrival.from.incarnation <= made.from.incarnation {
                    add(Target::Private(subscription), name, is_earlier(made));
                }
            }
        }
        copies
    }
}

/// Adds a delivery to the copy that it was of. The first delivery of a dead letter adds a new copy.
fn assign(history: &History, id: DeliveryId, copies: &mut Vec<TrackedMessage>) -> Result<()> {
    let Delivery { subscription, destination, original_destination, original_durable, at, .. } =
        &history.deliveries[id];
    let dead_queue = destination.strip_prefix(DEAD_PREFIX);
    let (destination, durable, private) = match (dead_queue, history.subscription(*subscription).mode) {
        (Some(suffix), _) => (original_destination.as_ref(), *original_durable, suffix.parse().ok()),
        (None, Mode::Durable(name)) => (Some(destination), Some(name), None),
        (None, _) => (Some(destination), None, is_topic(destination).then_some(*subscription)),
    };
    let topical = durable.map(Target::Durable).or(private.map(Target::Private));
    let is_source = |copy: &&mut TrackedMessage| {
        destination.is_some_and(|name| name == copy.destination)
            && copy.target == topical.unwrap_or(Target::Queue(copy.destination))
    };
    let source = copies
        .iter_mut()
        .find(is_source)
        .with_context(|| format!("delivery {id} matches no copy of its message"))?;
    match (dead_queue, source.dead_letter) {
        (None, _) => source.deliveries.push(id),
        (Some(_), None) => {
            let arrival = Effect { from: source.arrival.from, until: at.step, confirmed: *at };
            let (target, deliveries) = (Target::DeadLetters, vec![id]);
            let dead = TrackedMessage {
                target,
                arrival,
                position: None,
                target_existed: true,
                deliveries,
                ..source.clone()
            };
            source.dead_letter = Some(id);
            copies.push(dead);
        }
        (Some(_), Some(first)) => {
            let dead = copies.iter_mut().filter(|copy| copy.deliveries.first() == Some(&first));
            dead.for_each(|copy| copy.deliveries.push(id));
        }
    }
    Ok(())
}
