//! Advisories: messages about the broker itself, made only while someone listens.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Broker;
use super::consumer::ConsumerId;
use super::journal::BatchNumber;
use crate::model::{ADVISORY_PREFIX, ConnectionId, Destination, Kind, Message, MessageId, Pattern, Role};

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Connected(ConnectionId),
    Disconnected(ConnectionId),
    Created(&'a Destination),
    Removed(&'a Destination),
    Subscribed(ConsumerId, &'a Pattern),
    Unsubscribed(ConsumerId, &'a Pattern),
    Expired(&'a Message),
    DeadLettered(&'a Message),
}

impl Event<'_> {
    /// `None` for what is not announced: above all advisories, which would beget each other.
    fn topic(self) -> Option<Destination> {
        let kind = |subject: &Destination| if subject.kind == Kind::Queue { "Queue" } else { "Topic" };
        let about = |family: &str, subject: &Destination| {
            (subject.owner.is_none() && !subject.is_advisory())
                .then(|| format!("{family}.{}.{}", kind(subject), subject.name))
        };
        let name = match self {
            Self::Connected(_) | Self::Disconnected(_) => "Connection".into(),
            Self::Created(subject) | Self::Removed(subject) if subject.is_advisory() => return None,
            Self::Created(subject) | Self::Removed(subject) => {
                format!("{}{}", if subject.owner.is_some() { "Temp" } else { "" }, kind(subject))
            }
            Self::Subscribed(_, source) | Self::Unsubscribed(_, source) => about("Consumer", &source.0)?,
            Self::Expired(message) => about("Expired", &message.destination)?,
            Self::DeadLettered(message) => about("MessageDLQd", &message.destination)?,
        };
        let name = format!("{ADVISORY_PREFIX}{name}");
        Some(Destination::topic(&name[..name.floor_char_boundary(Destination::MAX_NAME_BYTES)]))
    }
}

impl Broker {
    pub(super) fn advise(&mut self, event: Event) {
        if self.queues.may_hear_advisories()
            && let Some(topic) = event.topic().filter(|topic| self.queues.filled_by(topic).next().is_some())
        {
            let advisory =
                Arc::new(Message { id: MessageId(self.serial.advance()), ..self.advisory(topic, event) });
            // What became of a message is told only once a crash cannot undo it.
            let after = if matches!(event, Event::Expired(_) | Event::DeadLettered(_)) {
                self.journal.open()
            } else {
                0
            };
            let mut targets = Vec::new();
            self.find_targets(advisory, &mut targets);
            targets.into_iter().for_each(|(queue, copy)| self.push(queue, copy, after));
        }
    }

    /// Tells a new subscriber to these topics of the connections, destinations and consumers that exist.
    pub(super) fn advisories_so_far(&mut self, topics: &[Pattern]) -> Vec<(Arc<Message>, BatchNumber)> {
        if !topics.iter().any(Pattern::may_match_advisories) {
            return Vec::new();
        }
        let open = self.connections.iter().filter(|(_, connection)| connection.is_listed());
        let connections = BTreeSet::from_iter(open.map(|(&id, _)| id)).into_iter().map(Event::Connected);
        let queues = self
            .queues
            .all()
            .filter_map(|queue| if let Role::Named(name) = &queue.role { Some(name) } else { None });
        let subscribed =
            self.consumer_counts.keys().filter(|source| source.is_one_topic()).map(|source| &source.0);
        let mut destinations: Vec<_> = queues.chain(subscribed).collect();
        destinations.sort_by_key(|destination| &destination.name);
        let consumers = BTreeSet::from_iter(self.consumers.keys()).into_iter().flat_map(|id| {
            self.consumers[id].subscription.consumed().map(|source| Event::Subscribed(*id, source))
        });

        let events = connections.chain(destinations.into_iter().map(Event::Created)).chain(consumers);
        let wanted = events.filter_map(|event| Some((event.topic()?, event)));
        let wanted = wanted.filter(|(topic, _)| topics.iter().any(|pattern| pattern.matches(topic)));
        let advisories: Vec<_> = wanted.map(|(topic, event)| self.advisory(topic, event)).collect();
        let number = |advisory| (Arc::new(Message { id: MessageId(self.serial.advance()), ..advisory }), 0);
        advisories.into_iter().map(number).collect()
    }

    fn advisory(&self, topic: Destination, event: Event) -> Message {
        let mut advisory = Message::json(topic, &self.describe(event), self.now);
        advisory.headers.push("type", "Advisory");
        match event {
            Event::Subscribed(_, source) | Event::Unsubscribed(_, source) => {
                advisory
                    .headers
                    .push("consumerCount", &self.consumer_counts.get(source).unwrap_or(&0).to_string());
            }
            // ActiveMQ's spelling.
            Event::Expired(message) | Event::DeadLettered(message) => {
                advisory.headers.push("orignalMessageId", &message.id.0.to_string())
            }
            _ => {}
        }
        advisory
    }

    /// The outer key is the name of the class that ActiveMQ would have dumped.
    fn describe(&self, event: Event) -> Value {
        let connection = |id: ConnectionId| {
            let client_id =
                self.connections.get(&id).and_then(|connection| connection.peer.client_id.as_deref());
            json!({ "connectionId": id.0.to_string(), "clientId": client_id })
        };
        match event {
            Event::Connected(id) => json!({ "ConnectionInfo": connection(id) }),
            Event::Disconnected(id) => json!({ "RemoveInfo": connection(id) }),
            Event::Created(subject) | Event::Removed(subject) => {
                let operation = u8::from(matches!(event, Event::Removed(_)));
                json!({ "DestinationInfo": { "destination": subject.to_string(), "operationType": operation } })
            }
            Event::Subscribed(id, source) => {
                let consumer = &self.consumers[&id];
                json!({ "ConsumerInfo": {
                    "consumerId": id.0,
                    "connectionId": consumer.connection.0.to_string(),
                    "destination": source.0.to_string(),
                    "selector": consumer.subscription.filter.selector.as_ref().map(|selector| selector.text()),
                } })
            }
            Event::Unsubscribed(id, source) => {
                json!({ "RemoveInfo": { "consumerId": id.0, "destination": source.0.to_string() } })
            }
            Event::Expired(message) | Event::DeadLettered(message) => {
                json!({ "Message": { "messageId": message.id.0.to_string(), "destination": message.destination.to_string() } })
            }
        }
    }
}
