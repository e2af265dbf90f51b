//! Publishes the broker's notices on the advisory topics. It costs nothing while nobody subscribes to those.

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::Context;
use super::journal::Journal;
use super::queues::Queues;
use super::sessions::Sessions;
use super::work::{QUEUES_PER_SCAN, RUN_STEPS};
use crate::model::{Destination, Message, Notice, Pattern, QueueId, Role};

const MOST_REPLAYS: usize = 4;

/// Sends the advisory of a notice to the subscriptions that match its topic.
pub fn publish(notice: &Notice, queues: &mut Queues, cx: &mut Context) {
    if queues.may_hear_advisories()
        && let Some(topic) = cx.format.advisory_topic(notice).filter(|topic| queues.is_subscribed(topic))
    {
        let advisory =
            Arc::new(Message { id: cx.next_message_id(), ..cx.format.advisory(notice, topic, cx.now) });
        // What became of a message is told only once a crash cannot undo it.
        let after = if matches!(notice, Notice::Expired(_) | Notice::DeadLettered(_)) {
            cx.journal.open()
        } else {
            0
        };
        let mut copies = Vec::new();
        queues.find_copies(&advisory, &mut copies, cx);
        copies.into_iter().for_each(|(queue, copy)| queues.push(queue, copy, after, cx));
    }
}

/// Tells new subscribers to the advisory topics of the connections, destinations and consumers that exist.
///
/// If there are more queues than one turn can announce, the rest follow in later turns, among the advisories
/// of what happens meanwhile.
#[derive(Default)]
pub struct Replays(VecDeque<Replay>);

struct Replay {
    /// The queue of the subscription.
    target: QueueId,
    /// The queues that have yet to be announced, newest first.
    left: Vec<QueueId>,
}

impl Replays {
    /// Returns the first advisories for the queue `target` of a new subscription to these topics.
    pub fn start(
        &mut self,
        target: QueueId,
        topics: &[Pattern],
        sessions: &Sessions,
        queues: &Queues,
        cx: &mut Context,
    ) -> Vec<Arc<Message>> {
        if !topics.iter().any(Pattern::may_match_advisories) {
            return Vec::new();
        }
        let mut connections =
            Vec::from_iter(sessions.connections().filter(|(_, connection)| connection.is_listed()));
        connections.sort_by_key(|&(id, _)| id);
        let mut replay = Replay { target, left: queues.named_ids().collect() };
        replay.left.sort_unstable_by(|first, second| second.cmp(first));
        let mut destinations = replay.next_names(queues);
        self.0.extend((!replay.left.is_empty()).then_some(replay));
        destinations.extend(sessions.subscribed_topics().cloned());
        destinations.sort_by(|first, second| first.name.cmp(&second.name));
        let mut consumers = Vec::from_iter(sessions.consumers());
        consumers.sort_by_key(|consumer| consumer.id());

        let connected =
            connections.into_iter().map(|(id, it)| Notice::Connected(id, it.peer().client_id.clone()));
        let created = destinations.into_iter().map(Notice::Created);
        let subscribed = consumers.into_iter().flat_map(|consumer| {
            consumer
                .subscription()
                .consumed()
                .map(|source| Notice::Subscribed(sessions.notice_of(consumer, source)))
        });
        connected
            .chain(created)
            .chain(subscribed)
            .filter_map(|notice| advisory(&notice, topics, cx))
            .collect()
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether a subscription to these topics has to wait, because so many replays are under way. Each holds a
    /// list of all queues.
    pub fn holds_up(&self, topics: &[Pattern]) -> bool {
        self.0.len() >= MOST_REPLAYS && topics.iter().any(Pattern::may_match_advisories)
    }

    /// Whether queues are left to announce, and the open batch has room for their advisories.
    pub fn has_work(&self, journal: &Journal) -> bool {
        !self.0.is_empty() && !journal.is_full()
    }

    /// Announces a turn's worth of queues to the subscriber that has waited longest.
    pub fn advance(&mut self, queues: &mut Queues, cx: &mut Context) {
        let Some(mut replay) = self.0.pop_front() else { return };
        let Some(Role::Subscription { topics, filter, .. }) =
            queues.get(replay.target).map(|it| it.role().clone())
        else {
            return;
        };
        for name in replay.next_names(queues) {
            if let Some(message) =
                advisory(&Notice::Created(name), &topics, cx).filter(|it| filter.accepts(it, false, 0))
            {
                queues.push(replay.target, message, 0, cx);
            }
        }
        self.0.extend((!replay.left.is_empty()).then_some(replay));
    }
}

impl Replay {
    /// Takes the names of a turn's worth of queues, except those that have been removed.
    fn next_names(&mut self, queues: &Queues) -> Vec<Destination> {
        let next = self.left.drain(self.left.len().saturating_sub(QUEUES_PER_SCAN)..).rev();
        let name =
            |id| if let Role::Named(name) = queues.get(id)?.role() { Some(name.clone()) } else { None };
        next.filter_map(name).collect()
    }
}

/// The advisory of a notice, if its topic is one of `topics`.
fn advisory(notice: &Notice, topics: &[Pattern], cx: &mut Context) -> Option<Arc<Message>> {
    cx.work.spend(RUN_STEPS);
    let topic = cx.format.advisory_topic(notice).filter(|topic| topics.iter().any(|it| it.matches(topic)))?;
    Some(Arc::new(Message { id: cx.next_message_id(), ..cx.format.advisory(notice, topic, cx.now) }))
}
