//! What linked brokers tell each other.
//!
//! The JSON of these types goes over links, into the store and into exports, so their fields are a format.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{
    ConnectionId, Destination, Lists, Message, Pattern, Protocol, Rights, Serial, Subscription, Verb,
};
use crate::selector::Selector;

/// Random, and different at each start of any broker. It has 48 bits, which any JSON tool keeps whole.
pub type RunId = u64;

/// The run in which a store first had a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct BrokerName(pub RunId);

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl FromStr for BrokerName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| "a broker's name is hexadecimal")
    }
}

/// A link or bridge that this broker dials.
#[derive(Debug, PartialEq)]
pub struct Remote {
    pub protocol: Protocol,
    /// For a bridge, with its direction and destination.
    pub url: Arc<str>,
    /// What the other end may do here.
    pub rights: Arc<Rights>,
    /// The subscription from which a bridge takes the messages that it pushes.
    pub pushed: Option<Arc<Subscription>>,
}

/// A frame of a link, apart from its messages and their receipts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Each end's first, with what it lets the other do.
    Greeting {
        broker: BrokerName,
        /// Tells the broker from a copy of its data that runs beside it.
        run: Option<RunId>,
        terms: LinkPermissions,
    },
    /// The answer to a greeting: the highest stamps that have come from the other end. Messages follow it.
    Taken(Vec<Stamp>),
    Advert(Arc<Advert>),
    Credit(Credit),
}

/// What one end of a link may send to the other, and get from it. The default is everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkPermissions(pub Option<Lists>);

impl LinkPermissions {
    pub fn allow(&self, verb: Verb, destination: &Destination) -> bool {
        self.0.as_ref().is_none_or(|lists| lists.allow(verb, &Pattern(destination.clone()), false))
    }
}

/// All that the others know of a broker. Each passes it on, unless it has a later version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    pub broker: BrokerName,
    /// The run of the broker that has published it. It is not stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Grows with each advert. It is odd only in the part that [`Self::lasting`] keeps.
    pub version: u64,
    /// The version with which a link last changed, or anything else that could cost a credit.
    pub turn: u64,
    pub links: Vec<Edge>,
    pub topics: Vec<Interest>,
    pub queues: Vec<QueueDemand>,
}

impl Advert {
    pub fn blank(broker: BrokerName) -> Self {
        let (links, topics, queues) = Default::default();
        Self { broker, run: None, version: 0, turn: 0, links, topics, queues }
    }

    /// About how many bytes of memory it takes, with the consumers and indexes that are made from it.
    pub fn size(&self) -> usize {
        const PER_ITEM: usize = 1024;
        const PER_SELECTOR_BYTE: usize = 32;

        let pattern = |pattern: &Pattern| PER_ITEM + pattern.0.name.len();
        let demand = |name, selector: &Option<Arc<Selector>>| {
            pattern(name) + selector.as_ref().map_or(0, |selector| PER_SELECTOR_BYTE * selector.text().len())
        };
        let link = |edge: &Edge| {
            let lists = [&edge.granted.0, &edge.received.0].into_iter().flatten();
            let permitted = lists.flat_map(|lists| lists.send.iter().chain(&lists.subscribe));
            PER_ITEM + edge.address.len() + permitted.map(pattern).sum::<usize>()
        };
        let topics = self.topics.iter().map(|interest| demand(&interest.topic, &interest.selector));
        let queues = self.queues.iter().map(|want| demand(&want.queue, &want.selector));
        self.links.iter().map(link).chain(topics).chain(queues).sum()
    }

    /// The brokers that it names: its own, and its neighbours.
    pub fn brokers(&self) -> impl Iterator<Item = BrokerName> {
        self.links.iter().map(|edge| edge.peer).chain([self.broker])
    }

    pub fn edge_to(&self, peer: BrokerName) -> Option<&Edge> {
        self.links.iter().find(|edge| edge.peer == peer)
    }

    /// What still holds when its broker is out of reach. Its odd version loses to the whole.
    pub fn lasting(&self) -> Self {
        Self {
            version: self.version.saturating_sub(1) | 1,
            links: self.links.iter().map(|edge| Edge { is_up: false, ..edge.clone() }).collect(),
            topics: self.topics.iter().filter(|interest| interest.is_durable).cloned().collect(),
            ..Self::blank(self.broker)
        }
    }
}

/// A link, as one of its ends sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub peer: BrokerName,
    /// The URL that it dials, or the host that the peer comes from.
    pub address: Arc<str>,
    pub is_up: bool,
    pub granted: LinkPermissions,
    pub received: LinkPermissions,
}

impl Edge {
    /// Toward the peer.
    pub fn carries(&self, destination: &Destination) -> bool {
        self.granted.allow(Verb::Subscribe, destination) && self.received.allow(Verb::Send, destination)
    }
}

/// What one or more topic subscriptions ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interest {
    pub topic: Pattern,
    pub selector: Option<Arc<Selector>>,
    pub is_durable: bool,
}

/// What one or more consumers of queues ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueDemand {
    pub id: DemandId,
    pub queue: Pattern,
    pub selector: Option<Arc<Selector>>,
    /// It is a wildcard, whose user may lack the right to some.
    #[serde(default)]
    pub skips_virtual_queues: bool,
}

pub type DemandId = u64;

/// The consumers of a demand have room for so many more messages from one broker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Credit {
    pub from: BrokerName,
    pub to: BrokerName,
    #[serde(rename = "account")]
    pub id: CreditId,
    pub count: u64,
    pub hops: u8,
}

/// A new round voids all earlier credit, some of which a broken link may have swallowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CreditId {
    #[serde(rename = "want")]
    pub demand: DemandId,
    pub round: u64,
}

/// The way of a message that has entered the network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForwardingHeader {
    pub origin: BrokerName,
    /// The brokers that this copy is for. No other copy has any of them. Empty once it has arrived.
    pub targets: Vec<BrokerName>,
    pub stamp: Stamp,
    pub hops: u8,
    /// The credit that a queue's message has used.
    #[serde(rename = "account")]
    pub credit: Option<CreditId>,
    /// This and `failures` are from the queue that it left.
    pub redelivered: bool,
    pub failures: u32,
}

/// Given as a message enters an outbox. Within a run, a link carries them in rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub run: RunId,
    pub number: u64,
}

impl Stamp {
    /// Whether it is among those that a neighbour has taken, given the highest of each run.
    pub fn is_within(self, marks: &[Stamp]) -> bool {
        marks.iter().rfind(|mark| mark.run == self.run).is_some_and(|mark| self.number <= mark.number)
    }
}

/// What a broker stores of its network, beside the outboxes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: BrokerName,
    /// The lasting part of each, its own included.
    pub adverts: Vec<Advert>,
}

/// The highest stamp that has come from each of a neighbour's last runs, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReceivedStamps {
    pub peer: BrokerName,
    pub stamps: Vec<Stamp>,
}

impl ConnectionId {
    /// Stands for all other brokers. It holds their consumers, and owns their temporary destinations.
    pub const NETWORK: Self = Self(Serial { epoch: 0, number: 0 });
}

impl Destination {
    /// What other brokers call a temporary destination of the broker `home`.
    pub fn network_name(&self, home: BrokerName) -> Option<Self> {
        let owner = self.owner.filter(|&owner| owner != ConnectionId::NETWORK)?;
        let name = format!("{home}.{}.{}", owner.0, self.name).into();
        Some(Self { kind: self.kind, owner: Some(ConnectionId::NETWORK), name })
    }

    /// Undoes [`Self::network_name`].
    pub fn local_name(&self) -> Option<(BrokerName, Self)> {
        self.owner.filter(|&owner| owner == ConnectionId::NETWORK)?;
        let (home, rest) = self.name.split_once('.')?;
        let (owner, name) = rest.split_once('.')?;
        let owner = Some(ConnectionId(Serial::parse(owner)?));
        Some((home.parse().ok()?, Self { kind: self.kind, owner, name: name.into() }))
    }
}

impl Message {
    pub fn temporary_reply_to(&self) -> Option<Destination> {
        let text = self.headers.get("reply-to").filter(|text| text.starts_with("/remote-temp-"))?;
        Destination::parse(text, None).ok()
    }

    /// If it has come from another broker to stay.
    pub fn arrival(&self) -> Option<&ForwardingHeader> {
        self.forwarding.as_deref().filter(|forwarding| forwarding.targets.is_empty())
    }
}
