//! Consumers that stand for those of other brokers. One takes a message only if it has credit, and no
//! consumer of this broker has room.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Duty;
use crate::broker::Broker;
use crate::broker::consumer::{Consumer, ConsumerId};
use crate::model::{
    BrokerName, ConnectionId, Credit, CreditId, Filter, ForwardingHeader, Message, Mode, QueueDemand,
    QueueId, Role, Stamp, Subscription,
};

/// On a full disk, proxies go on while the open links have less than this to send. Or a backlog that
/// has filled the disk could never reach its consumers.
const OUTGOING_ON_A_FULL_DISK: u64 = 1 << 20;

/// A message has left its queue for another broker.
#[derive(Clone, Copy)]
pub struct Departure {
    pub target: BrokerName,
    pub account: CreditId,
    pub redelivered: bool,
    pub failures: u32,
}

impl Broker {
    /// Sees to it that there is one for each demand of each broker in reach.
    pub(super) fn match_proxies(&mut self) {
        let topology = &self.network.topology;
        let adverts: Vec<_> =
            topology.reachable().keys().filter_map(|&broker| topology.get(broker)).cloned().collect();
        let wants: BTreeMap<_, _> = adverts
            .iter()
            .flat_map(|advert| advert.queues.iter().map(|want| ((advert.broker, want.id), want)))
            .filter(|(_, want)| want.queue.0.is_stored_queue())
            .collect();
        let spare = Vec::from_iter(self.network.proxies.extract_if(.., |key, _| !wants.contains_key(key)));
        spare.into_iter().for_each(|(_, proxy)| self.end_proxy(proxy));
        for (key, want) in wants {
            if !self.network.proxies.contains_key(&key) {
                let proxy = self.start_proxy(key.0, want);
                self.network.proxies.insert(key, proxy);
            }
        }
    }

    fn start_proxy(&mut self, broker: BrokerName, want: &QueueDemand) -> ConsumerId {
        let subscription = Subscription {
            id: Some(format!("broker {broker}, {}", want.queue.0).into()),
            filter: Filter { selector: want.selector.clone(), ..Filter::default() },
            priority: i32::MIN,
            quota: Some(0),
            ..Subscription::new(Mode::Proxy, vec![want.queue.clone()])
        };
        self.tag += 1;
        let id = ConsumerId(self.tag);
        let mut consumer = Consumer::new(id, ConnectionId::NETWORK, Arc::new(subscription));
        let account = CreditId { want: want.id, round: 0 };
        consumer.duty =
            Some(Duty::Proxy { broker, account, skips_virtual_queues: want.skips_virtual_queues }.into());
        self.consumers.insert(id, consumer);
        if want.queue.0.virtual_topic().is_none() {
            self.wildcard_consumers.insert(&want.queue, id);
        }
        self.join_all(id, broker);
        id
    }

    /// Adds a proxy to the queues that it may take from. It makes no queue but a virtual topic's, which
    /// has to exist to be filled.
    fn join_all(&mut self, id: ConsumerId, broker: BrokerName) {
        let pattern = self.consumers[&id].subscription.sources[0].clone();
        if pattern.0.virtual_topic().is_none() {
            return self.queues.matching(&pattern).into_iter().for_each(|queue| self.join(id, queue, false));
        }
        if !self.network.topology.next_hops(&pattern.0).get(&broker).is_some_and(|next_hop| next_hop.is_open)
        {
            return;
        }
        if self.make_room_for_queue(&pattern.0).is_ok() {
            let queue = self.open_queue(&pattern.0);
            self.join(id, queue, true);
        } else {
            self.network.proxies_without_queue.insert((broker, id));
        }
    }

    /// Makes the virtual topics' queues that other brokers have asked for, as far as there is room now.
    pub(super) fn open_queues_for_proxies(&mut self) {
        while let Some(&(broker, id)) = self.network.proxies_without_queue.first() {
            self.network.proxies_without_queue.pop_first();
            self.join_all(id, broker);
            if self.network.proxies_without_queue.contains(&(broker, id)) {
                return;
            }
        }
    }

    pub(super) fn end_proxy(&mut self, id: ConsumerId) {
        let Consumer { subscription, duty, .. } = &self.consumers[&id];
        self.wildcard_consumers.remove(&subscription.sources[0], id);
        if let Some(&Duty::Proxy { broker, .. }) = duty.as_deref() {
            self.network.proxies_without_queue.remove(&(broker, id));
        }
        self.end_consumer(id);
    }

    /// The links have changed, and with them the queues that each proxy may take from.
    pub(super) fn reroute_proxies(&mut self) {
        for ((broker, _), id) in self.network.proxies.clone() {
            for queue in self.consumers[&id].queues.clone() {
                if !self.has_open_route(queue, broker) {
                    if let Some(queue) = self.queues.touch(queue) {
                        queue.remove_member(id);
                        queue.members.remove_ready(id);
                    }
                    self.consumers.entry(id).and_modify(|consumer| consumer.leave(queue));
                }
            }
            self.join_all(id, broker);
        }
    }

    pub(in crate::broker) fn has_open_route(&mut self, queue: QueueId, broker: BrokerName) -> bool {
        let Some(Role::Named(name)) = self.queues.get(queue).map(|queue| &queue.role) else { return false };
        self.network.topology.next_hops(name).get(&broker).is_some_and(|next_hop| next_hop.is_open)
    }

    pub(super) fn credit_proxy(&mut self, Credit { from, account, count, .. }: Credit) {
        let Some(&id) = self.network.proxies.get(&(from, account.want)) else { return };
        if let Some(Consumer { duty: Some(duty), quota: Some(quota), delivered, .. }) =
            self.consumers.get_mut(&id)
            && let Duty::Proxy { account: current, .. } = &mut **duty
            && account.round >= current.round
        {
            let unspent =
                if std::mem::replace(current, account) == account { *quota - *delivered } else { 0 };
            *quota = delivered.saturating_add(unspent).saturating_add(count);
            self.wake(id);
        }
    }

    /// What proxies take is written anew, so they wait for the store as a consumer waits for its socket.
    pub(super) fn let_proxies_go_on(&mut self) {
        let outgoing = || -> u64 {
            let outboxes =
                self.queues.neighbours().filter_map(|peer| self.queues.get(self.queues.outbox(peer)?));
            outboxes.filter(|outbox| outbox.members.count() > 0).map(|outbox| outbox.counts.held_bytes).sum()
        };
        if !self.journal.is_full() && (self.journal.fits_on_disk(1) || outgoing() < OUTGOING_ON_A_FULL_DISK) {
            self.written(ConnectionId::NETWORK, self.connections[&ConnectionId::NETWORK].unwritten_count());
        }
    }

    pub(in crate::broker) fn depart(&mut self, message: Arc<Message>, departure: Departure) {
        let Departure { target, account, redelivered, failures } = departure;
        let (origin, stamp) = (self.network.topology.name, Stamp::default());
        self.counters.acknowledged += 1;
        let forwarding = ForwardingHeader {
            origin,
            targets: vec![target],
            stamp,
            hops: 0,
            account: Some(account),
            redelivered,
            failures,
        };
        self.enter_network(Arc::unwrap_or_clone(message), forwarding);
    }
}
