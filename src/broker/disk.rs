//! Keeps what fills the disk from taking the room that emptying it needs.

use super::Broker;
use crate::model::{Blame, Refusal};

/// Senders leave this much room, so that jobs can fire on a disk that is full of jobs.
const KEPT_FOR_JOBS: u64 = 2 << 20;

impl Broker {
    /// For messages and jobs of this size. A transient one counts too, since it may be paged.
    pub(super) fn check_disk(&self, bytes: usize) -> Result<(), Refusal> {
        if bytes == 0 || self.fits_on_disk(bytes as u64 + KEPT_FOR_JOBS) {
            return Ok(());
        }
        let problem = match self.fits_on_disk(KEPT_FOR_JOBS + (1 << 20)) {
            true => format!("the broker's disk is too full for {bytes} more bytes"),
            false => "the broker's disk is full".into(),
        };
        let advice = "Nothing was sent. Send again when messages have been consumed or purged, or the disk has more room.";
        Err(Refusal::new(problem, advice).blaming(Blame::State))
    }

    /// A list of jobs is paged to disk if nobody reads it.
    pub(super) fn check_disk_for_replies(&self) -> Result<(), Refusal> {
        if self.fits_on_disk(1) {
            return Ok(());
        }
        let advice = "List the jobs with `stompede jobs`, or make room on the disk.";
        Err(Refusal::new("the broker's disk is full", advice).blaming(Blame::State))
    }

    pub(super) fn can_fire_jobs(&self) -> bool {
        !self.journal.is_full() && self.fits_on_disk(1)
    }

    fn fits_on_disk(&self, bytes: u64) -> bool {
        self.journal.unsynced_bytes() as u64 + bytes <= self.disk_room
    }
}
