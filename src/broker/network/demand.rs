//! What this broker's subscribers and consumers ask of the others, and the credit that it gives for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::broker::Broker;
use crate::broker::consumer::{Consumer, ConsumerId, ConsumerState};
use crate::model::{
    BrokerName, Credit, CreditId, DemandId, Interest, Pattern, QueueDemand, Role, RunId, Signal, Subscriber,
};
use crate::selector::Selector;

/// From each other broker, for one demand.
const MOST_CREDIT: u64 = 10_000;
/// A consumer with a rate gets this part of a second's messages at a time.
const PACED_SHARE: f64 = 0.1;

#[derive(Default)]
pub struct LocalDemand {
    granted: BTreeMap<DemandId, DemandCredit>,
    by_consumer: HashMap<ConsumerId, Vec<DemandId>>,
    /// These may have room that no credit has been given for.
    changed: BTreeSet<DemandId>,
    round: u64,
    /// It counts on from the run's random id, so that no demand is taken for one from before a restart.
    last_demand: DemandId,
}

#[derive(Default)]
struct DemandCredit {
    consumers: Vec<ConsumerId>,
    /// The credit of this round whose message has yet to come, or to go out to a consumer.
    unspent: BTreeMap<BrokerName, u64>,
}

impl LocalDemand {
    pub fn new(run: RunId) -> Self {
        Self { last_demand: run, ..Self::default() }
    }

    pub fn stir(&mut self, consumer: ConsumerId) {
        self.changed.extend(self.by_consumer.get(&consumer).into_iter().flatten());
    }

    pub fn start_round(&mut self) {
        self.round += 1;
        self.granted.values_mut().for_each(|entry| entry.unspent.clear());
        self.changed.extend(self.granted.keys());
    }

    pub fn note_spent(&mut self, origin: BrokerName, account: CreditId) {
        let entry = self.granted.get_mut(&account.want).filter(|_| account.round == self.round);
        if let Some(unspent) = entry.and_then(|entry| entry.unspent.get_mut(&origin)) {
            *unspent = unspent.saturating_sub(1);
            self.changed.insert(account.want);
        }
    }
}

/// Orders equal demands together.
fn key<'a>(pattern: &'a Pattern, selector: &'a Option<Arc<Selector>>) -> (&'a str, Option<&'a str>) {
    (&pattern.0.name, selector.as_deref().map(Selector::text))
}

impl Consumer {
    /// How many messages it could take now.
    fn free_slots(&self) -> u64 {
        if self.state != ConsumerState::Ready {
            return 0;
        }
        let slots = self.subscription.prefetch.saturating_sub(self.unacknowledged_count()) as u64;
        let paced = self.subscription.max_rate.map(|rate| (rate * PACED_SHARE).ceil() as u64);
        let left = self.quota.map(|quota| quota - self.delivered);
        [paced, left].into_iter().flatten().fold(slots.min(MOST_CREDIT), u64::min)
    }
}

impl Broker {
    /// A virtual topic's queue is not among them. It has a demand, and is filled where the message is sent.
    pub(super) fn interests(&self) -> Vec<Interest> {
        let mut interests = BTreeMap::new();
        for queue in self.queues.all() {
            let Role::Subscription { topics, filter, subscriber } = &queue.role else { continue };
            for topic in topics.iter().filter(|topic| topic.0.owner.is_none() && !topic.0.is_advisory()) {
                let new = || Interest {
                    topic: topic.clone(),
                    selector: filter.selector.clone(),
                    is_durable: false,
                };
                interests.entry(key(topic, &filter.selector)).or_insert_with(new).is_durable |=
                    matches!(subscriber, Subscriber::Durable { .. });
            }
        }
        interests.into_values().collect()
    }

    /// Also brings the ledgers up to date. A demand keeps its id for as long as it has a consumer.
    pub(super) fn wants(&mut self) -> Vec<QueueDemand> {
        let network = &mut self.network;
        let known = network.topology.own().queues.iter();
        let ids: HashMap<_, _> = known
            .map(|want| ((key(&want.queue, &want.selector), want.skips_virtual_queues), want.id))
            .collect();
        let mut found = BTreeMap::<_, (&Pattern, _, Vec<_>)>::new();
        for Consumer { id, subscription, connection, .. } in self.consumers.values() {
            let selector = &subscription.filter.selector;
            for queue in subscription.consumed().filter(|source| source.0.is_stored_queue()) {
                let skips_virtual_queues =
                    !self.connections[connection].rights.cover_virtual_queues_in(queue);
                found
                    .entry((key(queue, selector), skips_virtual_queues))
                    .or_insert((queue, selector, Vec::new()))
                    .2
                    .push(*id);
            }
        }
        let LocalDemand { granted, by_consumer, changed, last_demand, .. } = &mut network.demand;
        let mut old = std::mem::take(granted);
        by_consumer.clear();
        let want = |(key, (queue, selector, consumers)): ((_, bool), (&Pattern, &Option<_>, Vec<_>))| {
            let id = ids.get(&key).copied().unwrap_or_else(|| {
                *last_demand += 1;
                *last_demand
            });
            consumers.iter().for_each(|&consumer| by_consumer.entry(consumer).or_default().push(id));
            granted.insert(id, DemandCredit { consumers, ..old.remove(&id).unwrap_or_default() });
            changed.insert(id);
            QueueDemand { id, queue: queue.clone(), selector: selector.clone(), skips_virtual_queues: key.1 }
        };
        found.into_iter().map(want).collect()
    }

    /// Lets each other broker send as many messages as the consumers have room for.
    pub(super) fn give_credit(&mut self) {
        let (LocalDemand { granted, changed, round, .. }, topology) =
            (&mut self.network.demand, &self.network.topology);
        let mut credits = Vec::new();
        for want in std::mem::take(changed) {
            let Some(DemandCredit { consumers, unspent }) = granted.get_mut(&want) else { continue };
            let appetites =
                consumers.iter().filter_map(|id| self.consumers.get(id)).map(Consumer::free_slots);
            let room = appetites.sum::<u64>().min(MOST_CREDIT);
            for &to in topology.reachable().keys() {
                let unspent = unspent.entry(to).or_default();
                if room > *unspent {
                    let count = room - std::mem::replace(unspent, room);
                    credits.push(Credit {
                        from: topology.name,
                        to,
                        account: CreditId { want, round: *round },
                        count,
                        hops: 0,
                    });
                }
            }
        }
        credits.into_iter().for_each(|credit| self.pass_on_credit(credit));
    }

    /// One that finds no way is dropped. A link has then changed, so a new round follows.
    pub(super) fn pass_on_credit(&mut self, credit: Credit) {
        if credit.to == self.network.topology.name {
            return self.credit_proxy(credit);
        }
        let link = self.network.topology.reachable().get(&credit.to).and_then(|&step| self.link_to(step));
        if let Some(((link, _), hops)) = link.zip(credit.hops.checked_add(1)) {
            self.signal(link, Signal::Credit(Credit { hops, ..credit }));
        }
    }
}
