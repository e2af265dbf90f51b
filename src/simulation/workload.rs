//! What the clients do next.

use super::client::Client;
use super::clock::{MILLISECOND, Micros};
use super::frames::LARGEST_BODY;
use super::history::{Ack, Act, Interest, Job, LinkId, Mode, Outcome, RequestId, TestMessage, Timing};
use super::places::*;
use super::plan::Feature::{self, *};
use super::plan::{Dice, LONGEST_RETRY_DELAY};
use super::world::World;

const MOST_SUBSCRIPTIONS: usize = 3;
const MOST_TRANSACTIONS: usize = 2;
const JOB_NAMES: u8 = 4;
/// Only jobs with these names may go on for ever.
pub const ENDLESS_JOB_NAMES: std::ops::Range<u8> = 0..2;
/// No other job is due later than this after it is sent, unless the broker was held up.
pub const LONGEST_JOB: Micros = 600 * MILLISECOND;

impl World {
    /// One client writes a frame or a few.
    pub fn act(&mut self) {
        self.dismiss_visitors();
        let regulars = self.clients().map(|(link, _)| link).filter(|link| !self.visitors.contains_key(link));
        let regulars: Vec<_> = regulars.collect();
        let seat = self.dice.usize(..self.history.plan.clients);
        let link = regulars.get(seat).copied().unwrap_or_else(|| self.connect(Client::default()));
        for _ in 0..self.dice.pick(&[1, 1, 1, 1, 2, 5]) {
            self.write_any(link);
        }
        if self.dice.one_in(60) { self.disconnect(link) } else { self.flush(link) }
    }

    fn write_any(&mut self, link: LinkId) {
        let subscriptions = self.client(link).subscriptions.len();
        match self.dice.u32(..100) {
            0..12 if subscriptions == 0 => self.subscribe(link),
            0..2 if subscriptions < MOST_SUBSCRIPTIONS => self.subscribe(link),
            2..4 => self.unsubscribe(link),
            12..20 if self.history.plan.has(Transactions) => self.begin_or_end(link),
            20..23 if self.history.plan.has(DuplicateIds) => self.resend(link),
            23..27 => self.manage(link),
            27..70 if !self.client(link).held.is_empty() => self.settle_any(link),
            27..50 => {}
            _ => self.send(link),
        }
    }

    /// If the plan has the feature, one time in so many.
    fn uses(&mut self, feature: Feature, chances: u32) -> bool {
        self.history.plan.has(feature) && self.dice.one_in(chances)
    }

    /// One of the names that the plan has the features for.
    fn pick_name(&mut self, names: &[(Name, &[Feature])]) -> Name {
        let is_on = |needs: &[Feature]| needs.iter().all(|&feature| self.history.plan.has(feature));
        let names: Vec<_> = names.iter().filter(|(_, needs)| is_on(needs)).map(|&(name, _)| name).collect();
        self.dice.pick(&names)
    }

    fn millis(&mut self, most: Micros) -> Micros {
        self.dice.u64(1..=most / MILLISECOND) * MILLISECOND
    }

    /// Within so long from now, or just past.
    fn instant(&mut self, most: Micros) -> Micros {
        (self.clock.now.wall / MILLISECOND - 2) * MILLISECOND + self.millis(most)
    }

    fn any_transaction(&mut self, link: LinkId) -> Option<RequestId> {
        let open: Vec<_> = self.client(link).transactions.keys().copied().collect();
        self.dice.choice(open).filter(|_| !self.dice.one_in(4))
    }

    fn begin_or_end(&mut self, link: LinkId) {
        let act = match self.any_transaction(link) {
            Some(begin) if self.dice.one_in(4) => Act::Abort(begin),
            Some(begin) => Act::Commit(begin),
            None if self.client(link).transactions.len() < MOST_TRANSACTIONS => Act::Begin,
            None => return,
        };
        self.perform(link, act, None);
    }

    fn send(&mut self, link: LinkId) {
        let letter = if self.uses(Jobs, 6) { self.draw_job() } else { self.draw_letter() };
        // A transaction whose ids are all old drops its other messages too, so those are sent outside.
        let transaction = self.any_transaction(link).filter(|_| !letter.has_duplicate_id);
        self.history.letters.push(letter);
        self.perform(link, Act::Send(self.history.letters.len() - 1), transaction);
    }

    /// Whether or not it had a receipt.
    fn resend(&mut self, link: LinkId) {
        let marked =
            self.history.letters.iter().enumerate().rev().filter(|(_, letter)| letter.has_duplicate_id);
        let recent: Vec<_> = marked.map(|(id, _)| id).take(4).collect();
        if let Some(letter) = self.dice.choice(recent) {
            self.perform(link, Act::Send(letter), None);
        }
    }

    fn draw_target(&mut self) -> Name {
        self.pick_name(&[
            (PACED, &[]),
            (PACED, &[]),
            (SHORT, &[SecondQueue]),
            (SHORT, &[SecondQueue]),
            (NEWS, &[Topics]),
            (NEWS, &[Durables]),
            (SPORT, &[Topics, Wildcards]),
            (VIRTUAL_TOPIC, &[VirtualTopics]),
            (ROUTED, &[Routing]),
        ])
    }

    fn draw_letter(&mut self) -> TestMessage {
        let mut to = vec![self.draw_target()];
        if self.uses(Composites, 4) {
            to.push(self.draw_target());
            to.dedup();
        }
        let group = self.uses(Groups, 2).then(|| self.dice.u8(..4));
        let size = match () {
            () if self.history.plan.has_huge_bodies && self.dice.one_in(8) => LARGEST_BODY,
            // More than a queue that is short of memory keeps of what consumers give back.
            () if self.uses(LargeBodies, 12) => self.dice.pick(&[3000, 12_000, 33_000]),
            () => self.dice.pick(&[0, 10, 200]),
        };
        TestMessage {
            to,
            persistent: if self.uses(Transient, 3) { Some(false) } else { self.dice.bool().then_some(true) },
            // A group has one colour, since a selector may otherwise split it.
            colour: group.map_or(self.dice.u8(..COLOURS), |group| group % COLOURS),
            priority: if self.uses(Priorities, 3) { self.dice.pick(&[1, 9]) } else { 4 },
            group,
            last_value: self.uses(LastValues, 5).then(|| self.dice.u8(..2)),
            expires: self.uses(Expiry, 5).then(|| self.instant(200 * MILLISECOND)),
            has_duplicate_id: self.uses(DuplicateIds, 4),
            job: None,
            size,
        }
    }

    fn draw_job(&mut self) -> TestMessage {
        let name = self.dice.bool().then(|| self.dice.u8(..JOB_NAMES));
        let may_be_endless = name.is_some_and(|name| ENDLESS_JOB_NAMES.contains(&name));
        let (delay, period) = (self.millis(LONGEST_JOB / 4), self.millis(LONGEST_JOB / 4));
        let timing = match () {
            () if may_be_endless && self.uses(Cron, 2) => Timing::EachSecond,
            () if may_be_endless && self.uses(RepeatingJobs, 2) => {
                Timing::Periodic { delay, period: period + 100 * MILLISECOND, repeat: None }
            }
            () if self.uses(RepeatingJobs, 3) => {
                Timing::Periodic { delay, period, repeat: Some(self.dice.u64(1..=3)) }
            }
            () if self.dice.one_in(3) => Timing::At(self.instant(LONGEST_JOB)),
            () => Timing::Once { delay },
        };
        let letter = self.draw_letter();
        TestMessage {
            // A job keeps its destination when it is replaced. The queue is where its firings are counted.
            to: if name.is_none() && letter.to.contains(&PACED) { letter.to.clone() } else { vec![PACED] },
            persistent: None,
            last_value: None,
            expires: None,
            has_duplicate_id: letter.has_duplicate_id && name.is_none(),
            job: Some(Job { name, timing }),
            size: letter.size.min(33_000),
            ..letter
        }
    }

    fn subscribe(&mut self, link: LinkId) {
        let durable = self.dice.usize(..DURABLES.len());
        let is_attached =
            self.clients().any(|(other, it)| other == link && it.is_attached_to(durable, &self.history));
        let shunned = self.uses(Selectors, 2).then(|| self.dice.u8(..COLOURS));
        let (sources, mode, shunned) = match () {
            () if !is_attached && self.uses(Durables, 4) => {
                (vec![DURABLES[durable].0], Mode::Durable(durable), DURABLES[durable].1)
            }
            () if self.uses(Topics, 4) => {
                (vec![self.pick_name(&[(NEWS, &[]), (TOPICS, &[Wildcards])])], Mode::Consume, shunned)
            }
            () if self.uses(Browsing, 5) => {
                (vec![self.dice.pick(&[PACED, PACED, QUEUES])], Mode::Browse, shunned)
            }
            () if self.uses(Composites, 6) => (vec![PACED, SHORT], Mode::Consume, shunned),
            () => (vec![self.draw_queue()], Mode::Consume, shunned),
        };
        let ack = match () {
            () if self.uses(AutoAck, 4) => Ack::Auto,
            () if self.uses(CumulativeAck, 3) => Ack::Cumulative,
            () => Ack::Individual,
        };
        let interest = Interest {
            sources,
            mode,
            ack,
            shunned,
            prefetch: self.dice.pick(&[1, 2, 5, 1000]),
            rate: self.uses(ConsumerRates, 3).then(|| self.dice.pick(&[5, 50, 500])),
            is_exclusive: mode == Mode::Consume && self.uses(Exclusive, 5),
        };
        self.perform(link, Act::Subscribe(interest), None);
    }

    fn draw_queue(&mut self) -> Name {
        self.pick_name(&[
            (PACED, &[]),
            (PACED, &[]),
            (SHORT, &[SecondQueue]),
            (QUEUES, &[Wildcards]),
            (VIRTUAL_QUEUE, &[VirtualTopics]),
            (DEAD_LETTERS, &[Nacks, Wildcards]),
        ])
    }

    fn unsubscribe(&mut self, link: LinkId) {
        let own: Vec<_> = self.client(link).subscriptions.iter().copied().collect();
        if let Some(subscription) = self.dice.choice(own) {
            self.perform(link, Act::Unsubscribe(subscription), None);
        }
    }

    fn settle_any(&mut self, link: LinkId) {
        let held: Vec<_> = self.client(link).held.iter().copied().take(4).collect();
        let outcome = match () {
            () if !self.uses(Nacks, 3) => Outcome::Ack,
            () if self.dice.one_in(6) => Outcome::Reject,
            () => Outcome::Nack {
                delay: self.dice.bool().then(|| self.millis(LONGEST_RETRY_DELAY) - MILLISECOND),
            },
        };
        let (delivery, transaction) = (self.dice.pick(&held), self.any_transaction(link));
        self.settle(link, delivery, outcome, transaction);
    }

    fn manage(&mut self, link: LinkId) {
        if self.uses(JobRemoval, 3) {
            let (name, transaction) = (self.dice.u8(..JOB_NAMES), self.any_transaction(link));
            self.perform(link, Act::RemoveJobs(Some(name)), transaction);
        } else if self.uses(JobRemoval, 12) {
            self.perform(link, Act::RemoveJobs(None), None);
        } else if self.uses(Purges, 8) {
            let queue = self.dice.pick(&[PACED, SHORT, VIRTUAL_QUEUE]);
            self.visit(Act::Purge(queue));
        } else if self.uses(DurableDeletion, 8) {
            let durable = self.dice.usize(..DURABLES.len());
            self.visit(Act::DeleteDurable(durable));
        } else if self.dice.bool() {
            self.visit(Act::Audit);
        }
    }
}
