//! Requests about jobs, which advance a page at a time while their connection waits.

use std::sync::Arc;

use foldhash::HashSet;

use super::Broker;
use crate::model::{
    ConnectionId, Job, JobChange, JobFilter, JobKey, JobReader, JobsChanged, Listing, Message, ORIGIN_HEADER,
    Persistence, Read, Report, RequestResult, Search, Serial, Span, Timestamp, join,
};

const PAGE_BYTES: usize = 256 << 10;
const MAX_COLLECTED_BYTES: usize = 16 << 20;

/// What to do with each job that the filter selects.
pub enum ScanAction {
    Reply(Listing),
    Collect { search: Search, after: Option<JobKey>, limit: usize, jobs: Vec<Arc<Job>> },
    Remove,
    Change(Box<ChangeJobs>),
}

/// An operator's change to the jobs that a filter and a search select.
pub struct ChangeJobs {
    pub change: JobChange,
    pub search: Search,
    /// The jobs that the user may change, and those that they may see.
    pub writable: JobFilter,
    pub readable: JobFilter,
    pub result: JobsChanged,
}

pub struct Scan {
    filter: JobFilter,
    action: ScanAction,
    receipt: Option<Box<str>>,
    /// The keys that have been looked at.
    passed: std::ops::Range<JobKey>,
    /// Repeating jobs that have fired since they were looked at, and may turn up again.
    moved: HashSet<Serial>,
    /// A removal spares the jobs that were sent after it.
    newest: Serial,
    count: u64,
    bytes: usize,
    /// The schedule's `written_bytes` at the last read.
    written_bytes: usize,
}

impl Scan {
    pub fn job_moved(&mut self, from: JobKey) {
        if self.passed.contains(&from) {
            self.moved.insert(from.serial);
        }
    }

    fn is_full(&self) -> bool {
        match &self.action {
            ScanAction::Reply(listing) => listing.limit.is_some_and(|limit| self.count >= limit),
            ScanAction::Collect { limit, jobs, .. } => {
                jobs.len() >= *limit || self.bytes >= MAX_COLLECTED_BYTES
            }
            _ => false,
        }
    }

    fn wants(&self, job: &Job) -> bool {
        self.filter.matches(&job.id, job.key(), job.message.destinations())
            && job.key() >= self.passed.start
            && !self.moved.contains(&job.serial)
            && match &self.action {
                ScanAction::Reply(_) => true,
                ScanAction::Collect { search, .. } => search.finds_job(&job.id.0, job.message.destinations()),
                ScanAction::Remove => job.serial <= self.newest,
                ScanAction::Change(request) => {
                    job.serial <= request.result.as_of
                        && request.search.finds_job(&job.id.0, job.message.destinations())
                }
            }
    }

    fn next_read(&mut self, reader: ConnectionId, written_bytes: usize) -> Read {
        // A scan that read no more than arrives ahead of it would never end.
        let bytes = PAGE_BYTES
            + 2 * written_bytes.wrapping_sub(std::mem::replace(&mut self.written_bytes, written_bytes));
        let keys = self.passed.end..=JobKey { due: *self.filter.due.end(), serial: Serial::MAX };
        match self.filter.id.clone() {
            Some(id) => Read::Job { reader, id },
            None => Read::Jobs { reader: JobReader::Management(reader), keys, bytes },
        }
    }
}

impl Broker {
    pub(super) fn start_scan(
        &mut self,
        id: ConnectionId,
        filter: JobFilter,
        action: ScanAction,
        receipt: Option<Box<str>>,
    ) {
        let after = match action {
            ScanAction::Reply(Listing { after, .. }) | ScanAction::Collect { after, .. } => {
                after.map(JobKey::successor)
            }
            _ => None,
        };
        let first =
            JobKey { due: *filter.due.start(), serial: Serial::default() }.max(after.unwrap_or_default());
        let (moved, newest, written_bytes) = (HashSet::default(), self.serial, self.schedule.written_bytes);
        let mut scan = Scan {
            filter,
            action,
            receipt,
            passed: first..first,
            moved,
            newest,
            count: 0,
            bytes: 0,
            written_bytes,
        };
        self.journal.read(scan.next_read(id, written_bytes));
        self.scans.insert(id, scan);
    }

    pub(super) fn scan_page(&mut self, id: ConnectionId, mut span: Span<JobKey, Arc<Job>>) {
        self.journal.update_jobs(&mut span);
        self.advance_scan(id, span.items.into_values(), span.next);
    }

    pub(super) fn scan_one(&mut self, id: ConnectionId, job: Option<Arc<Job>>) {
        self.advance_scan(id, job.and_then(|job| self.journal.update_job(job)).into_iter(), None);
    }

    fn advance_scan(&mut self, id: ConnectionId, jobs: impl Iterator<Item = Arc<Job>>, next: Option<JobKey>) {
        let Some(mut scan) = self.scans.remove(&id) else { return };
        if matches!(scan.action, ScanAction::Reply(_))
            && let Err(error) = self.check_disk_for_replies()
        {
            return self.refuse(id, error, scan.receipt);
        }
        self.on_behalf_of(id, |broker| {
            for job in jobs {
                if !scan.is_full() && scan.wants(&job) {
                    scan.count += 1;
                    scan.bytes += job.message.size();
                    match &mut scan.action {
                        ScanAction::Reply(listing) => broker.answer(describe(&job, listing)),
                        ScanAction::Collect { jobs, .. } => jobs.push(job),
                        ScanAction::Remove => broker.remove_job(&job.id, job.key()),
                        ScanAction::Change(request) => broker.change_job(&job, request),
                    }
                }
            }
        });
        let is_full = scan.is_full();
        if let Some(next) = next.filter(|_| !is_full) {
            scan.passed.end = next;
            self.journal.read(scan.next_read(id, self.schedule.written_bytes));
            self.scans.insert(id, scan);
            return;
        }
        let mut result = RequestResult::Jobs(scan.count);
        match scan.action {
            ScanAction::Reply(listing) if listing.end_marker => {
                self.answer(end_marker(listing, scan.count, self.now))
            }
            ScanAction::Collect { jobs, .. } => {
                let last = jobs.last().filter(|_| is_full).map(|job| job.key());
                result = RequestResult::Report(Box::new(Report::Jobs(jobs, last)));
            }
            ScanAction::Change(request) => {
                // "There is no such job" may rest on another connection's change, which a crash could undo.
                self.wait_for_open_batch(id);
                result = RequestResult::Report(Box::new(Report::JobsChanged(request.result)));
            }
            _ => {}
        }
        self.conclude(id, scan.receipt, Ok(result));
        self.awaiting_room.push_back(id);
    }

    fn change_job(&mut self, job: &Job, request: &mut ChangeJobs) {
        let is_in = |filter: &JobFilter| filter.matches(&job.id, job.key(), job.message.destinations());
        if !is_in(&request.writable) {
            return request.result.forbidden += u64::from(is_in(&request.readable));
        }
        request.result.count += 1;
        match request.change {
            JobChange::None => {}
            JobChange::Cancel => self.remove_job(&job.id, job.key()),
            JobChange::Run => self.run_now(job),
            JobChange::Reschedule(due) => self.reschedule(job, due),
        }
    }
}

/// It has none of what could drop it or change its place in the list, such as an expiry.
fn describe(job: &Job, listing: &Listing) -> Message {
    let mut reply = Message {
        destination: listing.reply_to.clone(),
        expires: None,
        persistence: Persistence::Transient,
        redelivery: None,
        also_to: None,
        sender: None,
        last_value: None,
        priority: Message::DEFAULT_PRIORITY,
        ..Message::clone(&job.message)
    };
    job.headers.iter().for_each(|(name, value)| reply.headers.push(name, value));
    if job.message.priority != reply.priority {
        reply.headers.set("job-priority", &job.message.priority.to_string());
    }
    reply.headers.set("scheduledJobId", &job.id.0);
    reply.headers.set(ORIGIN_HEADER, &join(job.message.destinations()));
    reply.headers.set("job-cursor", &job.key().to_string());
    reply.headers.set("scheduled-time", &job.key().due.millis().to_string());
    reply
}

fn end_marker(listing: Listing, count: u64, now: Timestamp) -> Message {
    let headers = [("browser", "end"), ("job-count", &count.to_string())].into_iter().collect();
    Message { persistence: Persistence::Transient, headers, ..Message::new(listing.reply_to, now) }
}
