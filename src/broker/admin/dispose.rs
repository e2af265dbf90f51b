//! Deleting, moving and replaying messages. Each leaves its queue and enters the next in one batch,
//! so neither a crash nor an operator who gives up can lose or double it.

use std::sync::Arc;

use super::{AdminTask, Progress, Work};
use crate::broker::Broker;
use crate::broker::redelivery::{CLIENT_ID_HEADER, SUBSCRIPTION_HEADER};
use crate::model::{
    CAUSE_HEADER, ConnectionId, Destination, Disposed, DurableName, Message, MessageAction, MessageFilter,
    ORIGIN_HEADER, QueueId, QueueRef, Report, RequestError, Verb,
};

/// What dead-lettering adds.
const DEAD_LETTER_HEADERS: [&str; 6] = [
    ORIGIN_HEADER,
    CAUSE_HEADER,
    SUBSCRIPTION_HEADER,
    CLIENT_ID_HEADER,
    "originalExpiration",
    "originalDeliveryMode",
];

pub struct Disposing {
    pub queue: QueueId,
    action: MessageAction,
    tally: Disposed,
}

impl Broker {
    pub(super) fn start_disposing(
        &mut self,
        id: ConnectionId,
        queue: &QueueRef,
        selection: MessageFilter,
        action: MessageAction,
    ) -> Result<Progress, RequestError> {
        let found = self.find_queue(id, queue)?;
        let was_counted = self.is_snapshot_of(selection.as_of.as_ref(), found)?;
        let found = found.filter(|_| was_counted).map(|queue| queue.id);
        let Some(queue) = found.and_then(|queue| self.queues.touch(queue)) else {
            // A crash could undo its deletion.
            self.wait_for_open_batch(id);
            return Ok(Progress::Answered(Report::Disposed(Disposed::default())));
        };
        queue.start_search(id, selection);
        Ok(Progress::Begun(Work::Disposing(Disposing {
            queue: queue.id,
            action,
            tally: Disposed::default(),
        })))
    }

    /// The message has left the queue that the connection searches.
    pub(in crate::broker) fn dispose_of(&mut self, id: ConnectionId, source: QueueId, message: Arc<Message>) {
        let action = self.disposing(id).map(|disposing| disposing.action.clone());
        if self.queues.get(source).is_some_and(|queue| queue.is_outbox()) {
            self.write_off_credit();
            if let None | Some(MessageAction::Replay) = action {
                self.disposing(id).into_iter().for_each(|disposing| disposing.tally.count += 1);
                return self.call_back(message);
            }
        }
        let target = match &action {
            Some(MessageAction::Delete) => None,
            Some(MessageAction::MoveTo(name)) => Some((self.open_queue(name), name.clone())),
            Some(MessageAction::Replay) => self.origin_of(id, &message),
            None => None,
        };
        let is_skipped = target.is_none() && !matches!(action, Some(MessageAction::Delete));
        if let Some(Disposing { tally, .. }) = self.disposing(id) {
            *(if is_skipped { &mut tally.skipped } else { &mut tally.count }) += 1;
        }
        match target {
            None if is_skipped => self.push(source, message, self.journal.open()),
            None => self.counters.deleted += 1,
            Some((queue, destination)) => {
                let mut moved = Message {
                    destination,
                    entered: self.now,
                    last_value: None,
                    forwarding: None,
                    ..Arc::unwrap_or_clone(message)
                };
                // A dead letter is retried without limit, which must not follow it into a working queue.
                let is_replay = matches!(action, Some(MessageAction::Replay));
                let leaves_queue = is_replay || queue != source;
                if leaves_queue && std::mem::take(&mut moved.dead_letter) && is_replay {
                    moved.headers = moved
                        .headers
                        .iter()
                        .filter(|(name, _)| !DEAD_LETTER_HEADERS.contains(name))
                        .collect();
                }
                self.push(queue, Arc::new(moved), self.journal.open());
            }
        }
    }

    fn disposing(&mut self, id: ConnectionId) -> Option<&mut Disposing> {
        if let AdminTask { work: Work::Disposing(disposing), .. } = self.admin_tasks.get_mut(&id)? {
            Some(disposing)
        } else {
            None
        }
    }

    /// A topic's message goes only to the subscription that failed, so that one has to be durable.
    fn origin_of(&mut self, id: ConnectionId, letter: &Message) -> Option<(QueueId, Destination)> {
        let origin =
            Destination::parse(letter.headers.get(ORIGIN_HEADER).filter(|_| letter.dead_letter)?, None).ok();
        let origin =
            origin.filter(|origin| origin.owner.is_none() && self.grant(id).allows(Verb::Send, origin))?;
        let queue = if origin.is_stored_queue() {
            self.open_queue(&origin)
        } else {
            let client_id = letter.headers.get(CLIENT_ID_HEADER).map(Arc::from);
            self.queues
                .durable(&DurableName { client_id, name: letter.headers.get(SUBSCRIPTION_HEADER)?.into() })?
        };
        Some((queue, origin))
    }

    /// The search has come to its end, or its queue has.
    pub(in crate::broker) fn finish_disposing(&mut self, id: ConnectionId) {
        if let Some(tally) = self.disposing(id).map(|disposing| disposing.tally) {
            self.wait_for_open_batch(id);
            self.finish_admin_task(id, Report::Disposed(tally));
        }
    }
}
