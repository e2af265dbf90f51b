//! What the broker counts, and the destinations that report it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Broker;
use super::queue::Queue;
use crate::model::{Destination, Message, Pattern, Role, StatisticsRequest};

/// What became of messages and jobs since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counters {
    /// Each queue's copy counts.
    #[serde(rename = "enqueueCount")]
    pub enqueued: u64,
    #[serde(rename = "dequeueCount")]
    pub acknowledged: u64,
    #[serde(rename = "deadLetterCount")]
    pub dead_lettered: u64,
    /// Dropped past their `expires`, with no dead letter.
    #[serde(rename = "expiredCount")]
    pub expired: u64,
    /// Sent to a topic with no subscriber, or a temporary destination whose owner had left.
    #[serde(rename = "unroutedCount")]
    pub unrouted: u64,
    /// Still there when their subscription or queue ended.
    #[serde(rename = "discardedCount")]
    pub discarded: u64,
    #[serde(rename = "duplicateCount")]
    pub duplicates: u64,
    /// By a newer one with their last-value name.
    #[serde(rename = "replacedCount")]
    pub replaced: u64,
    /// From a full queue, by its policy.
    #[serde(rename = "droppedCount")]
    pub dropped: u64,
    /// Dropped by a route.
    #[serde(rename = "filteredCount")]
    pub filtered: u64,
    #[serde(rename = "staleAckCount")]
    pub stale_acks: u64,
    /// By a request, or because their temporary destination had gone.
    #[serde(rename = "jobsRemovedCount")]
    pub jobs_removed: u64,
}

/// What some queues hold now.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    size: u64,
    bytes: u64,
    inflight_count: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct DestinationReport {
    destination_name: String,
    #[serde(flatten)]
    contents: Contents,
    consumer_count: usize,
    enqueue_count: u64,
    dequeue_count: u64,
    expired_count: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BrokerReport {
    #[serde(flatten)]
    contents: Contents,
    consumer_count: usize,
    connection_count: usize,
    #[serde(flatten)]
    counters: Counters,
}

impl Contents {
    fn add(&mut self, Queue { tally, .. }: &Queue) {
        self.size += tally.held;
        self.bytes += tally.held_bytes;
        self.inflight_count += tally.out;
    }
}

impl DestinationReport {
    fn add(&mut self, queue: &Queue) {
        self.contents.add(queue);
        self.consumer_count += queue.members.count();
        self.enqueue_count += queue.tally.enqueued;
        self.dequeue_count += queue.tally.acknowledged;
        self.expired_count += queue.tally.expired;
    }
}

impl Broker {
    pub(super) fn report(
        &mut self,
        StatisticsRequest { names, reply_to, correlation_id }: StatisticsRequest,
    ) {
        let replies: Vec<_> = match names {
            Some(names) => self
                .destination_reports(&names)
                .map(|report| Message::json(reply_to.clone(), &report, self.now))
                .collect(),
            None => vec![Message::json(reply_to, &self.broker_report(), self.now)],
        };
        for mut reply in replies {
            correlation_id.iter().for_each(|id| reply.headers.push("correlation-id", id));
            self.answer(reply);
        }
    }

    fn broker_report(&self) -> BrokerReport {
        let mut contents = Contents::default();
        self.queues.all().filter(|queue| !queue.is_browser()).for_each(|queue| contents.add(queue));
        BrokerReport {
            contents,
            consumer_count: self.consumers.len(),
            connection_count: self.connections.len(),
            counters: self.counters,
        }
    }

    /// A topic's report is the sum over the subscriptions that name it.
    fn destination_reports(&self, names: &str) -> impl Iterator<Item = DestinationReport> {
        let (queues, topics) = (Pattern(Destination::queue(names)), Pattern(Destination::topic(names)));
        let mut reports: BTreeMap<String, DestinationReport> = BTreeMap::new();
        for queue in self.queues.all() {
            match &queue.role {
                Role::Named(name) if queues.matches(name) => {
                    reports.entry(name.uri()).or_default().add(queue)
                }
                Role::Subscription { topics: own, .. } => {
                    let named = own.iter().filter(|topic| topics.matches(&topic.0));
                    named.for_each(|topic| reports.entry(topic.0.uri()).or_default().add(queue));
                }
                _ => {}
            }
        }
        // An empty queue may have been forgotten, and whoever asks for it by name expects a size.
        if reports.is_empty() && !queues.has_wildcard() {
            reports.insert(queues.0.uri(), DestinationReport::default());
        }
        reports.into_iter().map(|(destination_name, report)| DestinationReport { destination_name, ..report })
    }
}
