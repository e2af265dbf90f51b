//! The answers of ActiveMQ's statistics destinations, with its names for the figures.

use serde_json::{Value, json};

use crate::model::{Overview, Statistics};

pub fn body(statistics: &Statistics) -> Value {
    match statistics {
        Statistics::Destination(it) => json!({
            "destinationName": it.destination.uri(),
            "size": it.contents.size,
            "bytes": it.contents.bytes,
            "inflightCount": it.contents.in_flight,
            "consumerCount": it.consumers,
            "enqueueCount": it.enqueued,
            "dequeueCount": it.acknowledged,
            "expiredCount": it.expired,
        }),
        Statistics::Broker(Overview { contents, consumers, connections, counters, .. }) => json!({
            "size": contents.size,
            "bytes": contents.bytes,
            "inflightCount": contents.in_flight,
            "consumerCount": consumers,
            "connectionCount": connections,
            "enqueueCount": counters.enqueued,
            "dequeueCount": counters.acknowledged,
            "expiredCount": counters.expired,
            "counters": counters,
        }),
    }
}
