//! Queue browsers. Each has a private queue, which is fed copies a page at a time as it empties.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Broker;
use super::walk::{PAGE_BYTES, Walk};
use crate::model::{
    ConnectionId, Message, MessageId, Persistence, QueueId, QueuePage, Reader, RetryKey, Role, Subscription,
};

pub struct Browse {
    subscription: Arc<Subscription>,
    walk: Walk,
    is_reading: bool,
}

impl Broker {
    pub(super) fn start_browsing(&mut self, id: ConnectionId, subscription: &Arc<Subscription>) -> QueueId {
        let sources: BTreeSet<_> =
            subscription.sources.iter().flat_map(|source| self.queues.matching(source)).collect();
        let mut walk = Walk::default();
        for queue in sources
            .into_iter()
            .filter(|&source| self.may_match(id, source))
            .filter_map(|source| self.queues.get(source))
        {
            walk.add_retries(queue, RetryKey::default());
            walk.add_lanes(queue, 0);
        }
        let browser = self.queues.create(Role::Browser(id), &self.rules.policies);
        self.browses.insert(browser, Browse { subscription: subscription.clone(), walk, is_reading: false });
        browser
    }

    /// Asks for the next page if the browser has room for it, or else marks the end.
    pub(super) fn browse_on(&mut self, browser: QueueId) {
        let has_room =
            self.queues.get(browser).is_some_and(|queue| queue.counts.waiting_bytes() < PAGE_BYTES as u64);
        let Some(browse) = self.browses.get_mut(&browser).filter(|browse| has_room && !browse.is_reading)
        else {
            return;
        };
        if let Some(read) = browse.walk.next_read(Reader::Browser(browser)) {
            browse.is_reading = true;
            return self.journal.read(read);
        }
        let end = Message {
            id: MessageId(self.serial.advance()),
            persistence: Persistence::Transient,
            headers: [("browser", "end")].into_iter().collect(),
            ..Message::new(browse.subscription.sources[0].0.clone(), self.now)
        };
        self.browses.remove(&browser);
        self.push(browser, Arc::new(end), 0);
    }

    pub(super) fn browse_page(&mut self, browser: QueueId, page: QueuePage) {
        let Some(browse) = self.browses.get_mut(&browser) else { return };
        browse.is_reading = false;
        let mut entries = browse.walk.step(page, &self.queues, &[], self.now);
        entries.retain(|entry| {
            browse.subscription.filter.accepts(&entry.message, entry.redelivered, entry.attempts.failures)
        });
        self.queues.touch(browser);
        entries.into_iter().for_each(|entry| self.push(browser, entry.message, entry.visible_after));
    }
}
