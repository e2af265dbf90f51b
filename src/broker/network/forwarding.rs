//! The way of a message from broker to broker.
//!
//! It enters an outbox in the batch in which it leaves its queue, and nobody sends it before that is
//! synced. The neighbour stores its stamp in the batch in which it takes it, and only then confirms.
//! So whatever breaks, the message is in one outbox until it is in the next place, and is taken once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::topology::NextHops;
use crate::broker::Broker;
use crate::broker::journal::Journal;
use crate::model::{
    BrokerName, Change, ConnectionId, Destination, ErrorKind, ForwardingHeader, Kind, Message, MessageId,
    QueueId, ReceivedStamps, RequestError, Stamp,
};

/// A resend could be taken twice only if one outbox held messages from more runs than this.
const REMEMBERED_RUNS: usize = 64;

pub enum Intake {
    Taken,
    /// For want of room. Neither it nor what follows it gets a receipt.
    Declined,
}

/// What a neighbour's message needs, and this broker has no room for.
#[derive(Clone)]
pub enum Shortage {
    /// This many bytes on the disk.
    Disk(usize),
    /// A new queue of this name, within `limits.queues`.
    Queue(Destination),
}

/// What has come from each neighbour.
pub struct Received {
    marks: BTreeMap<BrokerName, Vec<Stamp>>,
    changed: BTreeSet<BrokerName>,
}

impl Received {
    pub fn recover(marks: Vec<ReceivedStamps>) -> Self {
        Self {
            marks: marks.into_iter().map(|marks| (marks.peer, marks.stamps)).collect(),
            changed: BTreeSet::new(),
        }
    }

    pub fn from(&self, peer: BrokerName) -> &[Stamp] {
        self.marks.get(&peer).map_or(&[], Vec::as_slice)
    }

    fn note(&mut self, peer: BrokerName, stamp: Stamp) {
        let marks = self.marks.entry(peer).or_default();
        match marks.iter_mut().rfind(|mark| mark.run == stamp.run) {
            Some(mark) => *mark = stamp,
            None => marks.push(stamp),
        }
        marks.drain(..marks.len().saturating_sub(REMEMBERED_RUNS));
        self.changed.insert(peer);
    }

    pub fn forget(&mut self, peer: BrokerName) {
        self.marks.remove(&peer);
        self.changed.insert(peer);
    }

    pub fn write(&mut self, journal: &mut Journal) {
        for peer in std::mem::take(&mut self.changed) {
            journal.write(Change::PutMarks(ReceivedStamps {
                peer,
                stamps: self.marks.get(&peer).cloned().unwrap_or_default(),
            }));
        }
    }
}

impl Broker {
    /// Sends a new message to the brokers that subscribe to its topic, or to the one that has its
    /// temporary destination. Returns whether there was any.
    pub(in crate::broker) fn forward(&mut self, message: &Message) -> bool {
        let destination = &message.destination;
        let targets = match destination.owner {
            _ if message.forwarding.is_some() || destination.is_advisory() => return false,
            None if destination.kind == Kind::Queue => return false,
            None => self.network.topology.interested_in(message, self.now),
            Some(_) => Vec::from_iter(destination.local_name().map(|(home, _)| home)),
        };
        if targets.is_empty() {
            return false;
        }
        let (origin, stamp) = (self.network.topology.name, Stamp::default());
        let forwarding = ForwardingHeader {
            origin,
            targets,
            stamp,
            hops: 0,
            account: None,
            redelivered: false,
            failures: 0,
        };
        self.enter_network(message.clone(), forwarding);
        true
    }

    pub(super) fn enter_network(&mut self, mut message: Message, forwarding: ForwardingHeader) {
        if let Some(reply_to) =
            message.temporary_reply_to().and_then(|own| own.network_name(forwarding.origin))
        {
            message.headers.set("reply-to", &reply_to.to_string());
        }
        self.route_to_targets(Message { sender: None, ..message }, &forwarding);
    }

    /// Takes a message from a neighbour. The connection's next receipt waits until it is stored.
    pub(in crate::broker) fn take_forwarded(
        &mut self,
        id: ConnectionId,
        mut message: Message,
    ) -> Result<Intake, RequestError> {
        let peer = self.neighbour_at(id)?;
        let forwarding = message.forwarding.take().filter(|forwarding| !forwarding.targets.is_empty());
        let forwarding = forwarding.ok_or_else(|| {
            RequestError::new("a link's message has no target", "Only a stompede can open a link.")
        })?;
        self.grant(id).check_forwarded(&mut message)?;
        let is_new = !forwarding.stamp.is_within(self.network.arrivals.from(peer));
        let shortage = if is_new { self.shortage_for(&message, &forwarding) } else { None };
        let session = self.network.sessions.get_mut(&id).expect("it has greeted");
        // Closing the link would keep this broker's backlog from leaving by it.
        session.declined = session.declined.take().or(shortage);
        if session.declined.is_some() {
            return Ok(Intake::Declined);
        }
        self.wait_for_open_batch(id);
        if is_new {
            self.connections.entry(id).and_modify(|connection| connection.taken += 1);
            self.network.arrivals.note(peer, forwarding.stamp);
            self.route_to_targets(message, &forwarding);
        } else {
            self.counters.duplicates += 1;
        }
        Ok(Intake::Taken)
    }

    fn shortage_for(&mut self, message: &Message, forwarding: &ForwardingHeader) -> Option<Shortage> {
        let name = &message.destination;
        if self.check_disk(message.size()).is_err() {
            return Some(Shortage::Disk(message.size()));
        }
        let stays_here = name.is_stored_queue() && {
            let next_hops = self.network.topology.next_hops(name);
            forwarding
                .targets
                .iter()
                .any(|&target| self.outbox_toward(target, &next_hops, forwarding).is_none())
        };
        (stays_here && self.make_room_for_queue(name).is_err()).then(|| Shortage::Queue(name.clone()))
    }

    /// A link that has declined messages starts anew once there is room, and so gets them again.
    pub(super) fn resume_declined(&mut self) {
        let sessions = self.network.sessions.iter();
        let declined = sessions.filter_map(|(&id, session)| Some((id, session.declined.clone()?)));
        for (id, shortage) in Vec::from_iter(declined) {
            let room = match shortage {
                Shortage::Disk(bytes) => self.check_disk(bytes),
                Shortage::Queue(name) => self.make_room_for_queue(&name),
            };
            if room.is_ok() {
                let error =
                    RequestError::new("the broker had no room for a message, and has now", "Connect again.");
                self.send_away(id, error.with_kind(ErrorKind::State));
            }
        }
    }

    /// For a message that has left an outbox without being sent. A queue's stays here, and waits for new credit.
    pub(in crate::broker) fn call_back(&mut self, message: Arc<Message>) {
        let mut message = Arc::unwrap_or_clone(message);
        let Some(forwarding) = message.forwarding.take() else { return self.counters.discarded += 1 };
        if message.destination.is_stored_queue() {
            self.keep_here(message, &forwarding)
        } else {
            self.route_to_targets(message, &forwarding)
        }
    }

    /// A message has left an outbox and will not reach its broker, which still counts on it.
    pub(in crate::broker) fn write_off_credit(&mut self) {
        self.network.publishing.turn_soon();
    }

    /// Makes a copy for each next step toward the targets, and for this broker if it is one.
    fn route_to_targets(&mut self, message: Message, forwarding: &ForwardingHeader) {
        let (next_hops, own) =
            (self.network.topology.next_hops(&message.destination), self.network.topology.name);
        let (mut by_outbox, mut is_for_here, mut unreachable) = (BTreeMap::<_, Vec<_>>::new(), false, 0);
        for &target in &forwarding.targets {
            match self.outbox_toward(target, &next_hops, forwarding) {
                Some(outbox) => by_outbox.entry(outbox).or_default().push(target),
                None if target == own => is_for_here = true,
                None => unreachable += 1,
            }
        }
        if by_outbox.is_empty() && !is_for_here && message.destination.is_stored_queue() {
            return self.keep_here(message, forwarding);
        }
        self.counters.discarded += unreachable;
        let mut copies = std::iter::repeat_n(message, by_outbox.len() + usize::from(is_for_here));
        for ((outbox, targets), copy) in by_outbox.into_iter().zip(&mut copies) {
            self.network.last_stamp.number += 1;
            let forwarding = ForwardingHeader {
                targets,
                stamp: self.network.last_stamp,
                hops: forwarding.hops + 1,
                ..*forwarding
            };
            let id = MessageId(self.serial.advance());
            let copy = Message { id, entered: self.now, forwarding: Some(forwarding.into()), ..copy };
            self.push(outbox, Arc::new(copy), self.journal.open());
        }
        if let Some(copy) = copies.next() {
            self.deliver_here(copy, forwarding);
        }
    }

    /// `None` if the target is this broker, or the message has no way to it.
    fn outbox_toward(
        &self,
        target: BrokerName,
        next_hops: &NextHops,
        forwarding: &ForwardingHeader,
    ) -> Option<QueueId> {
        self.queues.outbox(next_hops.get(&target).filter(|_| forwarding.hops < u8::MAX)?.neighbour)
    }

    fn keep_here(&mut self, message: Message, forwarding: &ForwardingHeader) {
        self.write_off_credit();
        let queue = self.queues.named(&message.destination).and_then(|id| self.queues.get(id));
        let has_newer =
            queue.zip(message.last_value.as_ref()).is_some_and(|(queue, name)| queue.has_last_value(name));
        if has_newer && forwarding.origin == self.network.topology.name {
            return self.counters.replaced += 1;
        }
        self.deliver_here(message, &ForwardingHeader { account: None, ..forwarding.clone() });
    }

    /// Its routes and limits were those of the broker that took its SEND.
    fn deliver_here(&mut self, mut message: Message, forwarding: &ForwardingHeader) {
        let own = self.network.topology.name;
        let if_own = |(home, destination)| (home == own).then_some(destination);
        if let Some(reply_to) = message.temporary_reply_to().and_then(|abroad| if_own(abroad.local_name()?)) {
            message.headers.set("reply-to", &reply_to.to_string());
        }
        let landed = Message {
            id: MessageId(self.serial.advance()),
            destination: message.destination.local_name().and_then(if_own).unwrap_or(message.destination),
            entered: self.now,
            // It may be older than a value that waits here.
            last_value: None,
            forwarding: Some(ForwardingHeader { targets: Vec::new(), ..*forwarding }.into()),
            ..message
        };
        self.arrive(Arc::new(landed), self.journal.open());
    }
}
