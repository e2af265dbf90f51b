//! The admin requests that take many turns, because they read a queue a page at a time.

use std::sync::Arc;

use foldhash::HashMap;

use super::count::Counting;
use super::peek::Peeking;
use super::removal::Removal;
use crate::broker::context::Context;
use crate::broker::queues::Queues;
use crate::broker::sessions::{Requester, Sessions};
use crate::model::{
    ConnectionId, Message, MessageAction, QueueId, QueuePage, Read, Reader, Report, RequestResult,
};

/// The task of each connection that has one.
#[derive(Default)]
pub struct AdminTasks(HashMap<ConnectionId, Task>);

struct Task {
    requester: Requester,
    work: Work,
}

/// What a task does, and how far it has come.
pub enum Work {
    Peeking(Peeking),
    Counting(Counting),
    Removing(Removal),
}

/// The requester and the result of a task that has ended.
type Finished = (Requester, RequestResult);

impl Work {
    /// The read for the task's next page. `None` at the end, and for a removal, for which the queue does the
    /// reading.
    fn next_read(&self, id: ConnectionId) -> Option<Read> {
        match self {
            Self::Peeking(peeking) => peeking.next_read(Reader::Operator(id)),
            Self::Counting(counting) => counting.next_read(Reader::Operator(id)),
            Self::Removing(_) => None,
        }
    }
}

impl Task {
    fn finish(self) -> Finished {
        let report = match self.work {
            Work::Peeking(peeking) => peeking.into_report(),
            Work::Counting(counting) => counting.into_report(),
            Work::Removing(removal) => Report::Removed(removal.result),
        };
        (self.requester, RequestResult::Report(report.into()))
    }
}

impl AdminTasks {
    /// Starts a task for a connection, and asks for its first page.
    pub fn start(&mut self, requester: Requester, mut work: Work, queues: &mut Queues, cx: &mut Context) {
        let id = requester.connection;
        if let Work::Removing(removal) = &mut work
            && let Some(queue) = queues.touch(removal.queue)
        {
            queue.start_search(id, std::mem::take(&mut removal.selection));
        }
        work.next_read(id).into_iter().for_each(|read| cx.journal.read(read));
        self.0.insert(id, Task { requester, work });
    }

    /// Whether the connection waits for a task.
    #[inline]
    pub fn is_working_for(&self, id: ConnectionId) -> bool {
        !self.0.is_empty() && self.0.contains_key(&id)
    }

    /// Takes a page of messages that was read for the connection's task. Returns the result if the task has
    /// ended.
    pub fn load(
        &mut self,
        id: ConnectionId,
        page: QueuePage,
        queues: &Queues,
        cx: &mut Context,
    ) -> Option<Finished> {
        let work = &mut self.0.get_mut(&id)?.work;
        match work {
            Work::Peeking(peeking) => peeking.load(page, queues, cx),
            Work::Counting(counting) => counting.load(page, queues, cx),
            Work::Removing(_) => return None,
        }
        let Some(read) = work.next_read(id) else { return self.0.remove(&id).map(Task::finish) };
        cx.journal.read(read);
        None
    }

    /// Applies an operator's task to a message that has left `source` for it. Returns the message if it has
    /// left an outbox and the caller has to take it back into this broker.
    pub fn act_on(
        &mut self,
        id: ConnectionId,
        source: QueueId,
        message: Arc<Message>,
        sessions: &Sessions,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Option<Arc<Message>> {
        let is_outbox = queues.get(source).is_some_and(|queue| queue.is_outbox());
        match self.0.get_mut(&id).map(|task| &mut task.work) {
            Some(Work::Removing(Removal { action: MessageAction::Replay, result, .. })) if is_outbox => {
                result.count += 1;
                return Some(message);
            }
            Some(Work::Removing(removal)) => removal.act_on(message, &sessions.permissions(id), queues, cx),
            // The operator has left meanwhile.
            _ if is_outbox => return Some(message),
            _ => queues.push(source, message, cx.journal.open(), cx),
        }
        None
    }

    /// Ends an operator's removal and returns its result. Call it when the search has ended, or its queue has
    /// been deleted.
    pub fn finish_search(&mut self, id: ConnectionId, queues: &mut Queues) -> Option<Finished> {
        self.take(id, queues).map(Task::finish)
    }

    /// Ends the connection's task, if it has one. What it has done stays done.
    pub fn drop_task(&mut self, id: ConnectionId, queues: &mut Queues) {
        self.take(id, queues);
    }

    fn take(&mut self, id: ConnectionId, queues: &mut Queues) -> Option<Task> {
        let task = self.0.remove(&id)?;
        if let Work::Removing(removal) = &task.work
            && let Some(queue) = queues.touch(removal.queue)
        {
            queue.end_search(id);
        }
        Some(task)
    }
}
