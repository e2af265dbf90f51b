//! What the names in a selector stand for in a message.

use std::cell::OnceCell;

use super::value::{Number, Value};
use crate::message::{Message, Timestamp};

/// What a name in a selector refers to: a header, or one of the fields that JMS defines.
pub enum Property {
    Header(Box<str>),
    DeliveryCount,
    DeliveryMode,
    Destination,
    Expiration,
    GroupId,
    GroupSeq,
    MessageId,
    Priority,
    Redelivered,
    Timestamp,
}

impl Property {
    pub fn named(name: &str) -> Self {
        match name {
            "JMSCorrelationID" => Self::Header("correlation-id".into()),
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSDestination" => Self::Destination,
            "JMSExpiration" => Self::Expiration,
            "JMSMessageID" => Self::MessageId,
            "JMSPriority" => Self::Priority,
            "JMSRedelivered" => Self::Redelivered,
            "JMSReplyTo" => Self::Header("reply-to".into()),
            "JMSTimestamp" => Self::Timestamp,
            "JMSType" => Self::Header("type".into()),
            "JMSXDeliveryCount" => Self::DeliveryCount,
            "JMSXGroupID" => Self::GroupId,
            "JMSXGroupSeq" => Self::GroupSeq,
            _ => Self::Header(name.into()),
        }
    }
}

/// A message as it would be delivered now.
pub struct Candidate<'a> {
    message: &'a Message,
    redelivered: bool,
    failures: u32,
    /// The message's id as text. Like `destination`, it is formatted only if the selector asks for it.
    id: OnceCell<String>,
    destination: OnceCell<String>,
}

impl<'a> Candidate<'a> {
    pub fn new(message: &'a Message, redelivered: bool, failures: u32) -> Self {
        Self { message, redelivered, failures, id: OnceCell::new(), destination: OnceCell::new() }
    }

    pub fn get(&self, property: &Property) -> Option<Value<'_>> {
        let message = self.message;
        Some(match property {
            Property::Header(name) => Value::Text(message.headers.get(name)?),
            Property::DeliveryCount => integer(i64::from(self.failures) + 1),
            Property::DeliveryMode if message.is_persistent() => Value::Text("PERSISTENT"),
            Property::DeliveryMode => Value::Text("NON_PERSISTENT"),
            Property::Destination => Value::Text(self.destination.get_or_init(|| message.destination.uri())),
            Property::Expiration => millis(message.expires.unwrap_or(Timestamp::ZERO)),
            Property::GroupId => Value::Text(message.group.as_deref()?),
            Property::GroupSeq => self.numeric_header("JMSXGroupSeq").unwrap_or(integer(0)),
            Property::MessageId => Value::Text(self.id.get_or_init(|| message.id.0.to_string())),
            Property::Priority => integer(message.priority.into()),
            Property::Redelivered => Value::Boolean(self.redelivered),
            Property::Timestamp => self.numeric_header("timestamp").unwrap_or(millis(message.timestamp)),
        })
    }

    /// Reads a header as a number if it is one, so that a header that is compared with it is read as one
    /// too.
    fn numeric_header(&self, name: &str) -> Option<Value<'a>> {
        let text = Value::Text(self.message.headers.get(name)?);
        Some(text.number().map_or(text, Value::Number))
    }
}

fn integer(integer: i64) -> Value<'static> {
    Value::Number(Number::Integer(integer))
}

fn millis(instant: Timestamp) -> Value<'static> {
    integer(instant.millis().cast_signed())
}
