//! The headers of SUBSCRIBE and UNSUBSCRIBE.

use std::sync::Arc;

use super::Translator;
use super::fields::{Field, Fields, OptionalField, missing};
use super::send::check_routing_type;
use crate::model::{AckMode, Action, Headers, Kind, Refusal, Subscription, SubscriptionName};

const DURABLE_NAMES: [&str; 4] = [
    "activemq.subscriptionName",
    "activemq.subcriptionName",
    "durable-subscription-name",
    "durable-subscriber-name",
];

/// RabbitMQ's way to ask for a durable subscription. A queue is durable anyway.
const DURABLE_FLAGS: [&str; 2] = ["durable", "persistent"];

const UNSUPPORTED: [&str; 17] = [
    "selector",
    "browser",
    "activemq.exclusive",
    "activemq.noLocal",
    "activemq.retroactive",
    "no-local",
    "exclusive",
    "x-queue-name",
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-single-active-consumer",
    "x-stream-offset",
];

impl Translator {
    pub(super) fn subscribe(&self, mut fields: Fields) -> Result<Action, Refusal> {
        let named = fields.required("destination")?;
        let destination = named.destination(self.connection)?;
        if destination.owner.is_some_and(|owner| owner != self.connection) {
            return Err(named.refuse(
                "belongs to another connection",
                "Others may only SEND to a temporary destination.",
            ));
        }
        fields.refuse_unsupported(&UNSUPPORTED)?;
        fields.refuse_unsupported(&DURABLE_NAMES)?;
        fields.refuse_unsupported(if destination.kind == Kind::Topic {
            &DURABLE_FLAGS
        } else {
            &["auto-delete"]
        })?;
        check_routing_type(fields.option("subscription-type"), &destination)?;
        let consumer_priority = fields.option("activemq.priority").or(fields.option("x-priority"));
        if let Some(field) = consumer_priority.filter(|field| field.value.trim() != "0") {
            return Err(field.unsupported());
        }

        let modes = [
            ("auto", AckMode::Auto),
            ("client", AckMode::Cumulative),
            ("client-individual", AckMode::Individual),
        ];
        let prefetch = fields.option("activemq.prefetchSize").or(fields.option("prefetch-count"));
        let prefetch = prefetch.number::<usize>("Give how many messages may be unacknowledged at once.")?;
        Ok(Action::Subscribe(Arc::new(Subscription {
            id: fields.exact("id").map(|field| field.value.into()),
            destination,
            ack: fields.exact("ack").map_or(Ok(AckMode::Auto), |field| field.keyword(&modes))?,
            prefetch: prefetch.unwrap_or(Subscription::DEFAULT_PREFETCH).max(1),
            max_rate: max_rate(fields.option("consumerMaxRate"))?.unwrap_or(self.max_rate),
            redelivery: fields.redelivery(&mut Headers::default())?,
        })))
    }

    pub(super) fn unsubscribe(&self, mut fields: Fields) -> Result<Action, Refusal> {
        fields.refuse_unsupported(&DURABLE_NAMES)?;
        Ok(Action::Unsubscribe(match (fields.exact("id"), fields.exact("destination")) {
            (Some(id), _) => SubscriptionName::Id(id.value.into()),
            (None, Some(destination)) => {
                SubscriptionName::Destination(destination.destination(self.connection)?)
            }
            (None, None) => return Err(missing("id")),
        }))
    }
}

/// `Some(None)` is -1: no limit, whatever CONNECT said.
pub(super) fn max_rate(field: Option<Field>) -> Result<Option<Option<f64>>, Refusal> {
    let parser = |text: &str| match text.parse::<f64>() {
        Ok(-1.0) => Ok(None),
        Ok(rate) if rate > 0.0 && rate.is_finite() => Ok(Some(rate)),
        _ => Err("is not a rate"),
    };
    field.parse(parser, "Give messages a second, such as 10 or 0.5, or -1 for no limit.")
}
