//! Where each message should have gone, and which deliveries were of which copy.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};

use super::effects::{Effect, Effects, Step};
use crate::simulation::clock::Moment;
use crate::simulation::history::{
    Act, Delivery, DeliveryId, History, Interest, LinkId, Mode, RequestId, TestMessage, TestMessageId,
};
use crate::simulation::places::*;

/// Where a copy waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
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
    pub letter: &'h TestMessage,
    pub home: Home,
    pub destination: Name,
    pub arrival: Effect,
    /// Its link, the request with which it took effect, and its own. Only for what was sent once.
    position: Option<(LinkId, RequestId, RequestId)>,
    /// Its home was there to take it.
    pub had_home: bool,
    pub deliveries: Vec<DeliveryId>,
    /// The first delivery of its dead letter, which is a tracked message of its own.
    pub dead_letter: Option<DeliveryId>,
}

impl TrackedMessage<'_> {
    pub fn is_before(&self, other: &Self) -> bool {
        self.arrival.is_before(other.arrival)
            || self.position.zip(other.position).is_some_and(|(own, other)| own.0 == other.0 && own < other)
    }

    /// Whether it was certainly waiting all that time. A crash may undo its removal, so a later run shows nothing.
    pub fn waited(&self, history: &History, from: Moment, until: Step) -> bool {
        let first = self.deliveries.first().map(|&id| history.deliveries[id].at);
        self.arrival.confirmed < from
            && first.is_some_and(|first| first.run == from.run && first.step > until)
    }

    /// Whether it has to outlive the broker.
    pub fn is_lasting(&self) -> bool {
        match self.home {
            Home::Private(_) => false,
            Home::DeadLetters => true,
            Home::Queue(_) | Home::Durable(_) => self.letter.is_persistent(),
        }
    }
}

impl fmt::Display for TrackedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "letter {} in {:?} (deliveries {:?})", self.id, self.home, self.deliveries)
    }
}

/// Fails if a delivery is of nothing that was sent there, or if a message came under two ids.
pub fn follow<'h>(history: &'h History, effects: &Effects<'h>) -> Result<Vec<TrackedMessage<'h>>> {
    let mut sends = vec![Vec::new(); history.letters.len()];
    for (id, request, effect) in effects.possible() {
        if let Act::Send(letter) = request.act {
            sends[letter].push((effect, (request.link, effects.commit_of(request).unwrap_or(id), id)));
        }
    }
    let (mut dedup_entries, homes) = (dedup_entries(history)?, Homes::of(effects));
    let mut tracked_messages = Vec::new();
    for (id, (letter, sends)) in history.letters.iter().zip(sends).enumerate() {
        let seen = std::mem::take(&mut dedup_entries[id]);
        ensure!(letter.job.is_some() || seen.len() <= 1, "letter {id} came as {:?}", seen.keys());
        let Some(sent) = first_to_count(sends.iter().map(|&(effect, _)| effect)) else {
            ensure!(seen.is_empty(), "letter {id} came, though it was refused or never committed");
            continue;
        };
        let position = Some(sends[0].1).filter(|_| sends.len() == 1 && letter.job.is_none());
        let unseen = (seen.is_empty() && letter.job.is_none()).then(Vec::new);
        for deliveries in seen.into_values().chain(unseen) {
            let arrival = arrival(history, letter, sent, &deliveries);
            let mut copies = homes.copies(id, letter, arrival, position);
            deliveries.into_iter().try_for_each(|delivery| assign(history, delivery, &mut copies))?;
            tracked_messages.append(&mut copies);
        }
    }
    Ok(tracked_messages)
}

/// Of the SENDs with one duplicate id.
pub fn first_to_count(sends: impl Iterator<Item = Effect>) -> Option<Effect> {
    let any = sends.reduce(|one, other| Effect {
        from: one.from.min(other.from),
        until: one.until.max(other.until),
        confirmed: one.confirmed.min(other.confirmed),
    })?;
    Some(any.shown_at(any.confirmed))
}

/// For each letter, the deliveries to consumers by their `message-id`.
fn dedup_entries(history: &History) -> Result<Vec<BTreeMap<&str, Vec<DeliveryId>>>> {
    let (mut dedup_entries, mut owners) =
        (vec![BTreeMap::<_, Vec<_>>::new(); history.letters.len()], BTreeMap::new());
    for (id, delivery) in history.deliveries.iter().enumerate() {
        let (interest, message_id) = (history.interest(delivery.subscription), &*delivery.message_id);
        ensure!(delivery.is_intact, "delivery {id} is not what was sent");
        ensure!(
            *owners.entry(message_id).or_insert(delivery.letter) == delivery.letter,
            "{message_id} was reused"
        );
        let Some(letter) = delivery.letter else { continue };
        let is_wanted = interest.hears(&delivery.destination) && interest.selects(&history.letters[letter]);
        ensure!(is_wanted, "delivery {id} is not what its subscription asked for");
        if interest.mode != Mode::Browse {
            dedup_entries[letter].entry(message_id).or_default().push(id);
        }
    }
    Ok(dedup_entries)
}

/// A delivery narrows down when a message arrived, and may show that it is stored.
fn arrival(history: &History, letter: &TestMessage, sent: Effect, deliveries: &[DeliveryId]) -> Effect {
    let mut moments = deliveries.iter().map(|&id| history.deliveries[id].at);
    let first = moments.clone().next().unwrap_or(Moment::NEVER);
    if letter.job.is_some() {
        return Effect { from: sent.from, until: first.step, confirmed: first };
    }
    // Only a plain SEND may be delivered while its sync is under way, and no crash follows in the last run.
    let proof = moments.find(|at| letter.has_duplicate_id || at.run > sent.from.run);
    let in_last_run = Some(history.calm).filter(|calm| first.run == calm.run);
    Effect {
        until: sent.until.min(first.step),
        ..sent.shown_at(proof.or(in_last_run).unwrap_or(Moment::NEVER))
    }
}

/// The routes of the plan, and one copy for a destination that is reached twice.
pub fn destinations(letter: &TestMessage) -> Vec<Name> {
    let routed = [&[NEWS][..], &[NEWS, PACED], &[NEWS, SHORT]][usize::from(letter.colour)];
    let ends =
        letter.to.iter().flat_map(|name| if *name == ROUTED { routed } else { std::slice::from_ref(name) });
    let mut ends: Vec<_> = ends.copied().collect();
    ends.sort();
    ends.dedup();
    ends
}

struct Homes<'h> {
    subscriptions: Vec<(RequestId, &'h Interest, Effect)>,
    deletions: Vec<(usize, Effect)>,
}

impl<'h> Homes<'h> {
    fn of(effects: &Effects<'h>) -> Self {
        let deletions = effects.possible().filter_map(|(_, request, effect)| match request.act {
            Act::DeleteDurable(name) => Some((name, effect)),
            _ => None,
        });
        Self { subscriptions: effects.subscriptions().collect(), deletions: deletions.collect() }
    }

    /// One for each home that may have taken the message.
    fn copies(
        &self,
        id: TestMessageId,
        letter: &'h TestMessage,
        arrival: Effect,
        position: Option<(LinkId, RequestId, RequestId)>,
    ) -> Vec<TrackedMessage<'h>> {
        let mut copies = Vec::new();
        let mut add = |home, destination, had_home| {
            let (deliveries, dead_letter) = (Vec::new(), None);
            copies.push(TrackedMessage {
                id,
                letter,
                home,
                destination,
                arrival,
                position,
                had_home,
                deliveries,
                dead_letter,
            });
        };
        let is_earlier = |made: Effect| made.confirmed < arrival.from;
        let earlier = || self.subscriptions.iter().filter(|(.., made)| is_earlier(*made));
        for name in destinations(letter) {
            if name == VIRTUAL_TOPIC {
                add(
                    Home::Queue(VIRTUAL_QUEUE),
                    VIRTUAL_QUEUE,
                    earlier().any(|(_, it, _)| it.hears(VIRTUAL_QUEUE)),
                );
                continue;
            } else if !is_topic(name) {
                add(Home::Queue(name), name, true);
                continue;
            }
            for (durable, &(topics, shunned)) in DURABLES.iter().enumerate() {
                let lasted =
                    |made| self.deletions.iter().all(|(other, end)| *other != durable || end.is_before(made));
                if covers(topics, name) && shunned != Some(letter.colour) {
                    let existed =
                        earlier().any(|(_, it, made)| it.mode == Mode::Durable(durable) && lasted(*made));
                    add(Home::Durable(durable), name, existed);
                }
            }
            for &(subscription, interest, made) in &self.subscriptions {
                let may_take =
                    interest.mode == Mode::Consume && interest.hears(name) && interest.selects(letter);
                if may_take && !arrival.is_before(made) && arrival.from.run <= made.from.run {
                    add(Home::Private(subscription), name, is_earlier(made));
                }
            }
        }
        copies
    }
}

fn assign(history: &History, id: DeliveryId, copies: &mut Vec<TrackedMessage>) -> Result<()> {
    let Delivery { subscription, destination, original_destination, original_durable, at, .. } =
        &history.deliveries[id];
    let dead_queue = destination.strip_prefix(DEAD_PREFIX);
    let (destination, durable, private) = match (dead_queue, history.interest(*subscription).mode) {
        (Some(suffix), _) => (original_destination.as_ref(), *original_durable, suffix.parse().ok()),
        (None, Mode::Durable(name)) => (Some(destination), Some(name), None),
        (None, _) => (Some(destination), None, is_topic(destination).then_some(*subscription)),
    };
    let topical = durable.map(Home::Durable).or(private.map(Home::Private));
    let is_source = |copy: &&mut TrackedMessage| {
        destination.is_some_and(|name| name == copy.destination)
            && copy.home == topical.unwrap_or(Home::Queue(copy.destination))
    };
    let source = copies.iter_mut().find(is_source).with_context(|| format!("delivery {id} went astray"))?;
    match (dead_queue, source.dead_letter) {
        (None, _) => source.deliveries.push(id),
        (Some(_), None) => {
            let arrival = Effect { from: source.arrival.from, until: at.step, confirmed: *at };
            let (home, deliveries) = (Home::DeadLetters, vec![id]);
            let dead = TrackedMessage {
                home,
                arrival,
                position: None,
                had_home: true,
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
