//! What the broker keeps for a connection: the line in which replies wait for their sync, the
//! messages on their way to the socket, and how it all ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::Broker;
use super::advisories::Event;
use super::consumer::ConsumerId;
use super::deque::ShrinkingDeque;
use super::entry::Entry;
use super::isolation::Isolation;
use super::journal::BatchNumber;
use super::requests::Inbox;
use super::stall::StallTimer;
use super::transaction::Transactions;
use crate::model::{
    ConnectionId, DeliveryTag, Limits, MessageId, Peer, Protocol, QueueId, Reply, RequestError, Rights,
    Signal, SubscriptionName, Timestamp,
};

/// Past this many bytes on their way to the socket, messages wait in their queues instead.
const MAX_UNWRITTEN: usize = 1 << 20;

pub struct Connection {
    pub peer: Peer,
    pub rights: Arc<Rights>,
    pub opened: Timestamp,
    pub inbox: Inbox,
    pub transactions: Transactions,
    pub consumers: HashMap<SubscriptionName, ConsumerId>,
    /// Finds an unacknowledged delivery by either of its ids.
    pub deliveries: BTreeMap<(MessageId, DeliveryTag), ConsumerId>,
    pub unacknowledged_bytes: usize,
    /// Consumers that wait until the connection has room, longest first.
    pub congested: VecDeque<ConsumerId>,
    /// The last batch with a change of this connection's. Its next receipt waits for that.
    pub needs: BatchNumber,
    pub closing: bool,
    /// How many messages have gone to it, and come from it.
    pub given: u64,
    pub taken: u64,
    /// Runs while messages are on their way to the socket. Under `ack:auto`, a write is progress.
    pub stall_timer: StallTimer,
    pub isolation: Option<Box<Isolation>>,
    line: VecDeque<(BatchNumber, PendingReply)>,
    unwritten: ShrinkingDeque<Unwritten>,
    unwritten_bytes: usize,
}

pub enum PendingReply {
    Reply(Reply),
    /// A consumer starts behind the receipt of its SUBSCRIBE.
    Start(ConsumerId),
}

struct Unwritten {
    size: usize,
    /// Under `ack:auto`, what the write settles.
    settles: Option<(QueueId, Entry)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// By request, or because the broker stops: no message is to blame.
    Orderly,
    Lost,
}

impl Connection {
    pub fn new(peer: Peer, rights: Arc<Rights>, opened: Timestamp) -> Self {
        Self {
            peer,
            rights,
            opened,
            inbox: Inbox::default(),
            transactions: Transactions::default(),
            consumers: HashMap::default(),
            deliveries: BTreeMap::new(),
            unacknowledged_bytes: 0,
            congested: VecDeque::new(),
            needs: 0,
            closing: false,
            given: 0,
            taken: 0,
            stall_timer: StallTimer::default(),
            isolation: None,
            line: VecDeque::new(),
            unwritten: ShrinkingDeque::default(),
            unwritten_bytes: 0,
        }
    }

    pub fn is_listed(&self) -> bool {
        self.peer.protocol != Protocol::Internal && !self.closing
    }

    pub fn has_room(&self, limits: &Limits) -> bool {
        self.unwritten_bytes < MAX_UNWRITTEN && self.unacknowledged_bytes < limits.unacknowledged
    }

    pub fn unwritten_count(&self) -> usize {
        self.unwritten.len()
    }

    /// The `ack:auto` messages that have yet to reach the socket, with their queues.
    pub fn unwritten_deliveries(&self) -> impl Iterator<Item = (QueueId, &Entry)> {
        let deliveries = self.unwritten.iter().filter_map(|message| message.settles.as_ref());
        deliveries.map(|(queue, entry)| (*queue, entry))
    }

    pub fn add_unwritten(&mut self, size: usize, settles: Option<(QueueId, Entry)>) {
        self.given += 1;
        self.unwritten_bytes += size;
        self.unwritten.push_back(Unwritten { size, settles });
    }
}

impl Broker {
    /// Puts something in line, behind all that the connection has changed so far.
    pub(super) fn queue_reply(&mut self, id: ConnectionId, item: PendingReply) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if !matches!(item, PendingReply::Reply(Reply::Processed(_))) {
            self.journal.wait_for(connection.needs);
        }
        connection.line.push_back((connection.needs, item));
        if connection.line.len() == 1 {
            self.release_replies(id);
        }
    }

    /// Sends a signal over a link. It passes the receipts that wait for a sync, but no other signal.
    pub(super) fn signal(&mut self, link: ConnectionId, signal: Signal) {
        let is_signal = |(_, item): &(_, PendingReply)| matches!(item, PendingReply::Reply(Reply::Signal(_)));
        let reply = Reply::Signal(signal.into());
        if self.connections[&link].line.iter().any(is_signal) {
            self.queue_reply(link, PendingReply::Reply(reply));
        } else {
            self.replies.entry(link).or_default().push(reply);
        }
    }

    /// Lets go what stands at the front of the line and is synced.
    pub(super) fn release_replies(&mut self, id: ConnectionId) {
        while let Some(connection) = self.connections.get_mut(&id) {
            match connection.line.pop_front_if(|(batch, _)| self.journal.is_durable(*batch)) {
                Some((_, PendingReply::Reply(reply))) => self.replies.entry(id).or_default().push(reply),
                Some((_, PendingReply::Start(consumer))) => self.wake(consumer),
                None => {
                    return self
                        .awaiting_store
                        .extend(connection.line.front().map(|&(batch, _)| (batch, id)));
                }
            }
        }
    }

    /// Runs `work`, and makes the connection's later receipts cover what it changed.
    pub(super) fn on_behalf_of<T>(&mut self, id: ConnectionId, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.journal.changes().len();
        let result = work(self);
        if self.journal.changes().len() > before
            && let Some(connection) = self.connections.get_mut(&id)
        {
            connection.needs = self.journal.open();
        }
        result
    }

    /// Makes the connection's next receipt wait for changes that are not its own.
    pub(super) fn wait_for_open_batch(&mut self, id: ConnectionId) -> BatchNumber {
        let batch = self.journal.hurry();
        self.connections.entry(id).and_modify(|connection| connection.needs = batch);
        batch
    }

    pub(super) fn written(&mut self, id: ConnectionId, messages: usize) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.unwritten_bytes -= connection.unwritten.range(..messages).map(|it| it.size).sum::<usize>();
        connection.stall_timer.record_progress(self.now);
        let mut unwritten = std::mem::take(&mut connection.unwritten);
        self.on_behalf_of(id, |broker| {
            let settled = (0..messages).filter_map(|_| unwritten.remove(0)?.settles);
            settled.for_each(|(queue, entry)| broker.acknowledge(queue, entry));
        });
        // Nothing was added meanwhile, since queues run only afterwards.
        self.connections.entry(id).and_modify(|connection| connection.unwritten = unwritten);
        self.relieve(id);
    }

    /// Wakes the consumer that has waited longest for room on the connection, if there is some now.
    /// The next follows only if room is left after that, so a busy one cannot starve the others.
    pub(super) fn relieve(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id)
            && connection.has_room(&self.rules.limits)
            && let Some(consumer) = connection.congested.pop_front()
        {
            if !connection.congested.is_empty() {
                self.half_relieved.push_back(id);
            }
            self.wake(consumer);
        }
    }

    pub(super) fn refuse(&mut self, id: ConnectionId, error: RequestError, receipt: Option<Box<str>>) {
        self.close(id, Ending::Lost, Some(Reply::Error(error, receipt)));
    }

    /// For a reason that is no fault of the messages that it holds.
    pub(super) fn send_away(&mut self, id: ConnectionId, error: RequestError) {
        self.close(id, Ending::Orderly, Some(Reply::Error(error, None)));
    }

    /// Ends all that the connection has begun. Its replies so far still go out, and then `last`.
    pub(super) fn close(&mut self, id: ConnectionId, ending: Ending, last: Option<Reply>) {
        let Some(connection) = self.connections.get_mut(&id).filter(|connection| !connection.closing) else {
            return;
        };
        let was_listed = connection.is_listed();
        connection.closing = true;
        connection.inbox = Inbox::default();
        let claims = std::mem::take(&mut connection.transactions).into_claims();
        self.close_link(id);
        let consumers: BTreeSet<_> = self.connections[&id].consumers.values().copied().collect();
        self.scans.remove(&id);
        self.drop_admin_task(id);
        self.on_behalf_of(id, |broker| {
            // A successor must not get later messages first, even if these should reach the socket after all.
            if ending == Ending::Lost
                && consumers.iter().any(|consumer| broker.consumers[consumer].subscription.exclusive)
            {
                broker.take_back_unwritten(id);
            }
            claims.for_each(|claim| broker.unclaim(claim));
            if ending == Ending::Lost {
                broker.charge_lost_connection(id, &consumers);
            }
            consumers.into_iter().for_each(|consumer| broker.end_consumer(consumer));
            broker.queues.owned_by(id).into_iter().for_each(|queue| broker.discard_queue(queue));
        });
        if was_listed {
            self.advise(Event::Disconnected(id));
        }
        last.into_iter()
            .chain([Reply::Close])
            .for_each(|reply| self.queue_reply(id, PendingReply::Reply(reply)));
    }

    pub(super) fn closed(&mut self, id: ConnectionId) {
        self.close(id, Ending::Lost, None);
        self.take_back_unwritten(id);
        self.connections.remove(&id);
    }

    /// Returns to their queues the `ack:auto` messages that have not reached the socket.
    pub(super) fn take_back_unwritten(&mut self, id: ConnectionId) {
        let unwritten =
            self.connections.get_mut(&id).into_iter().flat_map(|connection| connection.unwritten.iter_mut());
        let unsettled: Vec<_> = unwritten.filter_map(|message| message.settles.take()).collect();
        unsettled.into_iter().for_each(|(queue, entry)| self.give_back(queue, entry));
    }
}
