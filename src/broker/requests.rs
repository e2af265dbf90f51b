//! Performs a connection's requests in order, pausing where one has to wait for the store.

use std::sync::Arc;
use std::time::Duration;

use super::admin::Progress;
use super::context::{Ending, Event, Timer};
use super::inboxes::{Item, Pause};
use super::lookups::LookupKeys;
use super::scheduler::ScanAction;
use super::sessions::ConsumerState;
use super::{Broker, routing};
use crate::model::{
    Action, AdminRequest, ConnectionId, ConsumerId, ErrorKind, Job, JobKey, Message, Outcome, Reply, Report,
    Request, RequestError, RequestResult, Step,
};

/// How often a bridge looks whether a full queue or disk has room.
const BRIDGE_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// So many bytes of a burst of SENDs go into their queues before those are run. A queue that is
/// being read may always keep more than this in memory.
const BURST_BYTES: usize = 16 << 10;

impl Broker {
    /// Lets paused connections go on, for as long as the open batch has room.
    pub(super) fn resume_paused(&mut self) {
        while !self.cx.journal.is_full()
            && let Some(id) = self.inboxes.next_resumable()
        {
            self.work_through(id, false);
        }
    }

    /// Performs a connection's requests until it has none or has to wait. With `insist`, the first does
    /// not wait for room in the batch.
    pub(super) fn work_through(&mut self, id: ConnectionId, mut insist: bool) {
        let mut burst = 0;
        loop {
            if let Some(pause) = self.reason_to_pause(id, std::mem::take(&mut insist)) {
                self.inboxes.pause(id, pause);
                break;
            }
            let Some((item, plain_size)) = self.inboxes.pop(id) else { break };
            match item {
                Item::Request(request) => self.perform(id, request),
                Item::Processed(bytes) => self.sessions.reply(id, Reply::Processed(bytes), &mut self.cx),
            }
            burst = plain_size.map_or(0, |size| burst + size);
            // Delivering soon keeps a burst out of the queues' memory, and so off the disk.
            if burst == 0 || burst >= BURST_BYTES || self.cx.rules.policies.limits_any_queue() {
                burst = 0;
                self.run_queues();
            }
        }
        self.run_queues();
    }

    /// Says what the next request has to wait for, and asks the store for what it has to look up.
    fn reason_to_pause(&mut self, id: ConnectionId, insist: bool) -> Option<Pause> {
        if self.scheduler.is_scanning_for(id) {
            return Some(Pause::Resume);
        }
        let inbox = self.inboxes.get(id)?;
        let mut keys = LookupKeys::default();
        match &inbox.next_request()?.action {
            Action::Step(Step::Settle(_, Outcome::Ack), _) => return None,
            Action::Drain => {
                let mut consumers = self.sessions.connection(id)?.consumers();
                return consumers.any(|consumer| self.is_reading_for(consumer)).then_some(Pause::Sync);
            }
            // Each of these can write messages anew.
            Action::Step(Step::Settle(..), None) | Action::Abort(_) | Action::Forwarded(_) => {}
            Action::Step(step, None) => keys.add_step(step),
            Action::Commit(name) => self.transactions.add_lookup_keys(id, name, &mut keys),
            // Each of these can make a message for every queue there is.
            Action::Statistics(_) | Action::Subscribe(_) => {}
            _ => return None,
        }
        if self.cx.journal.is_full() && !insist {
            return Some(Pause::Room);
        }
        if self.cx.journal.lookups.answers(&keys) {
            let may_wait = inbox.waits_for_room || self.cx.rules.policies.limits_any_queue();
            return if may_wait { self.wait_for_room(id) } else { None };
        }
        // One read serves the requests behind this one too.
        inbox.later_steps().for_each(|step| keys.add_step(step));
        keys.into_reads().for_each(|read| self.cx.journal.read(read));
        Some(Pause::Lookup(self.cx.journal.open()))
    }

    /// Whether a consumer has room for a message, and may get one when the store has answered.
    fn is_reading_for(&self, id: ConsumerId) -> bool {
        let Some(consumer) = self.sessions.consumer(id).filter(|it| it.state == ConsumerState::Ready) else {
            return false;
        };
        let mut queues = consumer.queues.iter().filter_map(|&queue| self.queues.get(queue));
        queues.any(|queue| queue.is_reading_for(id) || self.browsers.is_browsing(queue.id()))
    }

    /// Holds back a request that sends messages, if it would be refused only for the moment: because a
    /// queue is full of what waits for its sync, or because a bridge meets a full queue or disk.
    fn wait_for_room(&mut self, id: ConnectionId) -> Option<Pause> {
        let inbox = self.inboxes.get(id)?;
        let sends: Vec<&Arc<Message>> = match &inbox.next_request()?.action {
            Action::Step(Step::Send(message), _) => vec![message],
            Action::Commit(name) => self.transactions.sends(id, name).collect(),
            _ => return None,
        };
        let room = routing::check_room(sends.iter().copied(), &self.sessions, &mut self.queues, &mut self.cx);
        if room.as_ref().is_err_and(|full| full.is_about_to_clear) {
            return Some(Pause::Sync);
        }
        let disk = self.cx.journal.check_disk(sends.iter().map(|message| message.size()).sum());
        let error = disk.and(room.map_err(|full| full.error)).err()?;
        (inbox.waits_for_room && error.kind == ErrorKind::State).then(|| {
            self.cx.timers.insert((self.cx.now + BRIDGE_RETRY_INTERVAL, Timer::Bridge(id)));
            Pause::Resume
        })
    }

    fn perform(&mut self, id: ConnectionId, Request { mut action, receipt }: Request) {
        if let Err(error) = self.sessions.permit(id, &mut action, &self.cx) {
            return self.conclude(id, receipt, Err(error));
        }
        let done = |()| RequestResult::Done;
        let result = match action {
            Action::Step(step, name) => self.on_behalf_of(id, |broker| broker.step(id, step, name)),
            Action::Subscribe(subscription) => return self.subscribe(id, subscription, receipt),
            Action::Unsubscribe(request) => {
                self.on_behalf_of(id, |broker| broker.unsubscribe(id, request)).map(done)
            }
            Action::Drain => Ok(RequestResult::Done),
            Action::Begin(name) => {
                self.transactions.begin(id, name, self.cx.rules.limits.transactions).map(done)
            }
            Action::Commit(name) => self.on_behalf_of(id, |broker| broker.commit(id, &name)),
            Action::Abort(name) => self.on_behalf_of(id, |broker| broker.abort(id, &name)).map(done),
            Action::BrowseJobs(filter, listing) => {
                return self.scheduler.start_scan(
                    id,
                    *filter,
                    ScanAction::Reply(*listing),
                    receipt,
                    &mut self.cx,
                );
            }
            Action::RemoveJobs(filter) => {
                return self.scheduler.start_scan(id, *filter, ScanAction::Remove, receipt, &mut self.cx);
            }
            Action::Statistics(request) => {
                for statistics in self.inspect().statistics(request.names.as_deref()) {
                    self.cx.emit(Event::Answer(
                        self.cx.format.statistics(&statistics, &request, self.cx.now).into(),
                    ));
                }
                Ok(RequestResult::Done)
            }
            Action::Admin(request) => return self.administer(id, *request, receipt),
            Action::Signal(signal) => self.federate(|it, local| it.take_signal(id, *signal, local)).map(done),
            Action::Forwarded(message) => {
                match self.federate(|it, local| it.take_forwarded(id, *message, local)) {
                    // Neither a message that is declined nor those behind it get a receipt.
                    Ok(false) => return,
                    taken => taken.map(|_| RequestResult::Done),
                }
            }
            Action::Disconnect => {
                let last = receipt.map(|receipt| Reply::Receipt(receipt, RequestResult::Done));
                return self.close(id, Ending::Orderly, last);
            }
            Action::Hangup => return self.close(id, Ending::Lost, None),
            Action::Refuse(error) => Err(error),
        };
        self.conclude(id, receipt, result);
    }

    /// Answers a request. An error also closes the connection.
    pub(super) fn conclude(
        &mut self,
        id: ConnectionId,
        receipt: Option<Box<str>>,
        result: Result<RequestResult, RequestError>,
    ) {
        match (result, receipt) {
            (Err(error), receipt) => self.close(id, Ending::Lost, Some(Reply::Error(error, receipt))),
            (Ok(result), Some(receipt)) => {
                // "There is no such job" may rest on another connection's change, which a crash could undo.
                if is_about_jobs(&result) {
                    self.sessions.wait_for_open_batch(id, &mut self.cx);
                }
                self.sessions.reply(id, Reply::Receipt(receipt, result), &mut self.cx);
            }
            (Ok(_), None) => {}
        }
    }

    /// Gives a page of jobs to a connection's scan, and answers the request if that was the last.
    pub(super) fn advance_scan(
        &mut self,
        id: ConnectionId,
        jobs: impl Iterator<Item = Arc<Job>>,
        next: Option<JobKey>,
    ) {
        let finished =
            self.on_behalf_of(id, |broker| broker.scheduler.advance_scan(id, jobs, next, &mut broker.cx));
        if let Some((receipt, result)) = finished {
            self.conclude(id, receipt, result);
            self.inboxes.resume(id);
        }
    }

    fn administer(&mut self, id: ConnectionId, request: AdminRequest, receipt: Option<Box<str>>) {
        let progress = match self.inspect().answer(id, request) {
            Ok(progress) => progress,
            Err(error) => return self.conclude(id, receipt, Err(error)),
        };
        let result = match progress {
            Progress::Answered(result) => result,
            Progress::AnsweredOnceSynced(report) => {
                self.sessions.wait_for_open_batch(id, &mut self.cx);
                RequestResult::Report(report.into())
            }
            Progress::DeleteQueue(queue) => {
                self.queues.discard(queue, &mut self.cx);
                // Even if it has nothing stored: a crash could undo the change that emptied it.
                self.sessions.wait_for_open_batch(id, &mut self.cx);
                RequestResult::Done
            }
            Progress::CloseConnection(other, error) => {
                self.on_behalf_of(id, |broker| broker.cx.close(other, error));
                RequestResult::Done
            }
            Progress::Task(work) => {
                return self.admin.start(id, work, receipt, &mut self.queues, &mut self.cx);
            }
            Progress::ScanJobs(filter, action) => {
                return self.scheduler.start_scan(id, filter, action, receipt, &mut self.cx);
            }
        };
        self.conclude(id, receipt, Ok(result));
    }
}

/// Whether a result counts the jobs that a request has found.
fn is_about_jobs(result: &RequestResult) -> bool {
    match result {
        RequestResult::Report(report) => matches!(**report, Report::JobsChanged(_)),
        result => matches!(result, RequestResult::Jobs(_)),
    }
}
