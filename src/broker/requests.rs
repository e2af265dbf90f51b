//! Works through a connection's requests in order, pausing where one has to wait for the store.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Ending, PendingReply};
use super::journal::BatchNumber;
use super::lookups::LookupKeys;
use super::management::ScanAction;
use super::network::Intake;
use super::{Broker, Timer};
use crate::model::{
    Action, ConnectionId, ErrorKind, Outcome, Protocol, Reply, Request, RequestError, RequestResult, Step,
    Subscription,
};

/// How often a bridge looks whether a full queue or disk has room.
const BRIDGE_PATIENCE: Duration = Duration::from_millis(50);

/// So many bytes of a burst of SENDs go into their queues before those are run. A queue that is
/// being read may always keep more than this in memory.
const BURST_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Inbox {
    items: VecDeque<Item>,
    pause: Option<Pause>,
}

enum Item {
    Request(Request),
    /// The size on the wire of the requests before it.
    Processed(usize),
}

impl Item {
    /// `None` unless it is a SEND for which nothing depends on when the one before was delivered.
    fn plain_send_size(&self) -> Option<usize> {
        let Self::Request(Request { action: Action::Step(Step::Send(message), None), receipt: None }) = self
        else {
            return None;
        };
        message.last_value.is_none().then(|| message.size())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pause {
    /// For room in the journal.
    Room,
    /// For the jobs and duplicate ids that the next request names, which this batch reads.
    Lookup(BatchNumber),
    /// For a consumer to make room in a full queue.
    FullQueue,
    /// For the pages that the connection's consumers have yet to look through.
    Drain,
    /// For the end of a management request.
    Scan,
}

impl Broker {
    pub(super) fn receive(&mut self, id: ConnectionId, requests: Vec<Request>, bytes: usize) {
        let Some(connection) = self.connections.get_mut(&id).filter(|connection| !connection.closing) else {
            return;
        };
        connection
            .inbox
            .items
            .extend(requests.into_iter().map(Item::Request).chain([Item::Processed(bytes)]));
        if connection.inbox.pause.is_none() {
            self.work_through(id, false);
        }
    }

    pub(super) fn resume_paused(&mut self) {
        while !self.journal.is_full()
            && let Some(id) = self.awaiting_room.pop_front()
        {
            self.work_through(id, false);
        }
    }

    pub(super) fn resume_after_read(&mut self, id: ConnectionId) {
        if let Some(Pause::Lookup(batch)) =
            self.connections.get(&id).and_then(|connection| connection.inbox.pause)
            && self.journal.is_durable(batch)
        {
            // The answer is good for this turn only, so a full journal must not hold up its request.
            self.work_through(id, true);
        }
    }

    fn work_through(&mut self, id: ConnectionId, mut insist: bool) {
        let mut burst = 0;
        loop {
            let pause = self.reason_to_pause(id, std::mem::take(&mut insist));
            let Some(Inbox { items, pause: paused }) = self.connections.get_mut(&id).map(|it| &mut it.inbox)
            else {
                return;
            };
            *paused = pause;
            burst = items
                .front()
                .and_then(Item::plain_send_size)
                .filter(|_| items.get(1).and_then(Item::plain_send_size).is_some())
                .map_or(0, |size| burst + size);
            match items.pop_front_if(|_| pause.is_none()) {
                Some(Item::Request(request)) => self.perform(id, request),
                Some(Item::Processed(bytes)) => {
                    self.queue_reply(id, PendingReply::Reply(Reply::Processed(bytes)))
                }
                None => {
                    items.shrink_to(items.len().max(2));
                    return self.run_queues();
                }
            }
            // Delivering soon keeps a burst out of the queues' memory, and so off the disk.
            if burst == 0 || burst >= BURST_BYTES || self.rules.policies.limits_any_queue() {
                burst = 0;
                self.run_queues();
            }
        }
    }

    /// If the next request cannot run yet, arranges for the connection to be resumed when it can.
    fn reason_to_pause(&mut self, id: ConnectionId, insist: bool) -> Option<Pause> {
        if self.scans.contains_key(&id) {
            return Some(Pause::Scan);
        }
        let connection = self.connections.get(&id)?;
        let Item::Request(next) = connection.inbox.items.front()? else { return None };
        let mut keys = LookupKeys::default();
        match &next.action {
            Action::Step(Step::Settle(_, Outcome::Ack), _) => return None,
            Action::Drain if connection.consumers.values().any(|&consumer| self.is_reading_for(consumer)) => {
                self.awaiting_sync.push_back(id);
                return Some(Pause::Drain);
            }
            // Each can write messages anew.
            Action::Step(Step::Settle(..), None) | Action::Abort(_) | Action::Forwarded(_) => {}
            Action::Step(step, None) => keys.add_step(step),
            Action::Commit(name) => connection.transactions.ask(name, &mut keys),
            // Each can make a message for every queue there is.
            Action::Statistics(_) | Action::Subscribe(_) => {}
            _ => return None,
        }
        if self.journal.is_full() && !insist {
            self.awaiting_room.push_back(id);
            return Some(Pause::Room);
        }
        if self.journal.lookups.answers(&keys) {
            return self.wait_for_room(id).or_else(|| self.hold_back_bridge(id));
        }
        // One read serves the requests behind this one too.
        for item in connection.inbox.items.iter().skip(1) {
            if let Item::Request(Request { action: Action::Step(step, _), .. }) = item {
                keys.add_step(step);
            }
        }
        keys.into_reads().for_each(|read| self.journal.read(read));
        self.awaiting_store.insert((self.journal.open(), id));
        Some(Pause::Lookup(self.journal.open()))
    }

    /// A bridge waits for room where a client is refused, or the other broker would count the attempts.
    fn hold_back_bridge(&mut self, id: ConnectionId) -> Option<Pause> {
        let bridge =
            self.connections.get(&id).filter(|connection| connection.peer.protocol == Protocol::Bridge)?;
        let Item::Request(Request { action: Action::Step(Step::Send(message), _), .. }) =
            bridge.inbox.items.front()?
        else {
            return None;
        };
        let message = message.clone();
        let room = self.check_disk(message.size());
        let error =
            room.and_then(|()| self.check_room([&message].into_iter()).map_err(|full| full.error)).err()?;
        (error.kind == ErrorKind::State).then(|| {
            self.timers.insert((self.now + BRIDGE_PATIENCE, Timer::Bridge(id)));
            Pause::FullQueue
        })
    }

    /// A queue that is full only of what waits for its sync is no reason to refuse the next request.
    fn wait_for_room(&mut self, id: ConnectionId) -> Option<Pause> {
        if !self.rules.policies.limits_any_queue() {
            return None;
        }
        let connection = self.connections.get(&id)?;
        let sends = match connection.inbox.items.front()? {
            Item::Request(Request { action: Action::Step(Step::Send(message), _), .. }) => {
                vec![message.clone()]
            }
            Item::Request(Request { action: Action::Commit(name), .. }) => {
                connection.transactions.sends(name)
            }
            _ => return None,
        };
        self.check_room(sends.iter()).err().filter(|full| full.is_about_to_clear)?;
        self.awaiting_sync.push_back(id);
        Some(Pause::FullQueue)
    }

    fn perform(&mut self, id: ConnectionId, Request { mut action, receipt }: Request) {
        if let Err(error) = self.permit(id, &mut action) {
            return self.refuse(id, error, receipt);
        }
        let done = |()| RequestResult::Done;
        let result = match action {
            Action::Step(step, name) => self.on_behalf_of(id, |broker| broker.step(id, step, name)),
            Action::Subscribe(subscription) => return self.start_consumer(id, subscription, receipt),
            Action::Unsubscribe(request) => {
                self.on_behalf_of(id, |broker| broker.unsubscribe(id, request)).map(done)
            }
            Action::Drain => Ok(RequestResult::Done),
            Action::Begin(name) => self.begin(id, name).map(done),
            Action::Commit(name) => self.on_behalf_of(id, |broker| broker.commit(id, &name)),
            Action::Abort(name) => self.on_behalf_of(id, |broker| broker.abort(id, &name)).map(done),
            Action::BrowseJobs(filter, listing) => {
                return self.start_scan(id, *filter, ScanAction::Reply(*listing), receipt);
            }
            Action::RemoveJobs(filter) => return self.start_scan(id, *filter, ScanAction::Remove, receipt),
            Action::Statistics(request) => {
                self.report(*request);
                Ok(RequestResult::Done)
            }
            Action::Admin(admin) => return self.administer(id, *admin, receipt),
            Action::Signal(signal) => self.take_signal(id, *signal).map(done),
            Action::Forwarded(message) => match self.take_forwarded(id, *message) {
                Ok(Intake::Declined) => return,
                taken => taken.map(|_| RequestResult::Done),
            },
            Action::Disconnect => {
                let last = receipt.map(|receipt| Reply::Receipt(receipt, RequestResult::Done));
                return self.close(id, Ending::Orderly, last);
            }
            Action::Hangup => return self.close(id, Ending::Lost, None),
            Action::Refuse(error) => Err(error),
        };
        self.conclude(id, receipt, result);
    }

    pub(super) fn conclude(
        &mut self,
        id: ConnectionId,
        receipt: Option<Box<str>>,
        result: Result<RequestResult, RequestError>,
    ) {
        match (result, receipt) {
            (Err(error), receipt) => self.refuse(id, error, receipt),
            (Ok(result), Some(receipt)) => self.confirm(id, receipt, result),
            (Ok(_), None) => {}
        }
    }

    /// The receipt of a SUBSCRIBE comes before its first MESSAGE.
    fn start_consumer(
        &mut self,
        id: ConnectionId,
        subscription: Arc<Subscription>,
        receipt: Option<Box<str>>,
    ) {
        match (self.subscribe(id, subscription), receipt) {
            (Err(error), receipt) => self.refuse(id, error, receipt),
            (Ok(consumer), Some(receipt)) => {
                self.confirm(id, receipt, RequestResult::Done);
                self.queue_reply(id, PendingReply::Start(consumer));
            }
            (Ok(consumer), None) => self.wake(consumer),
        }
    }

    fn confirm(&mut self, id: ConnectionId, receipt: Box<str>, result: RequestResult) {
        if matches!(result, RequestResult::Jobs(_)) {
            // "There is no such job" may rest on another connection's change, which a crash could undo.
            self.wait_for_open_batch(id);
        }
        self.queue_reply(id, PendingReply::Reply(Reply::Receipt(receipt, result)));
    }
}
