//! Queue browsers. Each has a private queue, which is fed copies a page at a time as it empties.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::Broker;
use super::entry::Entry;
use crate::model::{
    ConnectionId, Message, MessageId, Persistence, QueueId, QueuePage, Read, Reader, RetryKey, Role, Seq,
    Subscription,
};

const PAGE_BYTES: usize = 256 << 10;

pub struct Browse {
    subscription: Arc<Subscription>,
    /// What is left to list. It is fixed at the start, so arrivals cannot keep a browse from ending.
    parts: VecDeque<(QueueId, Part)>,
    is_reading: bool,
}

enum Part {
    Retries { from: RetryKey, count: usize },
    Lane(Range<Seq>),
}

impl Broker {
    pub(super) fn start_browsing(&mut self, id: ConnectionId, subscription: &Arc<Subscription>) -> QueueId {
        let sources: std::collections::BTreeSet<_> =
            subscription.sources.iter().flat_map(|source| self.queues.matching(source)).collect();
        let mut parts = VecDeque::new();
        for queue in sources.into_iter().filter_map(|source| self.queues.get(source)) {
            let count = queue.stored_retries as usize;
            parts.extend(
                (count > 0).then_some((queue.id, Part::Retries { from: RetryKey::default(), count })),
            );
            parts.extend(queue.seqs_in_use().map(|seqs| (queue.id, Part::Lane(seqs))));
        }
        let browser = self.queues.create(Role::Browser(id), &self.rules.policies);
        self.browses.insert(browser, Browse { subscription: subscription.clone(), parts, is_reading: false });
        browser
    }

    /// Asks for the next page if the browser has room for it, or else marks the end.
    pub(super) fn browse_on(&mut self, browser: QueueId) {
        let has_room =
            self.queues.get(browser).is_some_and(|queue| queue.tally.waiting_bytes() < PAGE_BYTES as u64);
        let Some(browse) = self.browses.get_mut(&browser).filter(|browse| has_room && !browse.is_reading)
        else {
            return;
        };
        browse.is_reading = true;
        let (reader, bytes) = (Reader::Browser(browser), PAGE_BYTES);
        match browse.parts.front() {
            Some(&(queue, Part::Retries { from, .. })) => {
                self.journal.read(Read::Retries { queue, reader, from, bytes })
            }
            Some(&(queue, Part::Lane(ref seqs))) => {
                self.journal.read(Read::Backlog { queue, reader, seqs: seqs.clone(), bytes })
            }
            None => {
                let end = Message {
                    id: MessageId(self.serial.advance()),
                    persistence: Persistence::Transient,
                    headers: [("browser", "end")].into_iter().collect(),
                    ..Message::new(browse.subscription.sources[0].0.clone(), self.now)
                };
                self.browses.remove(&browser);
                self.push(browser, Arc::new(end), 0);
            }
        }
    }

    pub(super) fn browse_page(&mut self, browser: QueueId, page: QueuePage) {
        let Some(browse) = self.browses.get_mut(&browser) else { return };
        let Some((source, part)) = browse.parts.pop_front() else { return };
        browse.is_reading = false;
        self.queues.touch(browser);
        let Some(queue) = self.queues.get(source) else { return };

        let (mut entries, rest): (Vec<Entry>, _) = match (part, page) {
            (Part::Retries { count, .. }, QueuePage::Retries(span)) => {
                let left = count.saturating_sub(span.items.len());
                let rest = span.next.filter(|_| left > 0).map(|from| Part::Retries { from, count: left });
                (span.items.into_values().map(Entry::from).collect(), rest)
            }
            (Part::Lane(seqs), QueuePage::Backlog { messages, .. }) => {
                let is_full = messages.iter().map(|(_, message)| message.size()).sum::<usize>() >= PAGE_BYTES;
                let end = messages.last().filter(|_| is_full).map_or(seqs.end, |(seq, _)| seq + 1);
                let stored = messages.into_iter().map(|(seq, message)| Entry::new(seq, message));
                let unstored =
                    queue.unstored().filter(|entry| (seqs.start..end).contains(&entry.seq)).cloned();
                let in_order: BTreeMap<_, _> =
                    stored.chain(unstored).map(|entry| (entry.seq, entry)).collect();
                (in_order.into_values().collect(), (end < seqs.end).then_some(Part::Lane(end..seqs.end)))
            }
            _ => unreachable!("a page is of the kind that was asked for"),
        };
        if let Some(rest) = rest {
            browse.parts.push_front((source, rest));
        }
        entries.retain(|Entry { seq, message, redelivered, attempts, .. }| {
            !message.is_expired(self.now)
                && !queue.is_stale(*seq, message)
                && browse.subscription.filter.accepts(message, *redelivered, attempts.failures)
        });
        entries.into_iter().for_each(|entry| self.push(browser, entry.message, entry.visible_after));
    }
}
