//! A page of a queue's messages.

use super::{Chore, Progress, Work};
use crate::broker::Broker;
use crate::broker::walk::{PAGE_BYTES, Walk};
use crate::model::{ConnectionId, Peek, Peeked, Place, QueuePage, Reader, Refusal, Report, RetryKey};

/// One request reads this much at most, and says where to go on. So it answers soon even if
/// nothing matches.
const BYTES_PER_PEEK: usize = 16 << 20;

pub struct Peeking {
    peek: Peek,
    walk: Walk,
    found: Vec<Peeked>,
    read_bytes: usize,
}

impl Broker {
    pub(super) fn start_peeking(&mut self, id: ConnectionId, peek: Peek) -> Result<Progress, Refusal> {
        let mut walk = Walk::default();
        if let Some(queue) = self.find_queue(id, &peek.queue)? {
            let mut first_seq = 0;
            match peek.from.unwrap_or(Place::Retry(RetryKey::default())) {
                Place::Retry(from) => walk.add_retries(queue, from),
                Place::Backlog(from) => first_seq = from,
            }
            if !peek.only_retries {
                walk.add_lanes(queue, first_seq);
            }
        }
        let Some(read) = walk.next_read(Reader::Operator(id)) else {
            return Ok(Progress::Answered(Report::Messages(Vec::new(), None)));
        };
        self.journal.read(read);
        Ok(Progress::Begun(Work::Peeking(Peeking { peek, walk, found: Vec::new(), read_bytes: 0 })))
    }

    pub(in crate::broker) fn peek_page(&mut self, id: ConnectionId, page: QueuePage) {
        let Some(Chore { work: Work::Peeking(Peeking { peek, walk, found, read_bytes }), .. }) =
            self.chores.get_mut(&id)
        else {
            return;
        };
        let entries = walk.step(page, &self.queues, self.now);
        *read_bytes += entries.iter().map(|entry| entry.message.size()).sum::<usize>().max(PAGE_BYTES);
        for entry in entries.into_iter().filter(|entry| {
            peek.choice.includes(entry.seq, &entry.message, entry.redelivered, entry.attempts.failures)
        }) {
            let place = entry.place.unwrap_or(Place::Backlog(entry.seq));
            found.push(Peeked {
                place,
                seq: entry.seq,
                message: entry.message,
                failures: entry.attempts.failures,
            });
        }
        match walk.next_read(Reader::Operator(id)) {
            Some(read) if found.len() <= peek.limit && *read_bytes < BYTES_PER_PEEK => {
                self.journal.read(read)
            }
            _ => {
                let next = found.get(peek.limit).map(|excess| excess.place).or(walk.place());
                found.truncate(peek.limit);
                let report = Report::Messages(std::mem::take(found), next);
                self.finish_chore(id, report);
            }
        }
    }
}
