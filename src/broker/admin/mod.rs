//! An operator's admin requests. Each comes on a connection of its own, and its receipt carries the answer.

mod count;
mod dispose;
mod in_flight;
mod lists;
mod peek;
mod status;

use self::count::Counting;
use self::dispose::Disposing;
use self::peek::Peeking;
use super::Broker;
use super::management::{ChangeJobs, ScanAction};
use super::queue::Queue;
use crate::model::{
    AdminRequest, ConnectionId, ErrorKind, JobFilter, JobsChanged, Pattern, QueuePage, QueueRef, Report,
    RequestError, RequestResult, Role, Snapshot, Verb,
};

/// An order that takes many turns.
pub struct AdminTask {
    receipt: Option<Box<str>>,
    work: Work,
}

enum Work {
    Peeking(Peeking),
    Counting(Counting),
    Disposing(Disposing),
}

/// What became of an admin request in its first turn.
enum Progress {
    Answered(Report),
    Done,
    Begun(Work),
    Scanning(JobFilter, ScanAction),
}

impl Broker {
    pub(super) fn administer(&mut self, id: ConnectionId, admin: AdminRequest, receipt: Option<Box<str>>) {
        match self.on_behalf_of(id, |broker| broker.begin_admin_request(id, admin)) {
            Ok(Progress::Answered(report)) => {
                self.conclude(id, receipt, Ok(RequestResult::Report(Box::new(report))))
            }
            Ok(Progress::Done) => self.conclude(id, receipt, Ok(RequestResult::Done)),
            Ok(Progress::Begun(work)) => _ = self.admin_tasks.insert(id, AdminTask { receipt, work }),
            Ok(Progress::Scanning(filter, action)) => self.start_scan(id, filter, action, receipt),
            Err(error) => self.conclude(id, receipt, Err(error)),
        }
    }

    fn begin_admin_request(
        &mut self,
        id: ConnectionId,
        admin: AdminRequest,
    ) -> Result<Progress, RequestError> {
        let grant = self.grant(id);
        let narrow = |mut filter, verb| {
            grant.narrow(&mut filter, verb);
            filter
        };
        Ok(match admin {
            AdminRequest::Overview => Progress::Answered(Report::Overview(self.overview())),
            AdminRequest::Metrics(count) => Progress::Answered(Report::Metrics(self.metrics(count))),
            AdminRequest::Queues(query) => {
                Progress::Answered(Report::Queues(self.list_queues(&grant, &query, false)?))
            }
            AdminRequest::Subscriptions(query) => {
                Progress::Answered(Report::Queues(self.list_queues(&grant, &query, true)?))
            }
            AdminRequest::Topics(query) => {
                Progress::Answered(Report::Topics(self.list_topics(&grant, &query)))
            }
            AdminRequest::Connections(query) => {
                Progress::Answered(Report::Connections(self.list_connections(&query)))
            }
            AdminRequest::Links => Progress::Answered(Report::Links(self.links())),
            AdminRequest::Queue(queue) => {
                Progress::Answered(Report::Queue(self.queue_detail(self.find_queue(id, &queue)?, &queue)))
            }
            AdminRequest::Peek(peek) => self.start_peeking(id, peek)?,
            AdminRequest::Count(queue, selection) => self.start_counting(id, &queue, selection)?,
            AdminRequest::Dispose(queue, selection, action) => {
                self.start_disposing(id, &queue, selection, action)?
            }
            AdminRequest::DeleteQueue(queue, as_of) => self.delete_queue(id, &queue, as_of)?,
            AdminRequest::CloseConnection(other)
                if self.connections.get(&other).is_some_and(|other| other.is_listed()) =>
            {
                self.send_away(
                    other,
                    RequestError::new(
                        "an operator has closed this connection",
                        "Connect again, and resend what had no receipt.",
                    ),
                );
                Progress::Done
            }
            AdminRequest::CloseConnection(other) => {
                return Err(missing(format_args!("connection {}", other.0)));
            }
            AdminRequest::ListJobs { filter, search, after, limit } => Progress::Scanning(
                narrow(filter, Verb::Subscribe),
                ScanAction::Collect { search, after, limit, jobs: Vec::new() },
            ),
            AdminRequest::ChangeJobs { filter, search, as_of, change } => {
                let request = ChangeJobs {
                    change,
                    search,
                    writable: narrow(JobFilter::default(), Verb::Send),
                    readable: narrow(JobFilter::default(), Verb::Subscribe),
                    result: JobsChanged { count: 0, forbidden: 0, as_of: as_of.unwrap_or(self.serial) },
                };
                Progress::Scanning(filter, ScanAction::Change(Box::new(request)))
            }
            AdminRequest::Permit | AdminRequest::PermitBackup => Progress::Done,
        })
    }

    /// Takes a page of messages that was read for the connection's order.
    pub(super) fn admin_page(&mut self, id: ConnectionId, page: QueuePage) {
        match self.admin_tasks.get(&id).map(|task| &task.work) {
            Some(Work::Peeking(_)) => self.peek_page(id, page),
            Some(Work::Counting(_)) => self.count_page(id, page),
            Some(Work::Disposing(_)) | None => {}
        }
    }

    /// Whether the name is a pattern or a composite, or has options. A queue that has exactly this
    /// name comes first, as a virtual topic's queue may have a wildcard in it.
    fn names_many_queues(&self, queue: &QueueRef) -> bool {
        let QueueRef::Name(name) = queue else { return false };
        self.queues.named(name).is_none()
            && (name.name.contains([',', '?']) || Pattern(name.clone()).has_wildcard())
    }

    /// `None` for a name that is not in use, which is as good as an empty queue.
    fn find_queue(&self, id: ConnectionId, queue: &QueueRef) -> Result<Option<&Queue>, RequestError> {
        let grant = self.grant(id);
        match queue {
            QueueRef::Name(_) if self.names_many_queues(queue) => Err(RequestError::header(
                "queue",
                &queue.to_string(),
                "has a wildcard, a comma or ?options, and no queue has that name",
                "Name one queue. Only browsing takes a pattern or a composite.",
            )),
            QueueRef::Name(name) => {
                grant.check_role(&Role::Named(name.clone()))?;
                Ok(self.queues.named(name).and_then(|id| self.queues.get(id)))
            }
            QueueRef::Subscription(found) => {
                let found = self
                    .queues
                    .get(*found)
                    .filter(|queue| matches!(queue.role, Role::Subscription { .. } | Role::Outbox(_)));
                let found = found.ok_or_else(|| missing(queue))?;
                grant.check_role(&found.role).map(|()| Some(found))
            }
        }
    }

    fn delete_queue(
        &mut self,
        id: ConnectionId,
        name: &QueueRef,
        as_of: Option<Snapshot>,
    ) -> Result<Progress, RequestError> {
        let queue = self.find_queue(id, name)?.ok_or_else(|| missing(name))?;
        if queue.members.has_any_by_name() || queue.counts.out > 0 {
            let error = RequestError::new(
                format_args!("{name} has a consumer"),
                "Close its consumers' connections first, or purge it.",
            );
            return Err(error.with_kind(ErrorKind::State));
        }
        self.is_snapshot_of(as_of.as_ref(), Some(queue))?;
        if queue.counts.held > 0 && as_of.is_some_and(|counted| counted != self.snapshot(Some(queue))) {
            let error = RequestError::new(
                format_args!("messages have come to {name} since it was counted"),
                "Nothing was deleted. Count them again.",
            );
            return Err(error.with_kind(ErrorKind::State));
        }
        self.discard_queue(queue.id);
        // Even if it has nothing stored: a crash could undo the change that emptied it.
        self.wait_for_open_batch(id);
        Ok(Progress::Done)
    }

    /// Ends the connection's task, if it has one. What it has done stays done.
    pub(super) fn drop_admin_task(&mut self, id: ConnectionId) -> Option<Box<str>> {
        let AdminTask { receipt, work } = self.admin_tasks.remove(&id)?;
        if let Work::Disposing(disposing) = work
            && let Some(queue) = self.queues.touch(disposing.queue)
        {
            queue.end_search(id);
        }
        receipt
    }

    fn finish_admin_task(&mut self, id: ConnectionId, report: Report) {
        let receipt = self.drop_admin_task(id);
        self.conclude(id, receipt, Ok(RequestResult::Report(Box::new(report))));
    }
}

fn missing(what: impl std::fmt::Display) -> RequestError {
    RequestError::new(format_args!("{what} does not exist"), "It may have ended since it was listed.")
        .with_kind(ErrorKind::Missing)
}
