//! The headers of SUBSCRIBE and UNSUBSCRIBE.

use std::sync::Arc;

use super::Translator;
use super::fields::{Field, Fields, LONGEST_NAME, OptionalField, QUEUE_ARGUMENTS, missing};
use crate::model::{
    ADVISORY_PREFIX, AckMode, Action, Destination, DurableName, Filter, Headers, Kind, Mode, Pattern,
    Refusal, Subscription, SubscriptionName, Unsubscribe, join, parse_rate,
};
use crate::selector::Selector;

/// The first that is present counts.
const DURABLE_NAMES: [&str; 4] = [
    "durable-subscription-name",
    "durable-subscriber-name",
    "activemq.subscriptionName",
    "activemq.subcriptionName",
];

/// What may follow `ActiveMQ.Advisory.`.
const ADVISORIES: [&str; 10] = [
    "Connection",
    "Queue",
    "Topic",
    "TempQueue",
    "TempTopic",
    "Consumer",
    "Expired",
    "MessageDLQd",
    "*",
    ">",
];

const ACK_MODES: [(&str, AckMode); 3] =
    [("auto", AckMode::Auto), ("client", AckMode::Cumulative), ("client-individual", AckMode::Individual)];

impl Translator {
    pub(super) fn subscribe(&self, mut fields: Fields) -> Result<Action, Refusal> {
        let members =
            fields.required("destination")?.members(self.connection, fields.option("subscription-type"))?;
        members.iter().try_for_each(|member| self.check_source(member))?;
        fields.refuse_unsupported(&QUEUE_ARGUMENTS)?;
        fields.refuse_if_on(&["exclusive", "x-single-active-consumer"])?;
        if members.iter().any(|member| member.kind == Kind::Queue) {
            fields.refuse_if_on(&["auto-delete"])?;
        }

        let id = fields.exact("id").short(LONGEST_NAME)?;
        let (prefetch, prefetch_bytes) = prefetch(&mut fields)?;
        let priority = fields.option("activemq.priority").or(fields.option("x-priority"));
        Ok(Action::Subscribe(Arc::new(Subscription {
            mode: self.mode(&mut fields, id, &members)?,
            id: id.map(Box::from),
            sources: members.into_iter().map(Pattern).collect(),
            filter: self.filter(&mut fields)?,
            ack: fields.exact("ack").map_or(Ok(AckMode::Auto), |field| field.keyword(&ACK_MODES))?,
            prefetch,
            prefetch_bytes,
            max_rate: max_rate(fields.option("consumerMaxRate"))?.unwrap_or(self.max_rate),
            exclusive: fields.is_on("activemq.exclusive")?,
            priority: priority.number("Give a whole number. A higher one is served first.")?.unwrap_or(0),
            quota: fields
                .option("max-messages")
                .number("Give how many messages the subscription is to get in all.")?,
            retroactive: fields.is_on("activemq.retroactive")?,
            redelivery: fields.redelivery(&mut Headers::default())?,
        })))
    }

    pub(super) fn unsubscribe(&self, mut fields: Fields) -> Result<Action, Refusal> {
        if let Some(name) = self.durable_name(&mut fields)? {
            return Ok(Action::Unsubscribe(Unsubscribe::Delete(name)));
        }
        let id = fields.exact("id").map(|field| field.value);
        let deletes = fields.is_on("durable")? || fields.is_on("persistent")?;
        let destination = fields.exact("destination").filter(|_| deletes || id.is_none());
        let members = destination
            .map(|field| field.members(self.connection, fields.option("subscription-type")))
            .transpose()?;
        if let (true, Some(id), Some(members)) = (deletes, id, &members)
            && members.iter().all(is_lasting_topic)
        {
            return Ok(Action::Unsubscribe(Unsubscribe::Delete(rabbitmq_name(id, members))));
        }
        let name = match (id, members) {
            (Some(id), _) => SubscriptionName::Id(id.into()),
            (None, Some(members)) => SubscriptionName::Sources(members.into_iter().map(Pattern).collect()),
            (None, None) => return Err(missing("id")),
        };
        Ok(Action::Unsubscribe(if deletes {
            Unsubscribe::DeleteAttached(name)
        } else {
            Unsubscribe::End(name)
        }))
    }

    fn check_source(&self, source: &Destination) -> Result<(), Refusal> {
        let advisory = source.name.strip_prefix(ADVISORY_PREFIX).filter(|_| source.is_advisory());
        let (problem, advice) = match advisory.and_then(|name| name.split('.').next()) {
            _ if source.owner.is_some_and(|owner| owner != self.connection) => {
                ("belongs to another connection", "Others may only SEND to a temporary destination.".into())
            }
            _ if source.name.split('.').any(|segment| segment == "#") => {
                ("has the wildcard #, which is not supported", "Write > as the last segment.".into())
            }
            _ if source.is_statistics() => ("holds no messages", "SEND to it with a reply-to header.".into()),
            Some(family) if !ADVISORIES.contains(&family) => (
                "is an advisory that is not supported",
                format!("The advisories are: {}.", ADVISORIES[..8].join(", ")),
            ),
            _ => return Ok(()),
        };
        Err(self.refuse_source(source, problem, &advice))
    }

    fn refuse_source(&self, source: &Destination, problem: &str, advice: &str) -> Refusal {
        Refusal::header(
            "destination",
            &[&source.prefix_for(Some(self.connection)), &*source.name].concat(),
            problem,
            advice,
        )
    }

    fn mode(&self, fields: &mut Fields, id: Option<&str>, members: &[Destination]) -> Result<Mode, Refusal> {
        let unfit = |is_fit: fn(&Destination) -> bool, problem: &str, advice: &str| match members
            .iter()
            .find(|member| !is_fit(member))
        {
            Some(member) => Err(self.refuse_source(member, problem, advice)),
            None => Ok(()),
        };
        let name = match self.durable_name(fields)? {
            None if members.iter().any(|member| member.kind == Kind::Topic) && asks_as_rabbitmq(fields)? => {
                Some(rabbitmq_name(id.ok_or_else(|| missing("id"))?, members))
            }
            name => name,
        };
        if name.is_some() {
            unfit(
                is_lasting_topic,
                "cannot have a durable subscription",
                "Name a /topic/. A /queue/ is durable anyway.",
            )?;
        }
        if fields.is_on("browser")? {
            unfit(
                |member| member.kind == Kind::Queue,
                "is a topic, which has no messages for a browser",
                "Browse a queue.",
            )?;
            return Ok(Mode::Browse);
        }
        Ok(name.map_or(Mode::Consume, Mode::Durable))
    }

    fn durable_name(&self, fields: &mut Fields) -> Result<Option<DurableName>, Refusal> {
        let field = DURABLE_NAMES.iter().find_map(|name| fields.option(name));
        let Some((field, name)) = field.zip(field.short(LONGEST_NAME)?) else { return Ok(None) };
        match &self.client_id {
            Some(client_id) => {
                Ok(Some(DurableName { client_id: Some(client_id.clone()), name: name.into() }))
            }
            None => Err(field
                .refuse("needs a client-id", "Add a client-id header to CONNECT, the same one each time.")),
        }
    }

    fn filter(&self, fields: &mut Fields) -> Result<Filter, Refusal> {
        let selector =
            fields.option("selector").filter(|field| !field.value.trim().is_empty()).map(|field| {
                let advice = "Write a condition in JMS's SQL, such as: colour = 'red' AND price > 10";
                Selector::parse(field.value).map(Arc::new).map_err(|error| field.refuse(error, advice))
            });
        let no_local = fields.is_on("activemq.noLocal")? || fields.is_on("no-local")?;
        Ok(Filter {
            selector: selector.transpose()?,
            not_from: no_local.then_some(self.connection),
            hides_advisories: false,
        })
    }
}

fn is_lasting_topic(destination: &Destination) -> bool {
    destination.kind == Kind::Topic && destination.owner.is_none()
}

/// RabbitMQ's way to ask for a durable subscription takes two headers.
fn asks_as_rabbitmq(fields: &mut Fields) -> Result<bool, Refusal> {
    let durable = fields.option("durable");
    match (durable.flag()? == Some(true), fields.is_on("persistent")?, fields.option("auto-delete").flag()?) {
        (true, _, None) => Err(Refusal::new(
            "durable 'true' needs an auto-delete header on a topic",
            "Add auto-delete:false for a subscription that collects while you are away.",
        )),
        (durable, persistent, auto_delete) => Ok((durable || persistent) && auto_delete == Some(false)),
    }
}

/// No destination has a `?` in it, so no two pairs give one name.
fn rabbitmq_name(id: &str, topics: &[Destination]) -> DurableName {
    DurableName { client_id: None, name: format!("{}?{id}", join(topics)).into() }
}

/// In messages and in bytes. Artemis's window replaces the default count.
fn prefetch(fields: &mut Fields) -> Result<(usize, usize), Refusal> {
    let count = fields.option("activemq.prefetchSize").or(fields.option("prefetch-count"));
    let count = count.number::<usize>("Give how many messages may be unacknowledged at once.")?;
    let parser = |text: &str| {
        if text == "-1" { Ok(usize::MAX) } else { text.parse().map_err(|_| "is neither a size nor -1") }
    };
    let window = fields
        .option("consumer-window-size")
        .parse(parser, "Give how many bytes may be unacknowledged at once.")?;
    Ok(match window {
        None => (count.unwrap_or(Subscription::DEFAULT_PREFETCH).max(1), usize::MAX),
        Some(0) => (1, usize::MAX),
        Some(bytes) => (count.unwrap_or(usize::MAX).max(1), bytes),
    })
}

/// `Some(None)` is -1: no limit, whatever CONNECT said.
pub(super) fn max_rate(field: Option<Field>) -> Result<Option<Option<f64>>, Refusal> {
    let parser = |text: &str| if text.parse() == Ok(-1.0) { Ok(None) } else { parse_rate(text).map(Some) };
    field.parse(parser, "Give messages a second, such as 10 or 0.5, or -1 for no limit.")
}
