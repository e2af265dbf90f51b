//! The statistics that a client requests by sending a message to a statistics destination.

use std::collections::BTreeMap;

use super::Inspector;
use super::scan::{Answers, Summarised, Summary};
use crate::broker::queue::Queue;
use crate::model::{
    Contents, Destination, DestinationStatistics, Pattern, Role, Statistics, StatisticsRequest,
};

/// Collects the statistics of each queue and topic whose name matches the request's, or if it has none those
/// of the broker. A topic's figures are the sums over the subscriptions that name it.
pub(super) struct StatisticsSummary {
    request: Box<StatisticsRequest>,
    /// The request's names, as a pattern of queues and one of topics.
    patterns: Option<(Pattern, Pattern)>,
    found: BTreeMap<String, DestinationStatistics>,
}

impl StatisticsSummary {
    pub fn new(request: Box<StatisticsRequest>) -> Self {
        let patterns = request
            .names
            .as_deref()
            .map(|it| (Pattern(Destination::queue(it)), Pattern(Destination::topic(it))));
        Self { request, patterns, found: BTreeMap::new() }
    }
}

impl Summary for StatisticsSummary {
    fn add(&mut self, queue: &Queue, inspector: &Inspector) {
        let Some((queues, topics)) = &self.patterns else { return };
        let mut add = |name: &Destination| {
            let sums = self.found.entry(name.uri()).or_insert_with(|| empty(name.clone()));
            queue.add_contents_to(&mut sums.contents);
            sums.consumers += inspector.sessions.consumer_count(queue) as u64;
            sums.enqueued += queue.counts().enqueued;
            sums.acknowledged += queue.counts().acknowledged;
            sums.expired += queue.counts().expired;
        };
        match queue.role() {
            Role::Named(name) if queues.matches(name) => add(name),
            Role::Subscription { topics: own, .. } => {
                own.iter().filter(|topic| topics.matches(&topic.0)).for_each(|topic| add(&topic.0));
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, inspector: &Inspector) -> Summarised {
        let Self { request, patterns, found } = *self;
        let single = match patterns {
            None => Some(Statistics::Broker(inspector.overview())),
            // An empty queue may have been removed, but a client that asks for it by name still expects a size.
            Some((queues, _)) if found.is_empty() && !queues.has_wildcard() => {
                Some(Statistics::Destination(empty(queues.0)))
            }
            Some(_) => None,
        };
        let left = Box::new(single.into_iter().chain(found.into_values().map(Statistics::Destination)));
        Summarised::Statistics(Answers { request, left })
    }
}

fn empty(destination: Destination) -> DestinationStatistics {
    let contents = Contents::default();
    DestinationStatistics { destination, contents, consumers: 0, enqueued: 0, acknowledged: 0, expired: 0 }
}
