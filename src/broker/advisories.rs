//! Publishes the broker's notices on the advisory topics. It costs nothing while nobody subscribes to those.

use std::sync::Arc;

use super::context::Context;
use super::queues::Queues;
use super::sessions::Sessions;
use crate::model::{Message, Notice, Pattern, Role};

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

/// The advisories that tell a new subscriber to these topics of the connections, destinations and
/// consumers that exist.
pub fn replay(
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
    let named =
        queues.all().filter_map(|queue| if let Role::Named(name) = queue.role() { Some(name) } else { None });
    let mut destinations = Vec::from_iter(named.chain(sessions.subscribed_topics()));
    destinations.sort_by_key(|destination| &destination.name);
    let mut consumers = Vec::from_iter(sessions.consumers());
    consumers.sort_by_key(|consumer| consumer.id());

    let connected =
        connections.into_iter().map(|(id, it)| Notice::Connected(id, it.peer().client_id.clone()));
    let created = destinations.into_iter().cloned().map(Notice::Created);
    let subscribed = consumers.into_iter().flat_map(|consumer| {
        consumer
            .subscription()
            .consumed()
            .map(|source| Notice::Subscribed(sessions.notice_of(consumer, source)))
    });
    let advisory = |notice: Notice| {
        let topic =
            cx.format.advisory_topic(&notice).filter(|topic| topics.iter().any(|it| it.matches(topic)))?;
        Some(Arc::new(Message { id: cx.next_message_id(), ..cx.format.advisory(&notice, topic, cx.now) }))
    };
    connected.chain(created).chain(subscribed).filter_map(advisory).collect()
}
