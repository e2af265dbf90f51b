//! The headers of SEND.

use std::sync::Arc;

use bytes::Bytes;

use super::Translator;
use super::fields::{Field, Fields, OptionalField};
use super::scheduling::is_management;
use crate::model::{
    Action, Destination, Kind, Message, NewJob, Persistence, Redelivery, Refusal, Step, Timestamp,
};

/// Only the broker sets these. `scheduledJobId` is among them so that a fired message can be sent on.
const RESERVED: [&str; 4] = ["message-id", "subscription", "ack", "redelivered"];
const RESERVED_OPTIONS: [&str; 3] = ["JMSXDeliveryCount", "JMSXUserID", "scheduledJobId"];

/// Other brokers' delay and expiry.
const UNSUPPORTED: [&str; 3] = ["x-delay", "expiration", "x-message-ttl"];

impl Translator {
    pub(super) fn send(&self, mut fields: Fields, body: Bytes, now: Timestamp) -> Result<Action, Refusal> {
        let destination = fields.required("destination")?.destination(self.connection)?;
        let transaction = fields.exact("transaction").map(|field| field.value.into());
        if is_management(&destination) {
            return self.manage(fields, transaction);
        }
        let mut message = Message {
            sized: fields.exact("content-length").is_some(),
            persistence: persistence(&mut fields)?,
            body,
            ..Message::new(destination, now)
        };
        if fields.is_empty() {
            return Ok(Action::Step(Step::Send(message), transaction));
        }
        let scheduling = self.scheduling(&mut fields, now)?;
        self.describe(&mut message, fields)?;
        let step = match scheduling {
            Some((id, timing, headers)) => Step::Schedule(Box::new(NewJob { id, timing, message, headers })),
            None => Step::Send(message),
        };
        Ok(Action::Step(step, transaction))
    }

    fn describe(&self, message: &mut Message, mut fields: Fields) -> Result<(), Refusal> {
        fields.refuse_unsupported(&UNSUPPORTED)?;
        fields.starting_with(&["_AMQ_"]).map_or(Ok(()), |field| Err(field.unsupported()))?;
        check_routing_type(fields.peek("destination-type"), &message.destination)?;
        RESERVED.iter().for_each(|name| _ = fields.exact(name));
        RESERVED_OPTIONS.iter().for_each(|name| _ = fields.option(name));

        // As in ActiveMQ, a header's JMS name overrides its STOMP name.
        let expires = fields.exact("JMSExpiration").or(fields.option("expires")).instant()?;
        message.expires = expires.filter(|&instant| instant != Timestamp::ZERO);
        let priority =
            fields.exact("JMSPriority").or(fields.exact("priority")).number::<i64>("Give 0 to 9.")?;
        message.priority = priority.map_or(Message::DEFAULT_PRIORITY, |priority| priority.clamp(0, 9) as u8);
        for (jms, stomp) in
            [("JMSCorrelationID", "correlation-id"), ("JMSType", "type"), ("JMSTimestamp", "timestamp")]
        {
            if let Some(field) = fields.exact(jms) {
                fields.exact(stomp);
                message.headers.push(stomp, field.value);
            }
        }
        if let Some(field) = fields.exact("JMSReplyTo").or(fields.option("reply-to")) {
            match Destination::parse(field.value, Some(self.connection)) {
                Ok(temporary) if temporary.owner.is_some() => {
                    message.headers.push("reply-to", &temporary.to_string())
                }
                _ => message.headers.push("reply-to", field.value),
            }
        }
        message.group = fields
            .peek("JMSXGroupID")
            .filter(|field| !field.value.is_empty())
            .map(|field| field.value.into());
        let redelivery = fields.redelivery(&mut message.headers)?;
        message.redelivery = (redelivery != Redelivery::default()).then(|| Arc::new(redelivery));
        fields.pass_through(&mut message.headers);
        Ok(())
    }
}

fn persistence(fields: &mut Fields) -> Result<Persistence, Refusal> {
    use Persistence::{Implied, Requested, Transient};

    let flag = fields.option("persistent").flag()?;
    match fields.exact("JMSDeliveryMode") {
        Some(mode) => mode.keyword(&[
            ("PERSISTENT", Requested),
            ("2", Requested),
            ("NON_PERSISTENT", Transient),
            ("1", Transient),
        ]),
        None => Ok(flag.map_or(Implied, |persistent| if persistent { Requested } else { Transient })),
    }
}

/// Artemis's clients say by a header whether a name is a queue or a topic.
pub(super) fn check_routing_type(field: Option<Field>, destination: &Destination) -> Result<(), Refusal> {
    match field {
        Some(field)
            if field.keyword(&[("ANYCAST", Kind::Queue), ("MULTICAST", Kind::Topic)])?
                != destination.kind =>
        {
            Err(field
                .refuse("is not supported on this destination", "Choose the kind with /queue/ or /topic/."))
        }
        _ => Ok(()),
    }
}
