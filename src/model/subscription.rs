//! What a SUBSCRIBE asks for.

use std::fmt;
use std::sync::Arc;

use super::{
    BrokerName, ConnectionId, Kind, Message, Pattern, Redelivery, RequestError, Role, Subscriber, join,
};
use crate::selector::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    /// STOMP 1.0 and people who type leave it out.
    pub id: Option<Box<str>>,
    /// None twice. Only a link has none.
    pub sources: Vec<Pattern>,
    pub mode: Mode,
    /// A second name that the SUBSCRIBE gives a durable subscription, under which it may be stored.
    pub alias: Option<DurableName>,
    pub filter: Filter,
    pub ack: AckMode,
    pub prefetch: usize,
    /// No further message goes out while the unacknowledged bodies add up to this.
    pub prefetch_bytes: usize,
    /// Messages a second.
    pub max_rate: Option<f64>,
    pub redelivery: Redelivery,
    /// If the user may not send to the dead-letter queue that it names, the policy's applies and the
    /// SUBSCRIBE is not refused.
    pub dead_letter_queue_is_optional: bool,
    pub exclusive: bool,
    /// A consumer gets nothing while one of a higher priority has room.
    pub priority: i32,
    pub retroactive: bool,
    /// It gets no more messages than this, so that one who wants a few strands no others.
    pub quota: Option<u64>,
}

impl Subscription {
    pub const DEFAULT_PREFETCH: usize = 1000;

    /// With no options.
    pub fn new(mode: Mode, sources: Vec<Pattern>) -> Self {
        Self {
            id: None,
            sources,
            mode,
            alias: None,
            filter: Filter::default(),
            ack: AckMode::Auto,
            prefetch: Self::DEFAULT_PREFETCH,
            prefetch_bytes: usize::MAX,
            max_rate: None,
            redelivery: Redelivery::default(),
            dead_letter_queue_is_optional: false,
            exclusive: false,
            priority: 0,
            retroactive: false,
            quota: None,
        }
    }

    /// Its sources, if it is a client that consumes from them.
    pub fn consumed(&self) -> impl Iterator<Item = &Pattern> {
        self.sources.iter().filter(|_| matches!(self.mode, Mode::Consume | Mode::Durable(_)))
    }

    /// The patterns by which it consumes from whatever queues match.
    pub fn queue_patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.consumed().filter(|source| source.0.kind == Kind::Queue && !source.is_one_queue())
    }

    /// Whether it consumes from the queue that has this role, by that queue's name or its own durable name.
    pub fn consumes_from(&self, role: &Role) -> bool {
        match role {
            Role::Named(name) => self.consumed().any(|source| source.0 == *name),
            Role::Subscription { subscriber: Subscriber::Durable { name, .. }, .. } => {
                matches!(&self.mode, Mode::Durable(own) if own == name)
            }
            _ => false,
        }
    }

    /// The role of the queue that collects its topics.
    pub fn collector(&self, subscriber: Subscriber) -> Role {
        let topics = self.sources.iter().filter(|source| source.0.kind == Kind::Topic).cloned().collect();
        Role::Subscription { topics, filter: self.filter.clone(), subscriber }
    }

    pub fn name(&self) -> SubscriptionName {
        self.id.clone().map_or_else(|| SubscriptionName::Sources(self.sources.clone()), SubscriptionName::Id)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Consume,
    /// Its sources are topics.
    Durable(DurableName),
    /// Its sources are queues.
    Browse,
    /// It reads the outbox for this neighbour.
    Link(BrokerName),
    /// It stands for the consumers of another broker.
    Proxy,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SubscriptionName {
    Id(Box<str>),
    Sources(Vec<Pattern>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DurableName {
    /// RabbitMQ's spelling has none, and its name includes the destination.
    pub client_id: Option<Arc<str>>,
    pub name: Arc<str>,
}

impl fmt::Display for DurableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the durable subscription '{}'", self.name)?;
        self.client_id.iter().try_for_each(|id| write!(f, " of client-id '{id}'"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    Auto,
    /// `client`: an ACK or NACK covers all earlier deliveries too.
    Cumulative,
    Individual,
}

/// Which messages a subscription takes. The default is all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub selector: Option<Arc<Selector>>,
    /// No-local: the subscriber's own connection.
    pub not_from: Option<ConnectionId>,
    /// The subscriber has no right to the advisories that its wildcard matches.
    pub hides_advisories: bool,
}

impl Filter {
    pub fn accepts(&self, message: &Message, redelivered: bool, failures: u32) -> bool {
        self.not_from.is_none_or(|own| message.sender != Some(own))
            && !(self.hides_advisories && message.destination.is_advisory())
            && self.selector.as_ref().is_none_or(|selector| selector.matches(message, redelivered, failures))
    }
}

impl Role {
    /// Logs the mistake in a durable subscription's selector, if it has one.
    pub fn warn_of_selector_mistake(&self) {
        if let Self::Subscription { filter, subscriber: Subscriber::Durable { name, .. }, .. } = self {
            filter.selector.iter().for_each(|selector| selector.warn_of_mistake(name));
        }
    }
}

impl SubscriptionName {
    /// An error that names the subscription as the request did.
    pub fn error(&self, problem: &str, advice: &str) -> RequestError {
        match self {
            Self::Id(id) => RequestError::header("id", id, problem, advice),
            Self::Sources(sources) => RequestError::header(
                "destination",
                &join(sources.iter().map(|source| &source.0)),
                problem,
                advice,
            ),
        }
    }
}
