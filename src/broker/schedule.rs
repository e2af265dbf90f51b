//! Jobs: storing, replacing and firing them.

use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use super::clock::SMALLEST_STEP;
use super::journal::Journal;
use super::timeline::Timeline;
use crate::model::{
    Change, Job, JobFilter, JobId, JobKey, JobReader, Message, NewJob, Read, RequestError, Span, Start,
    Timestamp, Timetable, Timing,
};

const RESIDENT_BYTES: usize = 4 << 20;
const PAGE_BYTES: usize = 1 << 20;
const FIRINGS_PER_TURN: usize = 1000;

/// A running broker makes up for lateness, so that periods do not drift. Beyond this and a whole
/// period, the machine was asleep, and a burst of firings would serve nobody.
const MAX_LATENESS: Duration = Duration::from_secs(1);

pub struct Schedule {
    timeline: Timeline<Arc<Job>>,
    pub started: Timestamp,
    pub count: u64,
    /// The size of all jobs that have been stored or moved since then.
    pub written_bytes: usize,
}

/// A job that is not yet in the schedule.
pub struct PendingJob {
    pub job: Job,
    timing: Timing,
    /// The sender chose its id.
    pub may_replace: bool,
}

impl Schedule {
    pub fn recover(count: u64, now: Timestamp) -> Self {
        Self { timeline: Timeline::new(true), started: now, count, written_bytes: 0 }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.timeline.next_due()
    }

    pub fn load(&mut self, mut span: Span<JobKey, Arc<Job>>, journal: &Journal) {
        journal.update_jobs(&mut span);
        self.timeline.load(span);
    }

    fn insert(&mut self, job: Job, journal: &mut Journal) {
        let job = Arc::new(job);
        self.timeline.insert(job.key(), job.clone(), RESIDENT_BYTES);
        self.written_bytes = self.written_bytes.wrapping_add(job.message.size());
        self.count += 1;
        journal.write(Change::PutJob(job));
    }

    fn remove(&mut self, id: &JobId, key: JobKey, journal: &mut Journal) {
        self.count -= 1;
        journal.write(Change::DeleteJob(id.clone(), key));
        self.timeline.remove(key);
    }
}

impl Broker {
    /// Names the job at once, since its receipt may come long before its COMMIT.
    pub(super) fn draft(
        &mut self,
        NewJob { id, timing, message, headers }: NewJob,
    ) -> Result<PendingJob, RequestError> {
        let timetable = Timetable::new(&timing, self.now).ok_or_else(|| {
            RequestError::new("AMQ_SCHEDULED_CRON never matches", "Check that the day exists in that month.")
        })?;
        let serial = self.serial.advance();
        let may_replace = id.is_some();
        let id = id.unwrap_or_else(|| JobId::generate(JobKey { due: timetable.due(), serial }));
        Ok(PendingJob {
            job: Job { id, serial, timetable, message: Arc::new(message), headers },
            timing,
            may_replace,
        })
    }

    pub(super) fn schedule_job(&mut self, PendingJob { mut job, timing, .. }: PendingJob) -> JobId {
        // A delay counts from the COMMIT.
        job.timetable = Timetable::new(&timing, self.now).unwrap_or(job.timetable);
        job.set_wait_began(Some(self.now).filter(|_| !matches!(timing.start, Start::At(_))));
        let id = job.id.clone();
        if let Some(replaced) = self.journal.lookups.job(&id).cloned() {
            self.schedule.remove(&id, replaced.key, &mut self.journal);
            // Programs declare their repeating jobs at each start, perhaps more often than those fire.
            if timing.repeats() && job.has_schedule_of(&replaced) {
                job.timetable = replaced.timetable;
                job.set_wait_began(replaced.wait_began);
            }
        }
        self.schedule.insert(job, &mut self.journal);
        id
    }

    /// Returns whether there was such a job.
    pub(super) fn remove_job_by_id(&mut self, id: &JobId, filter: &JobFilter) -> bool {
        let found = self.journal.lookups.job(id).filter(|job| filter.matches(id, job.key, &job.destinations));
        let Some(key) = found.map(|job| job.key) else { return false };
        self.remove_job(id, key);
        true
    }

    pub(super) fn remove_job(&mut self, id: &JobId, key: JobKey) {
        self.schedule.remove(id, key, &mut self.journal);
        self.counters.jobs_removed += 1;
    }

    /// A job that has further firings makes an extra one, and keeps its schedule.
    pub(super) fn run_now(&mut self, job: &Job) {
        if job.timetable.clone().after_firing(None).is_none() {
            self.schedule.remove(&job.id, job.key(), &mut self.journal);
        }
        self.emit(job);
    }

    pub(super) fn reschedule(&mut self, job: &Job, due: Timestamp) {
        self.move_job(job, job.timetable.clone().moved_to(due.max(self.now).ceil_to_millis()), None);
    }

    /// Gives a job another timetable. `wait_began` is as in [`Job::wait_began`].
    pub(super) fn move_job(&mut self, job: &Job, timetable: Timetable, wait_began: Option<Timestamp>) {
        self.schedule.remove(&job.id, job.key(), &mut self.journal);
        self.scans.values_mut().for_each(|scan| scan.job_moved(job.key()));
        let mut moved = Job { timetable, ..job.clone() };
        moved.set_wait_began(wait_began);
        self.schedule.insert(moved, &mut self.journal);
    }

    pub(super) fn fire_due_jobs(&mut self) {
        for _ in 0..FIRINGS_PER_TURN {
            let due = self.schedule.timeline.first_due(self.now).filter(|_| self.can_fire_jobs());
            let Some(job) = due.and_then(|key| self.schedule.timeline.remove(key)) else { break };
            self.fire(&job);
        }
        if let Some(from) = self.schedule.timeline.start_loading(self.now, PAGE_BYTES) {
            self.journal.read(Read::Jobs {
                reader: JobReader::Scheduler,
                keys: from..=JobKey::MAX,
                bytes: PAGE_BYTES,
            });
        }
    }

    /// The job's change and its message lie in one batch, and nobody sees the message before that
    /// is synced: a crash can neither lose the firing nor double it.
    fn fire(&mut self, job: &Job) {
        let key = job.key();
        let lateness = self.now.since(key.due);
        let overslept = lateness > job.timetable.period.max(MAX_LATENESS);
        let missed = (key.due < self.schedule.started || overslept).then_some(self.now);
        // After a late firing that keeps its period, the next due time does not rest on today's clock.
        let follows_clock = missed.is_some() || lateness < SMALLEST_STEP || job.timetable.cron().is_some();
        match job.timetable.clone().after_firing(missed) {
            Some(_) if job.message.destinations().all(|destination| self.has_gone(destination)) => {
                self.remove_job(&job.id, key)
            }
            Some(timetable) => self.move_job(job, timetable, follows_clock.then_some(self.now)),
            None => self.schedule.remove(&job.id, key, &mut self.journal),
        }
        self.emit(job);
    }

    fn emit(&mut self, job: &Job) {
        let mut message = Message { entered: self.now, ..Message::clone(&job.message) };
        message.headers.push("scheduledJobId", &job.id.0);
        if let Some(expires) = message.expires {
            message.expires = Some(self.now + expires.since(message.timestamp));
            message.timestamp = self.now;
        }
        self.publish(Arc::new(message), self.journal.open());
    }
}
