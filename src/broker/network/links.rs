//! The connections to neighbours, from greeting to end.
//!
//! Two brokers may have several: one that is half dead and its successor, or one that each has dialled.
//! Each broker sends messages on the oldest, and takes them from any.

use std::sync::Arc;

use super::Duty;
use super::forwarding::Shortage;
use crate::broker::Broker;
use crate::broker::connection::PendingReply;
use crate::broker::consumer::ConsumerId;
use crate::model::{
    AckMode, BrokerName, ConnectionId, Edge, ErrorKind, LinkPermissions, Mode, Peer, QueueId, Reply,
    RequestError, Role, RunId, Signal, Stamp, Subscription,
};

/// So much may be on its way to a neighbour, unconfirmed.
const WINDOW: usize = 10_000;
const WINDOW_BYTES: usize = 8 << 20;

pub struct Session {
    pub granted: LinkPermissions,
    /// Once it has greeted: its name, and the consumer of its outbox.
    pub neighbour: Option<(BrokerName, ConsumerId)>,
    /// The run that the neighbour has named in its greeting.
    run: Option<RunId>,
    /// Why it has declined a message, and so takes no more.
    pub declined: Option<Shortage>,
}

impl Broker {
    pub(in crate::broker) fn open_link(&mut self, id: ConnectionId) {
        let granted = match self.link_permissions(id) {
            Ok(terms) => terms,
            Err(error) => return self.refuse(id, error, None),
        };
        self.join_network();
        self.network
            .sessions
            .insert(id, Session { granted: granted.clone(), neighbour: None, run: None, declined: None });
        // Nobody hears of a name that a crash could change.
        self.wait_for_open_batch(id);
        let (broker, run) = (self.network.topology.name, Some(self.network.run));
        let greeting = Signal::Greeting { broker, run, terms: granted };
        self.queue_reply(id, PendingReply::Reply(Reply::Signal(greeting.into())));
    }

    fn link_permissions(&self, id: ConnectionId) -> Result<LinkPermissions, RequestError> {
        self.grant(id).check_link().map(|()| LinkPermissions(self.connections[&id].rights.lists.clone()))
    }

    pub(in crate::broker) fn take_signal(
        &mut self,
        id: ConnectionId,
        signal: Signal,
    ) -> Result<(), RequestError> {
        match (signal, self.neighbour_at(id)) {
            (Signal::Greeting { broker, run, terms }, Err(_)) => return self.greet(id, broker, run, terms),
            (Signal::Taken(stamps), Ok(_)) => self.start_sending(id, stamps),
            (Signal::Advert(advert), Ok(_)) => return self.receive_advert(id, advert),
            (Signal::Credit(credit), Ok(_)) => self.pass_on_credit(credit),
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    pub(super) fn neighbour_at(&self, id: ConnectionId) -> Result<BrokerName, RequestError> {
        let neighbour = self.network.sessions.get(&id).and_then(|session| session.neighbour);
        neighbour.map(|(name, _)| name).ok_or_else(out_of_turn)
    }

    /// Refuses a second broker with the name of one that is in the network now. Each would take messages
    /// that are meant for the other. After a restart, the broker gets in once its old links have timed out.
    fn check_identity(&self, peer: BrokerName, run: Option<RunId>) -> Result<(), RequestError> {
        if peer == self.network.topology.name {
            return Err(RequestError::new(
                format_args!("the link leads from the broker {peer} to itself, or to a copy of its data"),
                "Take the link out, or give the other broker a store of its own.",
            ));
        }
        let sessions = self.network.sessions.values();
        let direct = sessions.filter(|session| session.neighbour.is_some_and(|(name, _)| name == peer));
        let mut live_runs =
            direct.filter_map(|session| session.run).chain(self.network.topology.run_of(peer));
        if live_runs.any(|live| Some(live) != run) {
            return Err(copy_error(peer));
        }
        Ok(())
    }

    fn greet(
        &mut self,
        id: ConnectionId,
        peer: BrokerName,
        run: Option<RunId>,
        received: LinkPermissions,
    ) -> Result<(), RequestError> {
        let granted = self.network.sessions.get(&id).ok_or_else(out_of_turn)?.granted.clone();
        self.check_identity(peer, run)?;
        let outbox_reader = Subscription {
            ack: AckMode::Cumulative,
            prefetch: WINDOW,
            prefetch_bytes: WINDOW_BYTES,
            exclusive: true,
            ..Subscription::new(Mode::Link(peer), Vec::new())
        };
        let consumer = self.subscribe(id, Arc::new(outbox_reader))?;
        let edge =
            Edge { peer, address: address_of(&self.connections[&id].peer), is_up: true, granted, received };
        self.consumers
            .entry(consumer)
            .and_modify(|consumer| consumer.duty = Some(Duty::Link { edge, taken: Vec::new() }.into()));
        self.network
            .sessions
            .entry(id)
            .and_modify(|session| (session.neighbour, session.run) = (Some((peer, consumer)), run));

        let topology = &self.network.topology;
        for advert in
            Vec::from_iter(topology.adverts().filter(|advert| advert.broker != topology.name).cloned())
        {
            self.signal(id, Signal::Advert(advert));
        }
        self.network.publishing.turn_soon();
        self.advertise();
        self.wait_for_open_batch(id);
        let taken = Signal::Taken(self.network.arrivals.from(peer).to_vec());
        self.queue_reply(id, PendingReply::Reply(Reply::Signal(taken.into())));
        Ok(())
    }

    fn start_sending(&mut self, id: ConnectionId, stamps: Vec<Stamp>) {
        let Some((_, consumer)) = self.network.sessions[&id].neighbour else { return };
        if let Some(Duty::Link { taken, .. }) =
            self.consumers.get_mut(&consumer).and_then(|it| it.duty.as_deref_mut())
        {
            *taken = stamps;
        }
        self.queue_reply(id, PendingReply::Start(consumer));
    }

    pub(in crate::broker) fn open_outbox(&mut self, peer: BrokerName) -> Result<QueueId, RequestError> {
        if let Some(outbox) = self.queues.outbox(peer) {
            return Ok(outbox);
        }
        self.make_room_for_one(&Role::Outbox(peer))?;
        Ok(self.queues.create(Role::Outbox(peer), &self.rules.policies))
    }

    /// For any connection that closes.
    pub(in crate::broker) fn close_link(&mut self, id: ConnectionId) {
        let Some((_, consumer)) = self.network.sessions.remove(&id).and_then(|session| session.neighbour)
        else {
            return;
        };
        // Ended here, before the connection is charged, since no message is to blame for a broken link.
        self.end_consumer(consumer);
        if self.network.is_joined {
            self.network.publishing.turn_soon();
            self.advertise();
        }
    }

    /// An operator has deleted the neighbour's outbox.
    pub(in crate::broker) fn forget_neighbour(&mut self, peer: BrokerName) {
        self.network.arrivals.forget(peer);
        if self.network.is_joined {
            self.advertise();
        }
    }

    /// A link whose user's rights have changed greets anew.
    pub(in crate::broker) fn review_links(&mut self) {
        self.network.note_demand();
        let is_outdated = |(id, session): &(&ConnectionId, &Session)| {
            self.link_permissions(**id).ok().as_ref() != Some(&session.granted)
        };
        for id in Vec::from_iter(self.network.sessions.iter().filter(is_outdated).map(|(&id, _)| id)) {
            let error = RequestError::new("the rights of the link's user have changed", "Connect again.");
            self.send_away(id, error.with_kind(ErrorKind::Rights));
        }
    }

    pub(super) fn greeted(&self) -> Vec<ConnectionId> {
        self.network
            .sessions
            .iter()
            .filter(|(_, session)| session.neighbour.is_some())
            .map(|(&id, _)| id)
            .collect()
    }

    /// The connection that messages for a neighbour take.
    pub(super) fn link_to(&self, peer: BrokerName) -> Option<(ConnectionId, &Edge)> {
        let outbox = self.queues.get(self.queues.outbox(peer)?)?;
        let consumer = &self.consumers[&outbox.members.active().next()?];
        if let Duty::Link { edge, .. } = consumer.duty.as_deref()? {
            Some((consumer.connection, edge))
        } else {
            None
        }
    }

    /// One for each outbox. A link that is down keeps its last terms.
    pub(super) fn edges(&self) -> Vec<Edge> {
        let edge = |peer| match (self.link_to(peer), self.network.topology.own().edge_to(peer)) {
            (Some((_, edge)), _) => edge.clone(),
            (None, Some(last)) => Edge { is_up: false, ..last.clone() },
            (None, None) => Edge {
                peer,
                address: "".into(),
                is_up: false,
                granted: LinkPermissions::default(),
                received: LinkPermissions::default(),
            },
        };
        self.queues.neighbours().map(edge).collect()
    }
}

/// Without a caller's port, which changes each time.
fn address_of(peer: &Peer) -> Arc<str> {
    match &peer.remote {
        Some(remote) => remote.url.clone(),
        None => peer.address.map(|address| address.ip().to_string()).unwrap_or_default().into(),
    }
}

fn out_of_turn() -> RequestError {
    RequestError::new("a link's greeting has to come first, and once", "Only a stompede can open a link.")
}

pub fn copy_error(name: BrokerName) -> RequestError {
    RequestError::new(
        format_args!(
            "the broker {name} is in the network already, and a copy of its data must not run beside it"
        ),
        "Stop one of the two, or give the copy a store of its own.",
    )
}
