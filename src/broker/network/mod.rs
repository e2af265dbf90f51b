//! A network of brokers. `docs/architecture.md` says why it is built this way.
//!
//! Each broker floods an advert of its links and consumers (`adverts`), so all have one `topology`.
//! A message is addressed to the brokers that want it, and passes from outbox to outbox (`forwarding`).
//! A topic's message leaves when it is sent. A queue's is taken by a stand-in for another broker's
//! consumers (`proxies`), as those have room for it (`demand`).

mod adverts;
mod demand;
mod forwarding;
mod links;
mod proxies;
mod report;
mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use self::adverts::Publishing;
use self::demand::LocalDemand;
pub use self::forwarding::Intake;
use self::forwarding::Received;
use self::links::Session;
pub use self::proxies::Departure;
use self::topology::Topology;
use super::Broker;
use super::connection::Connection;
use super::consumer::ConsumerId;
use super::journal::Journal;
use crate::model::{
    BrokerName, ConnectionId, CreditId, DemandId, Edge, Membership, Peer, Protocol, ReceivedStamps, Rights,
    RunId, Stamp, Timestamp,
};

pub struct Network {
    /// The broker has or has had a link, and is not stopping. Until then the network costs nothing.
    pub is_joined: bool,
    run: RunId,
    topology: Topology,
    publishing: Publishing,
    demand: LocalDemand,
    sessions: BTreeMap<ConnectionId, Session>,
    proxies: BTreeMap<(BrokerName, DemandId), ConsumerId>,
    /// The proxies for a virtual topic's queue that `limits.queues` has had no room for.
    proxies_without_queue: BTreeSet<(BrokerName, ConsumerId)>,
    last_stamp: Stamp,
    arrivals: Received,
    /// Why each link or bridge that this broker dials last failed, by its URL.
    pub failures: HashMap<Arc<str>, Box<str>>,
}

/// What a consumer does for the network.
pub enum Duty {
    /// It stands for consumers of that broker.
    Proxy { broker: BrokerName, account: CreditId, skips_virtual_queues: bool },
    /// It takes an outbox's messages over this link. The neighbour had `taken` those up to these stamps by its start.
    Link { edge: Edge, taken: Vec<Stamp> },
}

impl Network {
    pub fn recover(run: RunId, membership: Option<Membership>, marks: Vec<ReceivedStamps>) -> Self {
        Self {
            is_joined: false,
            run,
            topology: Topology::new(
                membership.unwrap_or(Membership { name: BrokerName(run), adverts: Vec::new() }),
            ),
            publishing: Publishing::default(),
            demand: LocalDemand::new(run),
            sessions: BTreeMap::new(),
            proxies: BTreeMap::new(),
            proxies_without_queue: BTreeSet::new(),
            last_stamp: Stamp { run, number: 0 },
            arrivals: Received::recover(marks),
            failures: HashMap::default(),
        }
    }

    /// A subscription has begun or ended.
    pub fn note_demand(&mut self) {
        self.publishing.is_stale = true;
    }

    /// The consumer may have more room than before.
    pub fn note_room(&mut self, consumer: ConsumerId) {
        if self.is_joined {
            self.demand.stir(consumer);
        }
    }

    pub fn note_spent(&mut self, (origin, account): (BrokerName, CreditId)) {
        self.demand.note_spent(origin, account);
    }

    /// For when it is not known what has become of some.
    pub fn void_credit(&mut self) {
        self.demand.start_round();
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        (self.is_joined && self.publishing.is_stale).then_some(self.publishing.not_before)
    }

    /// The last change of a batch.
    pub fn write_marks(&mut self, journal: &mut Journal) {
        self.arrivals.write(journal);
    }
}

impl Broker {
    pub(super) fn join_network(&mut self) {
        if !std::mem::replace(&mut self.network.is_joined, true) {
            let peer = Peer { protocol: Protocol::Internal, ..Peer::default() };
            self.connections
                .insert(ConnectionId::NETWORK, Connection::new(peer, Arc::new(Rights::ALL), self.now));
            self.advertise();
            self.store_membership();
        }
    }

    pub(super) fn leave_network(&mut self) {
        self.network.is_joined = false;
        std::mem::take(&mut self.network.proxies).into_values().for_each(|proxy| self.end_proxy(proxy));
        self.connections.remove(&ConnectionId::NETWORK);
    }

    pub(super) fn tend_network(&mut self) {
        if !self.network.is_joined {
            return;
        }
        self.resume_declined();
        self.open_queues_for_proxies();
        self.let_proxies_go_on();
        self.run_queues();
        if self.network.publishing.is_due(self.now) {
            self.advertise();
        }
        self.give_credit();
    }
}
