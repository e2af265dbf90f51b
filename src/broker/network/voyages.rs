//! The way of a message from broker to broker.
//!
//! It enters an outbox in the batch in which it leaves its queue, and nobody sends it before that is
//! synced. The neighbour stores its stamp in the batch in which it takes it, and only then confirms.
//! So whatever breaks, the message is in one outbox until it is in the next place, and is taken once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::chart::Ways;
use crate::broker::Broker;
use crate::broker::journal::Journal;
use crate::model::{
    BrokerName, Change, ConnectionId, Destination, ErrorKind, Kind, Marks, Message, MessageId, QueueId,
    RequestError, Stamp, Voyage,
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
pub struct Arrivals {
    marks: BTreeMap<BrokerName, Vec<Stamp>>,
    changed: BTreeSet<BrokerName>,
}

impl Arrivals {
    pub fn recover(marks: Vec<Marks>) -> Self {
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
            journal.write(Change::PutMarks(Marks {
                peer,
                stamps: self.marks.get(&peer).cloned().unwrap_or_default(),
            }));
        }
    }
}

impl Broker {
    /// Sends a new message to the brokers that subscribe to its topic, or to the one that has its
    /// temporary destination. Returns whether there was any.
    pub(in crate::broker) fn send_abroad(&mut self, message: &Message) -> bool {
        let destination = &message.destination;
        let targets = match destination.owner {
            _ if message.voyage.is_some() || destination.is_advisory() => return false,
            None if destination.kind == Kind::Queue => return false,
            None => self.network.chart.interested_in(message, self.now),
            Some(_) => Vec::from_iter(destination.at_home().map(|(home, _)| home)),
        };
        if targets.is_empty() {
            return false;
        }
        let (origin, stamp) = (self.network.chart.name, Stamp::default());
        let voyage =
            Voyage { origin, targets, stamp, hops: 0, account: None, redelivered: false, failures: 0 };
        self.embark(message.clone(), voyage);
        true
    }

    pub(super) fn embark(&mut self, mut message: Message, voyage: Voyage) {
        if let Some(reply_to) =
            message.temporary_reply_to().and_then(|own| own.seen_from_abroad(voyage.origin))
        {
            message.headers.set("reply-to", &reply_to.to_string());
        }
        self.steer(Message { sender: None, ..message }, &voyage);
    }

    /// Takes a message from a neighbour. The connection's next receipt waits until it is stored.
    pub(in crate::broker) fn take_cargo(
        &mut self,
        id: ConnectionId,
        mut message: Message,
    ) -> Result<Intake, RequestError> {
        let peer = self.neighbour_at(id)?;
        let voyage = message.voyage.take().filter(|voyage| !voyage.targets.is_empty());
        let voyage = voyage.ok_or_else(|| {
            RequestError::new("a link's message has no target", "Only a stompede can open a link.")
        })?;
        self.grant(id).check_cargo(&mut message)?;
        let is_new = !voyage.stamp.is_within(self.network.arrivals.from(peer));
        let shortage = if is_new { self.shortage_for(&message, &voyage) } else { None };
        let session = self.network.sessions.get_mut(&id).expect("it has greeted");
        // Closing the link would keep this broker's backlog from leaving by it.
        session.declined = session.declined.take().or(shortage);
        if session.declined.is_some() {
            return Ok(Intake::Declined);
        }
        self.wait_for_open_batch(id);
        if is_new {
            self.connections.entry(id).and_modify(|connection| connection.taken += 1);
            self.network.arrivals.note(peer, voyage.stamp);
            self.steer(message, &voyage);
        } else {
            self.counters.duplicates += 1;
        }
        Ok(Intake::Taken)
    }

    fn shortage_for(&mut self, message: &Message, voyage: &Voyage) -> Option<Shortage> {
        let name = &message.destination;
        if self.check_disk(message.size()).is_err() {
            return Some(Shortage::Disk(message.size()));
        }
        let stays_here = name.is_stored_queue() && {
            let ways = self.network.chart.ways(name);
            voyage.targets.iter().any(|&target| self.outbox_toward(target, &ways, voyage).is_none())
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
        let Some(voyage) = message.voyage.take() else { return self.counters.discarded += 1 };
        if message.destination.is_stored_queue() {
            self.strand(message, &voyage)
        } else {
            self.steer(message, &voyage)
        }
    }

    /// A message has left an outbox and will not reach its broker, which still counts on it.
    pub(in crate::broker) fn write_off_credit(&mut self) {
        self.network.publishing.turn_soon();
    }

    /// Makes a copy for each next step toward the targets, and for this broker if it is one.
    fn steer(&mut self, message: Message, voyage: &Voyage) {
        let (ways, own) = (self.network.chart.ways(&message.destination), self.network.chart.name);
        let (mut by_outbox, mut is_for_here, mut unreachable) = (BTreeMap::<_, Vec<_>>::new(), false, 0);
        for &target in &voyage.targets {
            match self.outbox_toward(target, &ways, voyage) {
                Some(outbox) => by_outbox.entry(outbox).or_default().push(target),
                None if target == own => is_for_here = true,
                None => unreachable += 1,
            }
        }
        if by_outbox.is_empty() && !is_for_here && message.destination.is_stored_queue() {
            return self.strand(message, voyage);
        }
        self.counters.discarded += unreachable;
        let mut copies = std::iter::repeat_n(message, by_outbox.len() + usize::from(is_for_here));
        for ((outbox, targets), copy) in by_outbox.into_iter().zip(&mut copies) {
            self.network.last_stamp.number += 1;
            let voyage = Voyage { targets, stamp: self.network.last_stamp, hops: voyage.hops + 1, ..*voyage };
            let id = MessageId(self.serial.advance());
            let copy = Message { id, entered: self.now, voyage: Some(voyage.into()), ..copy };
            self.push(outbox, Arc::new(copy), self.journal.open());
        }
        if let Some(copy) = copies.next() {
            self.land(copy, voyage);
        }
    }

    /// `None` if the target is this broker, or the message has no way to it.
    fn outbox_toward(&self, target: BrokerName, ways: &Ways, voyage: &Voyage) -> Option<QueueId> {
        self.queues.outbox(ways.get(&target).filter(|_| voyage.hops < u8::MAX)?.first_step)
    }

    fn strand(&mut self, message: Message, voyage: &Voyage) {
        self.write_off_credit();
        let queue = self.queues.named(&message.destination).and_then(|id| self.queues.get(id));
        let has_newer =
            queue.zip(message.last_value.as_ref()).is_some_and(|(queue, name)| queue.has_last_value(name));
        if has_newer && voyage.origin == self.network.chart.name {
            return self.counters.replaced += 1;
        }
        self.land(message, &Voyage { account: None, ..voyage.clone() });
    }

    /// Its routes and limits were those of the broker that took its SEND.
    fn land(&mut self, mut message: Message, voyage: &Voyage) {
        let own = self.network.chart.name;
        let if_own = |(home, destination)| (home == own).then_some(destination);
        if let Some(reply_to) = message.temporary_reply_to().and_then(|abroad| if_own(abroad.at_home()?)) {
            message.headers.set("reply-to", &reply_to.to_string());
        }
        let landed = Message {
            id: MessageId(self.serial.advance()),
            destination: message.destination.at_home().and_then(if_own).unwrap_or(message.destination),
            entered: self.now,
            // It may be older than a value that waits here.
            last_value: None,
            voyage: Some(Voyage { targets: Vec::new(), ..*voyage }.into()),
            ..message
        };
        self.arrive(Arc::new(landed), self.journal.open());
    }
}
