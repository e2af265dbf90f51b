//! What the names in a selector stand for in a message.

use std::cell::OnceCell;

use super::value::{Number, Value};
use crate::message::{Headers, Message, Timestamp, TypedProperties};

/// What a name in a selector refers to: an application's property, or one of the fields that JMS defines.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    Named(Box<str>),
    CorrelationId,
    DeliveryCount,
    DeliveryMode,
    Destination,
    Expiration,
    GroupId,
    GroupSeq,
    MessageId,
    Priority,
    Redelivered,
    ReplyTo,
    Timestamp,
    Type,
}

impl Property {
    pub fn named(name: &str) -> Self {
        match name {
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSDestination" => Self::Destination,
            "JMSExpiration" => Self::Expiration,
            "JMSMessageID" => Self::MessageId,
            "JMSPriority" => Self::Priority,
            "JMSRedelivered" => Self::Redelivered,
            "JMSReplyTo" => Self::ReplyTo,
            "JMSTimestamp" => Self::Timestamp,
            "JMSType" => Self::Type,
            "JMSXDeliveryCount" => Self::DeliveryCount,
            "JMSXGroupID" => Self::GroupId,
            "JMSXGroupSeq" => Self::GroupSeq,
            _ => Self::Named(name.into()),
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

    /// Makes a value of a text. It can be read as a number or a boolean only if the message's properties are
    /// untyped.
    pub fn text<'b>(&self, text: &'b str) -> Value<'b> {
        if self.message.properties.as_typed().is_some() { Value::String(text) } else { Value::Text(text) }
    }

    pub fn get(&self, property: &Property) -> Option<Value<'_>> {
        let (message, typed) = (self.message, self.message.properties.as_typed());
        Some(match property {
            Property::Named(name) => self.named(name)?,
            Property::CorrelationId => {
                self.standard(Headers::CORRELATION_ID, |it| it.correlation_id.is_some())?
            }
            Property::DeliveryCount => integer(i64::from(self.failures) + 1),
            Property::DeliveryMode if message.is_persistent() => self.text("PERSISTENT"),
            Property::DeliveryMode => self.text("NON_PERSISTENT"),
            Property::Destination => self.text(self.destination.get_or_init(|| message.destination.uri())),
            Property::Expiration => millis(message.expires.unwrap_or(Timestamp::ZERO)),
            Property::GroupId => self.text(message.group.as_deref()?),
            Property::GroupSeq => self.numeric("JMSXGroupSeq").unwrap_or(integer(0)),
            Property::MessageId => match typed.and_then(|typed| typed.message_id.as_deref()) {
                Some(producers) => self.text(producers),
                None => self.text(self.id.get_or_init(|| message.id.0.to_string())),
            },
            Property::Priority => integer(message.priority.into()),
            Property::Redelivered => Value::Boolean(self.redelivered),
            Property::ReplyTo => self.standard(Headers::REPLY_TO, |it| it.reply_to.is_some())?,
            Property::Timestamp => match typed {
                Some(typed) => millis(typed.timestamp.unwrap_or(message.timestamp)),
                None => self.numeric(Headers::TIMESTAMP).unwrap_or(millis(message.timestamp)),
            },
            Property::Type => self.standard(Headers::TYPE, |it| it.message_type.is_some())?,
        })
    }

    /// Reads a property by its name. A typed message's standard properties can be named as their headers are,
    /// since that is how a STOMP consumer sees them.
    fn named(&self, name: &str) -> Option<Value<'a>> {
        let properties = &self.message.properties;
        match properties.as_typed().and_then(|typed| typed.get(name)) {
            Some(value) => Value::of(value),
            None => properties.text(name).map(|text| self.text(text)),
        }
    }

    /// Reads a standard property by the name of its header. For a typed message, `is_set` has to confirm that
    /// it has the standard property, since an application's property could have the same name.
    fn standard(&self, header: &str, is_set: fn(&TypedProperties) -> bool) -> Option<Value<'a>> {
        let properties = &self.message.properties;
        properties
            .text(header)
            .filter(|_| properties.as_typed().is_none_or(is_set))
            .map(|text| self.text(text))
    }

    /// Reads a property as a number if it is one, so that a header that is compared with it is read as one
    /// too.
    fn numeric(&self, name: &str) -> Option<Value<'a>> {
        self.named(name).map(|value| value.number().map_or(value, Value::Number))
    }
}

fn integer(integer: i64) -> Value<'static> {
    Value::Number(Number::Integer(integer))
}

fn millis(instant: Timestamp) -> Value<'static> {
    integer(instant.millis().cast_signed())
}
