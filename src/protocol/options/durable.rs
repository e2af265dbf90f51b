//! The headers by which the clients of ActiveMQ, Artemis and RabbitMQ name a durable subscription.

use super::Translator;
use super::fields::{Field, Fields, LONGEST_NAME, has_prefix, missing};
use super::ignored;
use super::values::OptionalField;
use crate::model::{Destination, DurableName, Kind, RequestError, join};

const ACTIVEMQ_NAME: &str = "activemq.subscriptionName";
/// ActiveMQ's spelling until 5.7, which clients still send beside the right one.
const OLD_ACTIVEMQ_NAME: &str = "activemq.subcriptionName";
/// Artemis's two names for the header. If a frame has both, the first counts.
const ARTEMIS_NAMES: [&str; 2] = ["durable-subscription-name", "durable-subscriber-name"];

/// The durable subscription that a frame names.
pub struct Durability {
    pub name: DurableName,
    /// Artemis's name, if the frame has ActiveMQ's too. The subscription may be stored under it.
    pub alias: Option<DurableName>,
}

impl Durability {
    /// Names a subscription as RabbitMQ does: by `x-queue-name` or else its id, and with no client id.
    pub fn as_in_rabbitmq(
        fields: &mut Fields,
        id: &str,
        topics: &[Destination],
    ) -> Result<Self, RequestError> {
        let name = fields.option("x-queue-name").given().short(LONGEST_NAME)?.unwrap_or(id);
        // No destination has a `?` in it, so no two pairs give one name.
        Ok(Self {
            name: DurableName { client_id: None, name: format!("{}?{name}", join(topics)).into() },
            alias: None,
        })
    }
}

impl Translator {
    /// The durable subscription that a SUBSCRIBE asks for, in any broker's spelling.
    pub(super) fn durability(
        &self,
        fields: &mut Fields,
        id: Option<&str>,
        members: &[Destination],
    ) -> Result<Option<Durability>, RequestError> {
        if members.iter().all(|member| member.kind == Kind::Queue) && fields.peek(ACTIVEMQ_NAME).is_none() {
            // A queue is durable anyway, and ActiveMQ refuses only its own header.
            ARTEMIS_NAMES.iter().filter_map(|name| fields.option(name)).for_each(Field::ignore);
            fields.option(OLD_ACTIVEMQ_NAME).into_iter().for_each(Field::ignore);
            return Ok(None);
        }
        match self.durability_by_name(fields)? {
            None if asks_as_rabbitmq(fields)? => {
                Durability::as_in_rabbitmq(fields, id.ok_or_else(|| missing("id"))?, members).map(Some)
            }
            durability => Ok(durability),
        }
    }

    /// Reads ActiveMQ's or Artemis's name for a durable subscription. ActiveMQ's wins, since stomp-php sets
    /// Artemis's to the id of one subscription.
    pub(super) fn durability_by_name(&self, fields: &mut Fields) -> Result<Option<Durability>, RequestError> {
        let [activemq, artemis] = [[ACTIVEMQ_NAME, OLD_ACTIVEMQ_NAME], ARTEMIS_NAMES]
            .map(|[first, second]| fields.option(first).or(fields.option(second)));
        let Some(client_id) = &self.client_id else {
            // Clients that have no name to give send the header with no value.
            return activemq.given().or(artemis.given()).map_or(Ok(None), |field| {
                Err(field.refuse(
                    "needs a client-id",
                    "Add a client-id header to CONNECT, the same one each time.",
                ))
            });
        };
        let name_in = |field: Option<Field>| {
            field.short(LONGEST_NAME).map(|name| {
                name.map(|name| DurableName { client_id: Some(client_id.clone()), name: name.into() })
            })
        };
        let (name, alias) = (name_in(activemq.given().or(artemis).or(activemq))?, name_in(artemis)?);
        Ok(name.map(|name| Durability { alias: alias.filter(|alias| *alias != name), name }))
    }
}

/// Whether it is a topic that is not temporary.
pub fn is_lasting_topic(destination: &Destination) -> bool {
    destination.kind == Kind::Topic && destination.owner.is_none()
}

/// Whether a SUBSCRIBE to a topic asks for durability in RabbitMQ's way, which takes two headers.
fn asks_as_rabbitmq(fields: &mut Fields) -> Result<bool, RequestError> {
    if !(fields.is_on("durable")? | fields.is_on("persistent")?) {
        return Ok(false);
    }
    // A library for both brokers, such as django-stomp, names a durable queue for RabbitMQ with every
    // subscription. A durable subscription that it never comes back to would fill for ever.
    let is_for_both = fields.peek("x-queue-name").is_some()
        && fields.iter().any(|field| has_prefix(field.name, "activemq."));
    let reason = match fields.option("auto-delete").flag()? {
        Some(false) if is_for_both => {
            "beside ActiveMQ's options, a durable subscription needs activemq.subscriptionName"
        }
        Some(false) => return Ok(true),
        _ => "a durable subscription also needs auto-delete:false",
    };
    ignored::note("durable", reason);
    Ok(false)
}
