//! The headers of SEND.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Translator;
use super::fields::{Fields, LONGEST_NAME, OptionalField, QUEUE_ARGUMENTS, has_prefix, missing};
use crate::model::{
    Action, Destination, Message, NewJob, Persistence, Redelivery, Refusal, STATISTICS_PREFIX,
    StatisticsRequest, Step, Timestamp,
};

/// Only the broker sets these. `scheduledJobId` is among them so that a fired message can be sent on.
const RESERVED: [&str; 4] = ["message-id", "subscription", "ack", "redelivered"];
const RESERVED_OPTIONS: [&str; 3] = ["JMSXDeliveryCount", "JMSXUserID", "scheduledJobId"];

/// In bytes, of the ids that become keys in the store.
pub const LONGEST_KEY: usize = 255;

/// Whether the broker acts on a header or sets it, as opposed to passing it through.
pub fn has_meaning_on_send(name: &str) -> bool {
    const NAMES: [&str; 14] = [
        "destination",
        "destination-type",
        "content-length",
        "transaction",
        "receipt",
        "persistent",
        "priority",
        "expires",
        "expiration",
        "x-delay",
        "dead-letter-to",
        "schedule-id",
        "schedule-timezone",
        "browser",
    ];
    let is_named = NAMES
        .iter()
        .chain(&RESERVED)
        .chain(&RESERVED_OPTIONS)
        .any(|known| known.eq_ignore_ascii_case(name.trim()));
    is_named || ["JMS", "AMQ_", "_AMQ_", "redelivery-"].iter().any(|prefix| has_prefix(name.trim(), prefix))
}

impl Translator {
    pub(super) fn send(&self, mut fields: Fields, body: Bytes, now: Timestamp) -> Result<Action, Refusal> {
        let named = fields.required("destination")?;
        let mut members = named.members(self.connection, fields.option("destination-type"))?;
        let transaction = fields.exact("transaction").map(|field| field.value.into());
        match members.as_slice() {
            [only] if only.is_management() => return self.manage(fields, transaction),
            [only] if only.is_statistics() && transaction.is_some() => {
                return Err(
                    named.refuse("cannot be part of a transaction", "Leave out the transaction header.")
                );
            }
            [only] if only.is_statistics() => return self.ask_statistics(only, fields),
            _ => members.iter().try_for_each(|member| named.check_target(member))?,
        }
        let mut message = Message {
            also_to: (members.len() > 1).then(|| members.drain(1..).collect()),
            sender: Some(self.connection),
            sized: fields.exact("content-length").is_some(),
            persistence: persistence(&mut fields)?,
            body,
            ..Message::new(members.swap_remove(0), now)
        };
        if fields.is_empty() {
            return Ok(Action::Step(Step::Send(Arc::new(message)), transaction));
        }
        let scheduling = self.scheduling(&mut fields, now)?;
        self.describe(&mut message, fields)?;
        let step = match scheduling {
            Some((id, timing, headers)) => Step::Schedule(Box::new(NewJob { id, timing, message, headers })),
            None => Step::Send(Arc::new(message)),
        };
        Ok(Action::Step(step, transaction))
    }

    fn ask_statistics(&self, subject: &Destination, mut fields: Fields) -> Result<Action, Refusal> {
        let names = match &subject.name[STATISTICS_PREFIX.len()..] {
            "Broker" => None,
            other => Some(other.strip_prefix("Destination.").map(Arc::from).ok_or_else(|| {
                let advice = "Send to ActiveMQ.Statistics.Broker or ActiveMQ.Statistics.Destination.NAME.";
                Refusal::header("destination", &subject.to_string(), "is not supported", advice)
            })?),
        };
        Ok(Action::Statistics(Box::new(StatisticsRequest {
            names,
            reply_to: fields
                .option("reply-to")
                .ok_or_else(|| missing("reply-to"))?
                .target(self.connection)?,
            correlation_id: fields.exact("correlation-id").short(LONGEST_NAME)?.map(Box::from),
        })))
    }

    pub(super) fn describe(&self, message: &mut Message, mut fields: Fields) -> Result<(), Refusal> {
        fields.refuse_unsupported(&QUEUE_ARGUMENTS)?;
        read_keys(message, &mut fields)?;
        RESERVED.iter().for_each(|name| _ = fields.exact(name));
        RESERVED_OPTIONS.iter().for_each(|name| _ = fields.option(name));

        // As in ActiveMQ, a header's JMS name overrides its STOMP name.
        let expires = fields.exact("JMSExpiration").or(fields.option("expires")).instant()?;
        let expires = expires.filter(|&instant| instant != Timestamp::ZERO);
        message.expires =
            expires.into_iter().chain(lifetime(&fields)?.map(|lifetime| message.timestamp + lifetime)).min();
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
        let redelivery = fields.redelivery(&mut message.headers)?;
        message.redelivery = (redelivery != Redelivery::default()).then(|| Arc::new(redelivery));
        fields.pass_through(&mut message.headers);
        Ok(())
    }
}

pub fn persistence(fields: &mut Fields) -> Result<Persistence, Refusal> {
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

/// The headers that tie a message to others. They pass through too.
fn read_keys(message: &mut Message, fields: &mut Fields) -> Result<(), Refusal> {
    let mut key = |name, bytes| {
        let field = fields.option(name).inspect(|field| message.headers.push(field.name, field.value));
        field.short(bytes).map(|key| key.filter(|key| !key.is_empty()).map(Arc::from))
    };
    message.group = key("JMSXGroupID", LONGEST_NAME)?.or(key("_AMQ_GROUP_ID", LONGEST_NAME)?);
    message.duplicate_id = key("_AMQ_DUPL_ID", LONGEST_KEY)?;
    message.last_value = key("_AMQ_LVQ_NAME", LONGEST_KEY)?;
    fields.peek("JMSXGroupSeq").number::<i64>("Give a whole number. A negative one closes the group.")?;
    fields.starting_with(&["_AMQ_"]).map_or(Ok(()), |field| Err(field.unsupported()))
}

/// RabbitMQ's `expiration`.
fn lifetime(fields: &Fields) -> Result<Option<Duration>, Refusal> {
    let field = fields.peek("expiration");
    match field.zip(field.duration()?) {
        Some((field, Duration::ZERO)) => {
            Err(field.refuse("would drop the message at once", "Give a lifetime of at least 1 millisecond."))
        }
        given => Ok(given.map(|(_, lifetime)| lifetime)),
    }
}
