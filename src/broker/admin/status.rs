//! How a queue, a consumer, a connection and the whole broker are doing.

use std::collections::BTreeSet;

use crate::broker::Broker;
use crate::broker::consumer::{Consumer, Standing};
use crate::broker::queue::Queue;
use crate::model::{
    ConnectionId, ConnectionReport, ConsumerReport, HoldUp, Keeper, Overview, QueueDetail, QueueRef,
    QueueReport, Role, SubscriptionReport, join,
};

/// So many of a queue's consumers are looked at.
const SAMPLE: usize = 100;

impl Broker {
    pub(in crate::broker) fn overview(&self) -> Overview {
        let mut overview = Overview {
            now: self.now.millis(),
            started: self.schedule.started.millis(),
            name: self.name_in_network(),
            links: self.links().len(),
            connections: self.connections.values().filter(|connection| connection.is_listed()).count(),
            consumers: self.consumers.values().filter(|consumer| consumer.duty.is_none()).count(),
            jobs: self.schedule.count,
            counters: self.counters,
            ..Overview::default()
        };
        for queue in self.queues.all() {
            match queue.role {
                Role::Named(_) => overview.queues += 1,
                Role::Subscription { .. } => overview.subscriptions += 1,
                Role::Outbox(_) => {}
                Role::Browser(_) => continue,
            }
            queue.add_contents_to(&mut overview.contents);
            overview.dead_letters += if queue.holds_dead_letters { queue.tally.held } else { 0 };
        }
        overview
    }

    pub(super) fn queue_report(&self, queue: &Queue) -> QueueReport {
        let (name, subscription) = match &queue.role {
            Role::Named(name) => (QueueRef::Name(name.clone()), None),
            role => (QueueRef::Subscription(queue.id), subscription_report(role)),
        };
        let mut report = QueueReport {
            queue: name.to_string(),
            subscription,
            consumers: queue.members.count(),
            oldest_age_ms: self.oldest_age(queue),
            held_up_by: self.hold_up(queue),
            holds_dead_letters: queue.holds_dead_letters,
            failed_lately: queue.has_failed_lately(self.now),
            enqueued: queue.tally.enqueued,
            acknowledged: queue.tally.acknowledged,
            failed: queue.tally.failed,
            dead_lettered: queue.tally.dead_lettered,
            expired: queue.tally.expired,
            ..QueueReport::default()
        };
        queue.add_contents_to(&mut report.contents);
        report
    }

    pub(super) fn oldest_age(&self, queue: &Queue) -> Option<u64> {
        queue.waiting_since().map(|since| self.now.since(since).as_millis() as u64)
    }

    pub(super) fn hold_up(&self, queue: &Queue) -> Option<HoldUp> {
        if queue.tally.waiting() == 0 {
            return None;
        }
        let consumers = queue.members.active().take(SAMPLE).map(|id| self.consumers[&id].hold_up());
        match consumers.reduce(Option::and) {
            None => Some(HoldUp::NoConsumer),
            Some(consumers) => {
                consumers.or_else(|| queue.own_hold_up(self.now, self.queues.awaits_sync(queue.id)))
            }
        }
    }

    pub(super) fn queue_detail(&self, queue: Option<&Queue>, name: &QueueRef) -> QueueDetail {
        let Some(queue) = queue else {
            return QueueDetail {
                report: QueueReport { queue: name.to_string(), ..QueueReport::default() },
                consumer_list: Vec::new(),
            };
        };
        let consumers = BTreeSet::from_iter(queue.members.ids()).into_iter().take(SAMPLE).map(|id| {
            let consumer @ Consumer { subscription, .. } = &self.consumers[&id];
            ConsumerReport {
                connection: self.connection_report(consumer.connection),
                id: subscription.id.as_deref().map(Into::into),
                selector: subscription.filter.selector.as_ref().map(|selector| selector.text().into()),
                unacknowledged: consumer.unacknowledged_count(),
                prefetch: Some(subscription.prefetch).filter(|&prefetch| prefetch < usize::MAX),
                held_up_by: if queue.members.shuts_out(id) {
                    Some(HoldUp::Standby)
                } else {
                    consumer.hold_up()
                },
            }
        });
        QueueDetail { report: self.queue_report(queue), consumer_list: consumers.collect() }
    }

    pub(super) fn connection_report(&self, id: ConnectionId) -> ConnectionReport {
        let connection = &self.connections[&id];
        ConnectionReport {
            id: id.0.to_string(),
            protocol: connection.peer.protocol,
            address: connection.peer.address.map(|address| address.to_string()),
            user: connection.peer.user.as_deref().map(Into::into),
            client_id: connection.peer.client_id.as_deref().map(Into::into),
            opened: connection.opened.millis(),
            subscriptions: connection.consumers.len(),
            unacknowledged: connection.tickets.len(),
        }
    }
}

impl Consumer {
    fn hold_up(&self) -> Option<HoldUp> {
        match self.standing {
            Standing::Ready | Standing::Starting => None,
            Standing::PrefetchFull => Some(HoldUp::PrefetchFull),
            Standing::Congested => Some(HoldUp::SlowConnection),
            Standing::Paced(_) => Some(HoldUp::Rate),
        }
    }
}

pub(super) fn subscription_report(role: &Role) -> Option<SubscriptionReport> {
    if let Role::Outbox(peer) = role {
        let name = Some(format!("Outbox for {peer}"));
        return Some(SubscriptionReport { topics: String::new(), selector: None, name, client_id: None });
    }
    let Role::Subscription { topics, filter, keeper } = role else { return None };
    let durable = if let Keeper::Durable { name, .. } = keeper { Some(name) } else { None };
    Some(SubscriptionReport {
        topics: join(topics.iter().map(|topic| &topic.0)),
        selector: filter.selector.as_ref().map(|selector| selector.text().into()),
        name: durable.map(|durable| durable.name.to_string()),
        client_id: durable.and_then(|durable| durable.client_id.as_deref()).map(Into::into),
    })
}
