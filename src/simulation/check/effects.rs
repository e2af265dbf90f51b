//! When each request took effect, as far as its client can tell.

use crate::simulation::clock::{Micros, Moment};
use crate::simulation::history::{
    Ack, Act, Answer, DeliveryId, History, Incident, Interest, LinkId, Mode, Outcome, Request, RequestId,
};

pub type Step = u32;

/// Something that may have happened.
#[derive(Clone, Copy, Debug)]
pub struct Effect {
    /// Not before this.
    pub from: Moment,
    /// Not after this.
    pub until: Step,
    /// From when it is certain. [`Moment::NEVER`] if it stays in doubt.
    pub confirmed: Moment,
}

impl Effect {
    pub fn is_confirmed(self) -> bool {
        self.confirmed != Moment::NEVER
    }

    pub fn is_before(self, other: Self) -> bool {
        self.until < other.from.step
    }

    pub fn shown_at(self, moment: Moment) -> Self {
        Self { until: self.until.min(moment.step), confirmed: self.confirmed.min(moment), ..self }
    }
}

pub struct Effects<'h> {
    history: &'h History,
    /// `None` for a request that was refused, or whose transaction never came to its COMMIT.
    pub of_request: Vec<Option<Effect>>,
    /// For the BEGIN of a transaction or a SUBSCRIBE, the request that ends it.
    pub ending: Vec<Option<RequestId>>,
    /// For each delivery, the ACK or NACK that may have settled it.
    pub settlement: Vec<Option<(Outcome, Effect)>>,
    /// For each delivery, when a frame first named it, even in a transaction that came to nothing.
    pub first_named: Vec<Step>,
    /// For each link, from when the broker may have begun to close it.
    pub doubt: Vec<Step>,
    /// For each link, when it sent the last request that had a receipt.
    pub last_confirmed: Vec<Step>,
}

impl<'h> Effects<'h> {
    /// `proofs` are COMMITs that must have happened, with a moment by which they had.
    pub fn of(history: &'h History, proofs: &[(RequestId, Moment)]) -> Self {
        let mut effects = Self {
            history,
            of_request: Vec::new(),
            ending: vec![None; history.requests.len()],
            settlement: vec![None; history.deliveries.len()],
            first_named: vec![Step::MAX; history.deliveries.len()],
            doubt: history.links.iter().map(|link| link.left.min(link.closed).step).collect(),
            last_confirmed: vec![0; history.links.len()],
        };
        effects.read_receipts();
        effects.find_doubts();
        effects.apply_transactions(proofs);
        effects.find_settlements();
        effects
    }

    /// A receipt also covers every earlier frame, and nothing follows an error.
    fn read_receipts(&mut self) {
        let History { links, requests, .. } = self.history;
        let (mut receipt, mut refused) =
            (vec![Moment::NEVER; links.len()], vec![RequestId::MAX; links.len()]);
        for (id, Request { link, act, sent, answer, .. }) in requests.iter().enumerate().rev() {
            match answer {
                Some((at, Answer::Receipt(_))) => {
                    receipt[*link] = *at;
                    self.last_confirmed[*link] = self.last_confirmed[*link].max(sent.step);
                }
                Some((_, Answer::Error)) => refused[*link] = id,
                None => {}
            }
            if let Act::Unsubscribe(begun) | Act::Commit(begun) | Act::Abort(begun) = act {
                self.ending[*begun] = Some(id);
            }
            let confirmed = receipt[*link];
            self.of_request.push(Some(Effect {
                from: *sent,
                until: confirmed.min(links[*link].closed).step,
                confirmed,
            }));
        }
        self.of_request.reverse();
        for (id, _) in requests.iter().enumerate().filter(|(id, request)| *id >= refused[request.link]) {
            self.of_request[id] = None;
        }
    }

    /// An ERROR waits for a sync, but what the link held goes to others at once.
    fn find_doubts(&mut self) {
        let history = self.history;
        for (id, Request { link, act, sent, .. }) in history.requests.iter().enumerate() {
            let doubt = match act {
                Act::Send(_) | Act::Commit(_) if history.plan.may_refuse_sends() => {
                    self.confirmed(id).is_none().then_some(sent.step)
                }
                Act::Subscribe(Interest { mode: Mode::Durable(name), .. }) => {
                    self.first_rival(*name, *link, *sent)
                }
                _ => None,
            };
            self.doubt[*link] = self.doubt[*link].min(doubt.unwrap_or(Step::MAX));
        }
        for (at, _) in history.incidents.iter().filter(|(_, incident)| *incident == Incident::StopAsked) {
            let open =
                self.doubt.iter_mut().zip(&history.links).filter(|(_, link)| link.opened.run == at.run);
            open.for_each(|(doubt, _)| *doubt = at.step.min(*doubt));
        }
    }

    /// When another link first asked to take over or delete the durable subscription.
    fn first_rival(&self, name: usize, holder: LinkId, attached: Moment) -> Option<Step> {
        let mut rivals = self.possible().filter(|(_, request, effect)| {
            request.link != holder
                && effect.until >= attached.step
                && matches!(request.act, Act::Subscribe(Interest { mode: Mode::Durable(other), .. })
                    | Act::DeleteDurable(other) if other == name)
        });
        rivals.next().map(|(_, request, _)| request.sent.step)
    }

    /// What is part of a transaction takes effect with its COMMIT. No message is seen before that is synced.
    fn apply_transactions(&mut self, proofs: &[(RequestId, Moment)]) {
        let History { requests, deliveries, letters, .. } = self.history;
        let mut commits = vec![None; letters.len()];
        for request in requests {
            if let Act::Send(letter) = request.act {
                commits[letter] = self.commit_of(request);
            }
        }
        let dedup_entries =
            deliveries.iter().filter_map(|delivery| Some((commits[delivery.letter?]?, delivery.at)));
        for (commit, at) in dedup_entries.chain(proofs.iter().copied()) {
            self.of_request[commit] = self.of_request[commit].map(|effect| effect.shown_at(at));
        }
        for (id, request) in requests.iter().enumerate().filter(|(_, request)| request.transaction.is_some())
        {
            self.of_request[id] = self.commit_of(request).and_then(|commit| self.of_request[commit]);
        }
    }

    pub fn commit_of(&self, request: &Request) -> Option<RequestId> {
        self.ending[request.transaction?]
            .filter(|&end| matches!(self.history.requests[end].act, Act::Commit(_)))
    }

    fn find_settlements(&mut self) {
        for (id, request) in self.history.requests.iter().enumerate() {
            let Act::Settle(covered, outcome) = &request.act else { continue };
            let rollback = || {
                let abort = self.ending[request.transaction?].filter(|_| self.history.plan.nacks_on_abort)?;
                let outcome = if *outcome == Outcome::Ack { Outcome::Nack { delay: None } } else { *outcome };
                Some((outcome, self.of_request[abort]?))
            };
            let settlement = self.of_request[id].map(|effect| (*outcome, effect)).or_else(rollback);
            for &delivery in covered {
                self.settlement[delivery] = settlement;
                self.first_named[delivery] = self.first_named[delivery].min(request.sent.step);
            }
        }
    }

    /// The requests that may have taken effect.
    pub fn possible(&self) -> impl Iterator<Item = (RequestId, &'h Request, Effect)> {
        let all = self.history.requests.iter().zip(&self.of_request).enumerate();
        all.filter_map(|(id, (request, effect))| Some((id, request, (*effect)?)))
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = (RequestId, &'h Interest, Effect)> {
        self.possible().filter_map(|(id, request, effect)| match &request.act {
            Act::Subscribe(interest) => Some((id, interest, effect)),
            _ => None,
        })
    }

    pub fn confirmed(&self, request: RequestId) -> Option<Effect> {
        self.of_request[request].filter(|effect| effect.is_confirmed())
    }

    /// Until when a subscription is certainly alive, once it has begun.
    pub fn alive_until(&self, subscription: RequestId) -> Step {
        let requests = &self.history.requests;
        let ended = self.ending[subscription].map_or(Step::MAX, |end| requests[end].sent.step);
        ended.min(self.doubt[requests[subscription].link])
    }

    /// Whether the subscription was still there when all had become calm.
    pub fn survived(&self, subscription: RequestId) -> bool {
        let History { requests, links, calm, .. } = self.history;
        let (request, link) = (&requests[subscription], &links[requests[subscription].link]);
        request.sent < *calm && link.left.min(link.closed) >= *calm && self.ending[subscription].is_none()
    }

    /// Until when a delivery is certainly with its consumer.
    pub fn out_until(&self, id: DeliveryId) -> Step {
        let settled = self.settlement[id].map(|(_, effect)| effect.from).or(self.written_as_auto(id));
        self.alive_until(self.history.deliveries[id].subscription).min(settled.unwrap_or(Moment::NEVER).step)
    }

    fn written_as_auto(&self, id: DeliveryId) -> Option<Moment> {
        let delivery = &self.history.deliveries[id];
        delivery.written.filter(|_| self.history.interest(delivery.subscription).ack == Ack::Auto)
    }

    pub fn may_be_acknowledged(&self, id: DeliveryId) -> bool {
        matches!(self.settlement[id], Some((Outcome::Ack, _))) || self.written_as_auto(id).is_some()
    }

    /// Under `ack:auto`, a receipt covers what had been written when it was asked for.
    pub fn is_acknowledged(&self, id: DeliveryId) -> bool {
        let link = self.history.requests[self.history.deliveries[id].subscription].link;
        matches!(self.settlement[id], Some((Outcome::Ack, effect)) if effect.is_confirmed())
            || self.written_as_auto(id).is_some_and(|written| written.step < self.last_confirmed[link])
    }

    /// The earliest time that the clock showed while something may have taken effect.
    pub fn earliest_time(&self, effect: Effect) -> Micros {
        self.clock_settings(effect.from.step, effect.until)
            .map(|(_, to)| to)
            .fold(effect.from.wall, Micros::min)
    }

    /// The latest time that the clock showed between two moments.
    pub fn latest_time(&self, from: Moment, to: Moment) -> Micros {
        self.clock_settings(from.step, to.step).map(|(from, _)| from).fold(to.wall, Micros::max)
    }

    fn clock_settings(&self, first: Step, last: Step) -> impl Iterator<Item = (Micros, Micros)> {
        self.history.incidents.iter().filter_map(move |(at, incident)| match incident {
            Incident::ClockSet { from } if (first..=last).contains(&at.step) => Some((*from, at.wall)),
            _ => None,
        })
    }
}
