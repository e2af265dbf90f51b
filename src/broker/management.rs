//! BROWSE and REMOVEALL, which advance a page at a time while their connection waits.

use std::sync::Arc;

use foldhash::HashSet;

use super::Broker;
use crate::model::{
    ConnectionId, Job, JobFilter, JobKey, JobReader, Listing, Message, Outcome, Persistence, Read, Serial,
    Span, Timestamp,
};

const PAGE_BYTES: usize = 256 << 10;

pub struct Scan {
    filter: JobFilter,
    /// `None` removes the jobs.
    listing: Option<Listing>,
    receipt: Option<Box<str>>,
    /// The keys that have been looked at.
    passed: std::ops::Range<JobKey>,
    /// Repeating jobs that have fired since they were looked at, and may turn up again.
    moved: HashSet<Serial>,
    /// A removal spares the jobs that were sent after it.
    newest: Serial,
    count: u64,
}

impl Scan {
    pub fn job_moved(&mut self, from: JobKey) {
        if self.passed.contains(&from) {
            self.moved.insert(from.serial);
        }
    }

    fn is_full(&self) -> bool {
        self.listing.as_ref().and_then(|listing| listing.limit).is_some_and(|limit| self.count >= limit)
    }

    fn wants(&self, job: &Job) -> bool {
        self.filter.matches(&job.id, job.key(), &job.message.destination)
            && job.key() >= self.passed.start
            && !self.moved.contains(&job.serial)
            && (self.listing.is_some() || job.serial <= self.newest)
    }

    fn next_read(&self, reader: ConnectionId) -> Read {
        let keys = self.passed.end..=JobKey { due: *self.filter.due.end(), serial: Serial::MAX };
        match self.filter.id.clone() {
            Some(id) => Read::Job { reader, id },
            None => Read::Jobs { reader: JobReader::Management(reader), keys, bytes: PAGE_BYTES },
        }
    }
}

impl Broker {
    pub(super) fn start_scan(
        &mut self,
        id: ConnectionId,
        filter: JobFilter,
        listing: Option<Listing>,
        receipt: Option<Box<str>>,
    ) {
        let after = listing.as_ref().and_then(|listing| listing.after).map(JobKey::successor);
        let first =
            JobKey { due: *filter.due.start(), serial: Serial::default() }.max(after.unwrap_or_default());
        let (moved, newest) = (HashSet::default(), self.serial);
        let scan = Scan { filter, listing, receipt, passed: first..first, moved, newest, count: 0 };
        self.journal.read(scan.next_read(id));
        self.scans.insert(id, scan);
    }

    pub(super) fn scan_page(&mut self, id: ConnectionId, mut span: Span<JobKey, Arc<Job>>) {
        self.journal.update_jobs(&mut span);
        self.advance_scan(id, span.items.into_values(), span.next);
    }

    pub(super) fn scan_one(&mut self, id: ConnectionId, job: Option<Arc<Job>>) {
        self.advance_scan(id, job.into_iter(), None);
    }

    fn advance_scan(&mut self, id: ConnectionId, jobs: impl Iterator<Item = Arc<Job>>, next: Option<JobKey>) {
        let Some(mut scan) = self.scans.remove(&id) else { return };
        self.on_behalf_of(id, |broker| {
            for job in jobs {
                if !scan.is_full() && scan.wants(&job) {
                    scan.count += 1;
                    match &scan.listing {
                        Some(listing) => broker.publish(describe(&job, listing), 0),
                        None => broker.remove_job(&job.id, job.key()),
                    }
                }
            }
        });
        if let Some(next) = next.filter(|_| !scan.is_full()) {
            scan.passed.end = next;
            self.journal.read(scan.next_read(id));
            self.scans.insert(id, scan);
            return;
        }
        if let Some(listing) = scan.listing.filter(|listing| listing.end_marker) {
            self.publish(end_marker(listing, scan.count, self.now), 0);
        }
        if let Some(receipt) = scan.receipt {
            self.confirm(id, receipt, Outcome::Jobs(scan.count));
        }
        self.awaiting_room.push_back(id);
    }
}

/// It has no expiry, so that a job past its own is listed too.
fn describe(job: &Job, listing: &Listing) -> Message {
    let mut reply = Message {
        destination: listing.reply_to.clone(),
        expires: None,
        persistence: Persistence::Transient,
        redelivery: None,
        ..Message::clone(&job.message)
    };
    job.headers.iter().for_each(|(name, value)| reply.headers.push(name, value));
    reply.headers.set("scheduledJobId", &job.id.0);
    reply.headers.set("original-destination", &job.message.destination.to_string());
    reply.headers.set("job-cursor", &job.key().to_string());
    reply.headers.set("scheduled-time", &job.key().due.millis().to_string());
    reply
}

fn end_marker(listing: Listing, count: u64, now: Timestamp) -> Message {
    let headers = [("browser", "end"), ("job-count", &count.to_string())].into_iter().collect();
    Message { persistence: Persistence::Transient, headers, ..Message::new(listing.reply_to, now) }
}
