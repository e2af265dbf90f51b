//! ActiveMQ's statistics destinations, with its names for the figures.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Broker;
use super::queue::Queue;
use crate::model::{Contents, Destination, Message, Overview, Pattern, Role, StatisticsRequest};

impl Broker {
    pub(super) fn report(
        &mut self,
        StatisticsRequest { names, reply_to, correlation_id }: StatisticsRequest,
    ) {
        let bodies = match names {
            Some(names) => self
                .destinations_called(&names)
                .into_iter()
                .map(|(name, queues)| destination_report(&name, &queues))
                .collect(),
            None => vec![broker_report(self.overview())],
        };
        for body in bodies {
            let mut reply = Message::json(reply_to.clone(), &body, self.now);
            correlation_id.iter().for_each(|id| reply.headers.push("correlation-id", id));
            self.answer(reply);
        }
    }

    /// A topic stands for the subscriptions that name it.
    fn destinations_called(&self, names: &str) -> BTreeMap<String, Vec<&Queue>> {
        let (queues, topics) = (Pattern(Destination::queue(names)), Pattern(Destination::topic(names)));
        let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for queue in self.queues.all() {
            match &queue.role {
                Role::Named(name) if queues.matches(name) => found.entry(name.uri()).or_default().push(queue),
                Role::Subscription { topics: own, .. } => {
                    let named = own.iter().filter(|topic| topics.matches(&topic.0));
                    named.for_each(|topic| found.entry(topic.0.uri()).or_default().push(queue));
                }
                _ => {}
            }
        }
        // An empty queue may have been forgotten, and whoever asks for it by name expects a size.
        if found.is_empty() && !queues.has_wildcard() {
            found.insert(queues.0.uri(), Vec::new());
        }
        found
    }
}

fn destination_report(name: &str, queues: &[&Queue]) -> Value {
    let mut contents = Contents::default();
    queues.iter().for_each(|queue| queue.add_contents_to(&mut contents));
    let sum = |count: fn(&Queue) -> u64| queues.iter().map(|queue| count(queue)).sum::<u64>();
    json!({
        "destinationName": name,
        "size": contents.size,
        "bytes": contents.bytes,
        "inflightCount": contents.in_flight,
        "consumerCount": sum(|queue| queue.members.count() as u64),
        "enqueueCount": sum(|queue| queue.counts.enqueued),
        "dequeueCount": sum(|queue| queue.counts.acknowledged),
        "expiredCount": sum(|queue| queue.counts.expired),
    })
}

fn broker_report(Overview { contents, consumers, connections, counters, .. }: Overview) -> Value {
    json!({
        "size": contents.size,
        "bytes": contents.bytes,
        "inflightCount": contents.in_flight,
        "consumerCount": consumers,
        "connectionCount": connections,
        "enqueueCount": counters.enqueued,
        "dequeueCount": counters.acknowledged,
        "expiredCount": counters.expired,
        "counters": counters,
    })
}
