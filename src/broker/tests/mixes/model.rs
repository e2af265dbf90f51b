//! A model of the broker's documented behaviour, with no store and no regard for cost.
//!
//! Which consumer is served first, and from which of its queues, is not fixed. So the model is told
//! of each delivery and says whether it was right, and at the end whether one is missing.

use std::collections::{BTreeMap, BTreeSet};

use super::queue::{Item, Label, Queue, State};
use super::steps::{Answer, Interest, ROUTED, SHORT, Selector, TestMessage, VIRTUAL_QUEUE, VIRTUAL_TOPIC};

pub const RETRY_LIMIT: u32 = 2;
pub const MAX_LENGTH: usize = 5;

// A round has one second each for a step, jobs, expiry and retries. These therefore never race, and the pause
// after one sweep for expired messages has ended before the next is needed.
pub const SECOND: u64 = 1000;
pub const ROUND: u64 = 4 * SECOND;
pub const DUPLICATE_WINDOW: u64 = 12 * ROUND;

impl TestMessage {
    pub fn delay_millis(&self) -> Option<u64> {
        self.delay.map(|rounds| rounds * ROUND + SECOND)
    }

    /// How long after the SEND, or after the firing of its job, the message expires.
    pub fn lifetime_millis(&self) -> Option<u64> {
        self.lifetime.map(|rounds| rounds * ROUND + if self.delay.is_some() { SECOND } else { 2 * SECOND })
    }
}

pub fn retry_millis(rounds: u64) -> u64 {
    rounds * ROUND + 3 * SECOND
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Named(&'static str),
    Durable(&'static str),
    Slot(usize),
}

#[derive(Clone)]
pub struct Consumer {
    pub interest: Interest,
    /// Its unsettled messages, oldest first.
    pub out: Vec<Delivered>,
    /// The suspect that it holds. It gets nothing else until it has settled that.
    suspect: Option<(Holder, Label)>,
}

#[derive(Clone)]
pub struct Delivered {
    holder: Holder,
    label: Label,
    pub ack_id: String,
}

#[derive(Clone)]
struct Job {
    due: u64,
    body: String,
    message: TestMessage,
    destinations: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub now: u64,
    pub overflow: &'static str,
    pub queues: BTreeMap<Holder, Queue>,
    pub consumers: BTreeMap<usize, Consumer>,
    pub dead: Vec<Label>,
    topic_subscriptions: BTreeMap<Holder, Interest>,
    jobs: Vec<Job>,
    /// Until when each destination remembers each duplicate id.
    dedup_entries: BTreeMap<(&'static str, u8), u64>,
    arrivals_at_short: usize,
    /// The messages that have their last attempt alone.
    suspects: BTreeSet<(Holder, Label)>,
}

/// Whether one of the patterns matches. It handles only patterns that end in their only wildcard, and names
/// that are no deeper.
fn covers(patterns: &str, destination: &str) -> bool {
    patterns.split(',').any(|pattern| match pattern.strip_suffix(['*', '>']) {
        Some(prefix) => destination.starts_with(prefix),
        None => destination == pattern,
    })
}

impl Model {
    pub fn new(overflow: &'static str) -> Self {
        Self { overflow, ..Self::default() }
    }

    /// Accepts all of the messages or none, and returns whether it has accepted them.
    pub fn send(&mut self, messages: &[(String, TestMessage)]) -> bool {
        self.dedup_entries.retain(|_, until| *until > self.now);
        if self.is_repeat(messages) {
            return true;
        }
        let before = self.clone();
        for (body, message) in messages {
            let destinations: Vec<_> =
                message.to.split(',').filter(|to| self.is_new_to(to, message)).collect();
            let due = self.now + message.delay_millis().unwrap_or(0);
            let job = Job { due, body: body.clone(), message: message.clone(), destinations };
            if due > self.now { self.jobs.push(job) } else { self.publish(job) }
        }
        let is_refused = self.overflow == "refuse"
            && self.arrivals_at_short > before.arrivals_at_short
            && self.queue(Holder::Named(SHORT)).waiting() > MAX_LENGTH;
        if is_refused {
            *self = before;
        }
        !is_refused
    }

    /// Whether some of the messages have duplicate ids, and none of those is new. The messages without one
    /// are then dropped too.
    fn is_repeat(&self, messages: &[(String, TestMessage)]) -> bool {
        let marked = messages.iter().filter_map(|(_, message)| Some((message.to, message.duplicate_id?)));
        let keys: Vec<_> = marked.flat_map(|(to, id)| to.split(',').map(move |to| (to, id))).collect();
        !keys.is_empty() && keys.iter().all(|key| self.dedup_entries.contains_key(key))
    }

    fn is_new_to(&mut self, destination: &'static str, message: &TestMessage) -> bool {
        let Some(id) = message.duplicate_id else { return true };
        let is_new = !self.dedup_entries.contains_key(&(destination, id));
        self.dedup_entries.entry((destination, id)).or_insert(self.now + DUPLICATE_WINDOW);
        is_new
    }

    fn publish(&mut self, Job { body, message, destinations, .. }: Job) {
        let routed = destinations.into_iter().flat_map(|destination| match destination {
            ROUTED if message.colour == "red" => vec![SHORT, "/queue/q.b", "/topic/t.b"],
            ROUTED => vec!["/queue/q.b", "/topic/t.b"],
            VIRTUAL_TOPIC if self.queues.contains_key(&Holder::Named(VIRTUAL_QUEUE)) => {
                vec![VIRTUAL_TOPIC, VIRTUAL_QUEUE]
            }
            other => vec![other],
        });
        let routed: Vec<_> = routed.collect();
        let expires = message.lifetime_millis().map(|lifetime| self.now + lifetime);
        for (index, &destination) in routed.iter().enumerate() {
            if !routed[..index].contains(&destination) {
                self.arrive(Item::new((body.clone(), destination), message.clone(), expires));
            }
        }
    }

    fn arrive(&mut self, item: Item) {
        let destination = item.label.1;
        if destination.starts_with("/queue/") {
            self.arrivals_at_short += usize::from(destination == SHORT);
            return self.queue(Holder::Named(destination)).push_replacing(item);
        }
        for (&holder, interest) in &self.topic_subscriptions {
            if covers(interest.from, destination) && item.matches(interest.selector) {
                self.queues.entry(holder).or_default().items.push(item.clone());
            }
        }
    }

    fn queue(&mut self, holder: Holder) -> &mut Queue {
        self.queues.entry(holder).or_default()
    }

    /// Does what happens without a client: fires jobs, enforces the length limit, and expires messages.
    pub fn keep_up(&mut self) {
        let due: Vec<_> = self.jobs.extract_if(.., |job| job.due <= self.now).collect();
        due.into_iter().for_each(|job| self.publish(job));
        while self.overflow != "refuse" && self.queue(Holder::Named(SHORT)).waiting() > MAX_LENGTH {
            let oldest = self.queue(Holder::Named(SHORT)).remove_oldest();
            self.dead.extend((self.overflow == "dead-letter").then_some(oldest.label));
        }
        for (holder, queue) in &mut self.queues {
            for item in
                queue.items.extract_if(.., |item| item.state != State::Out && item.is_expired(self.now))
            {
                let is_kept = item.message.persistent == Some(true) && !matches!(holder, Holder::Slot(_));
                self.dead.extend(is_kept.then_some(item.label));
            }
        }
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn subscribe(&mut self, slot: usize, interest: Interest) {
        if let Some(name) = interest.durable {
            self.detach(name);
        }
        let own = interest.durable.map_or(Holder::Slot(slot), Holder::Durable);
        self.topic_subscriptions.insert(own, interest);
        self.queue(if interest.from == VIRTUAL_QUEUE { Holder::Named(VIRTUAL_QUEUE) } else { own });
        self.consumers.insert(slot, Consumer { interest, out: Vec::new(), suspect: None });
    }

    pub fn leave(&mut self, slot: usize, lost: bool) {
        let Some(Consumer { out, .. }) = self.consumers.remove(&slot) else { return };
        for (index, delivered) in out.iter().enumerate() {
            match delivered.holder {
                Holder::Slot(_) => {}
                _ if lost && index == 0 => self.charge(delivered, out.len() == 1),
                _ => self.item(delivered).state = State::Returned,
            }
        }
        self.discard(Holder::Slot(slot));
    }

    fn charge(&mut self, oldest: &Delivered, was_alone: bool) {
        let failures = self.item(oldest).failures;
        let is_new_suspect = !was_alone
            && failures + 1 >= RETRY_LIMIT
            && self.suspects.insert((oldest.holder, oldest.label.clone()));
        if is_new_suspect && failures == RETRY_LIMIT {
            self.item(oldest).state = State::Returned;
        } else {
            self.fail(oldest, 0);
        }
    }

    pub fn detach(&mut self, name: &str) {
        let attached = self.consumers.iter().find(|(_, consumer)| consumer.interest.durable == Some(name));
        if let Some((&slot, _)) = attached {
            self.leave(slot, false);
        }
    }

    pub fn discard(&mut self, holder: Holder) {
        self.topic_subscriptions.remove(&holder);
        self.queues.remove(&holder);
    }

    pub fn restart(&mut self, clean: bool) {
        while let Some((&slot, _)) = self.consumers.first_key_value() {
            self.leave(slot, false);
        }
        self.suspects.clear();
        for item in self.queues.values_mut().flat_map(|queue| &mut queue.items) {
            item.state = if item.due.is_some() { State::Retry } else { State::Backlog };
            item.redelivered = item.redelivered.filter(|&redelivered| redelivered || clean);
        }
    }

    pub fn out(&mut self, slot: usize) -> &mut Vec<Delivered> {
        &mut self.consumers.get_mut(&slot).expect("the slot is taken").out
    }

    pub fn answer(&mut self, delivered: &Delivered, answer: Answer) {
        for consumer in self.consumers.values_mut() {
            consumer
                .suspect
                .take_if(|(holder, label)| (*holder, &*label) == (delivered.holder, &delivered.label));
        }
        match answer {
            Answer::Ack => self.remove(delivered),
            Answer::Nack { rounds } => self.fail(delivered, self.now + retry_millis(rounds)),
        }
    }

    fn fail(&mut self, delivered: &Delivered, due: u64) {
        let item = self.item(delivered);
        (item.failures, item.due, item.state) = (item.failures + 1, Some(due), State::Retry);
        if item.failures > RETRY_LIMIT {
            self.remove(delivered);
            self.dead.push(delivered.label.clone());
        }
    }

    fn item(&mut self, delivered: &Delivered) -> &mut Item {
        let queue = self.queue(delivered.holder);
        let index = queue.position(&delivered.label);
        &mut queue.items[index]
    }

    fn remove(&mut self, delivered: &Delivered) {
        self.queue(delivered.holder).items.retain(|item| item.label != delivered.label);
    }

    /// What the slot's consumer may get now: the next message of each of its queues.
    pub fn offers(&mut self, slot: usize) -> impl Iterator<Item = (Holder, &mut Item)> {
        let Consumer { interest, out, suspect } = &self.consumers[&slot];
        let (has_room, now) = (out.len() < interest.prefetch && suspect.is_none(), self.now);
        self.queues.iter_mut().filter(move |_| has_room).filter_map(move |(&holder, queue)| {
            let selector = match holder {
                Holder::Named(name) if covers(interest.from, name) => interest.selector,
                // A topic's messages have passed the selector on their way in.
                Holder::Durable(name) if interest.durable == Some(name) => Selector::Any,
                Holder::Slot(owner) if owner == slot => Selector::Any,
                _ => return None,
            };
            Some((holder, queue.next(selector, now)?))
        })
    }

    /// Records a delivery. Returns the message as it was before, or `None` if the consumer should not have
    /// got it.
    pub fn deliver(&mut self, slot: usize, label: (&str, &str), ack_id: String) -> Option<Item> {
        let (holder, item) = self.offers(slot).find(|(_, item)| (&*item.label.0, item.label.1) == label)?;
        let offered = item.clone();
        (item.state, item.redelivered) = (State::Out, Some(true));
        self.out(slot).push(Delivered { holder, label: offered.label.clone(), ack_id });
        let suspect = self.suspects.get(&(holder, offered.label.clone())).cloned();
        self.consumers.entry(slot).and_modify(|consumer| consumer.suspect = suspect);
        Some(offered)
    }
}
