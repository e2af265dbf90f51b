//! Reads through queues a page at a time, and takes nothing from them. Browsers use it, and so does the
//! admin API to list and count messages.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::context::Context;
use super::entry::Entry;
use super::queue::Queue;
use super::queues::Queues;
use crate::model::{Change, Location, QueueId, QueuePage, Read, Reader, RetryKey, Seq};

pub const PAGE_BYTES: usize = 256 << 10;

/// The parts of queues that are left to read. They are fixed at the start, so arrivals cannot keep a walk
/// from ending.
#[derive(Default)]
pub struct Walk(VecDeque<(QueueId, Part)>);

enum Part {
    Retries { from: RetryKey, count: usize },
    Lane(Range<Seq>),
}

impl Walk {
    pub fn add_retries(&mut self, queue: &Queue, from: RetryKey) {
        let count = queue.stored_retries() as usize;
        self.0.extend((count > 0).then_some((queue.id(), Part::Retries { from, count })));
    }

    pub fn add_lanes(&mut self, queue: &Queue, from: Seq) {
        let lanes =
            queue.seqs_in_use().map(|seqs| seqs.start.max(from)..seqs.end).filter(|seqs| !seqs.is_empty());
        self.0.extend(lanes.map(|seqs| (queue.id(), Part::Lane(seqs))));
    }

    /// The queue and the place where the next page starts.
    pub fn location(&self) -> Option<(QueueId, Location)> {
        self.0.front().map(|(queue, part)| match part {
            Part::Retries { from, .. } => (*queue, Location::Retry(*from)),
            Part::Lane(seqs) => (*queue, Location::Backlog(seqs.start)),
        })
    }

    /// The read for the next page. `None` at the end of the walk.
    pub fn next_read(&self, reader: Reader) -> Option<Read> {
        self.0.front().map(|&(queue, ref part)| match part {
            &Part::Retries { from, .. } => Read::Retries { queue, reader, from, bytes: PAGE_BYTES },
            Part::Lane(seqs) => Read::Backlog { queue, reader, seqs: seqs.clone(), bytes: PAGE_BYTES },
        })
    }

    /// Takes the answer to [`Self::next_read`], and returns its messages, except those that have expired or
    /// that a newer last-value message has replaced. It adds those in the same range that are in memory only,
    /// whether they wait or are among `in_flight`.
    pub fn step(
        &mut self,
        page: QueuePage,
        queues: &Queues,
        in_flight: &[Entry],
        cx: &Context,
    ) -> Vec<Entry> {
        let Some((queue, part)) = self.0.pop_front().and_then(|(id, part)| Some((queues.get(id)?, part)))
        else {
            return Vec::new();
        };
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
                let is_within = |seq: &Seq| (seqs.start..end).contains(seq);
                let unstored = queue
                    .unstored()
                    .chain(in_flight.iter().filter(|entry| entry.location.is_none()))
                    .filter(|entry| is_within(&entry.seq))
                    .cloned();
                // These were in memory only when the page was read, and have been paged out since.
                let paged_since = cx.journal.changes().iter().filter_map(|change| match change {
                    Change::PutMessage(id, seq, message) if *id == queue.id() && is_within(seq) => {
                        Some(Entry::new(*seq, message.clone()))
                    }
                    _ => None,
                });
                let in_order: BTreeMap<_, _> =
                    stored.chain(paged_since).chain(unstored).map(|entry| (entry.seq, entry)).collect();
                (in_order.into_values().collect(), (end < seqs.end).then_some(Part::Lane(end..seqs.end)))
            }
            _ => unreachable!("a page is of the kind that was asked for"),
        };
        if let Some(rest) = rest {
            self.0.push_front((queue.id(), rest));
        }
        entries.retain(|entry| {
            !entry.message.is_expired(cx.now) && !queue.is_replaced(entry.seq, &entry.message)
        });
        entries
    }
}
