//! The statistics that a client requests by sending a message to a statistics destination.

use std::collections::BTreeMap;

use super::Inspector;
use crate::broker::queue::Queue;
use crate::model::{Contents, Destination, DestinationStatistics, Pattern, Role, Statistics};

impl Inspector<'_> {
    /// The statistics of each queue and topic whose name matches `names`, or without `names` those of the
    /// broker. A topic's figures are the sums over the subscriptions that name it.
    pub fn statistics(&self, names: Option<&str>) -> Vec<Statistics> {
        let Some(names) = names else { return vec![Statistics::Broker(self.overview())] };
        let (queues, topics) = (Pattern(Destination::queue(names)), Pattern(Destination::topic(names)));
        let mut found = BTreeMap::<_, (_, Vec<_>)>::new();
        let mut add = |name: &Destination, queue| {
            found.entry(name.uri()).or_insert((name.clone(), Vec::new())).1.push(queue)
        };
        for queue in self.queues.all() {
            match queue.role() {
                Role::Named(name) if queues.matches(name) => add(name, queue),
                Role::Subscription { topics: own, .. } => {
                    own.iter()
                        .filter(|topic| topics.matches(&topic.0))
                        .for_each(|topic| add(&topic.0, queue));
                }
                _ => {}
            }
        }
        // An empty queue may have been removed, but a client that asks for it by name still expects a size.
        if found.is_empty() && !queues.has_wildcard() {
            return vec![self.sum(queues.0, &[])];
        }
        found.into_values().map(|(destination, queues)| self.sum(destination, &queues)).collect()
    }

    fn sum(&self, destination: Destination, queues: &[&Queue]) -> Statistics {
        let mut contents = Contents::default();
        queues.iter().for_each(|queue| queue.add_contents_to(&mut contents));
        let total = |count: &dyn Fn(&Queue) -> u64| queues.iter().map(|queue| count(queue)).sum();
        Statistics::Destination(DestinationStatistics {
            destination,
            contents,
            consumers: total(&|queue| self.sessions.consumer_count(queue) as u64),
            enqueued: total(&|queue| queue.counts().enqueued),
            acknowledged: total(&|queue| queue.counts().acknowledged),
            expired: total(&|queue| queue.counts().expired),
        })
    }
}
