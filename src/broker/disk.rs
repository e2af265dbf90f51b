//! Decides what the disk has room for. New messages are refused before it is completely full, since firing
//! jobs and retrying messages also write to it.

use std::time::Duration;

use super::journal::Journal;
use crate::model::{BrokerError, DiskUse, Timestamp};

/// Senders leave this much room, so that jobs can fire on a disk that is full of jobs.
const KEPT_FOR_JOBS: usize = 2 << 20;
/// A message up to this size may be retried with no room left, or it would hold up its consumer.
const SMALL_REWRITE: usize = 1 << 20;
/// By how many bytes such retries may exceed the room. The old copies free less space than the new ones take.
const OVERDRAFT: i64 = 3 << 20;
/// The disk is called full when it has no room for a message of this size.
const SMALL_MESSAGE: usize = 1 << 20;
/// For so long after a sender was refused, the disk is called full until that message fits with [`RECOVERY_MARGIN`].
const REFUSAL_MEMORY: Duration = Duration::from_secs(10 * 60);
/// The extra room that turns the alarm off. It is more than the few megabytes that a full disk gains at each
/// checkpoint, which senders use up at once.
const RECOVERY_MARGIN: usize = 16 << 20;

/// Tells operators whether senders are refused for lack of disk. It remembers the last refusal, since
/// large messages are refused while small ones still fit.
#[derive(Default)]
pub struct DiskAlarm {
    last_refusal: Option<(usize, Timestamp)>,
}

impl DiskAlarm {
    pub fn record_refusal(&mut self, bytes: usize, now: Timestamp) {
        self.last_refusal = Some((bytes, now));
    }

    pub fn is_on(&self, journal: &Journal, now: Timestamp) -> bool {
        let recent = self.last_refusal.filter(|&(_, time)| now.since(time) < REFUSAL_MEMORY);
        journal.check_disk(recent.map_or(SMALL_MESSAGE, |(bytes, _)| bytes + RECOVERY_MARGIN)).is_err()
    }
}

impl Journal {
    /// Refuses new messages and jobs of this size if they do not fit. Transient ones count, as they may be paged.
    pub fn check_disk(&self, bytes: usize) -> Result<(), BrokerError> {
        if bytes == 0 || self.fits_on_disk(bytes + KEPT_FOR_JOBS) {
            return Ok(());
        }
        let takes_small_ones = self.fits_on_disk(KEPT_FOR_JOBS + SMALL_MESSAGE);
        Err(BrokerError::DiskFull(if takes_small_ones {
            DiskUse::Messages(bytes)
        } else {
            DiskUse::AnyMessage
        }))
    }

    /// Refuses a listing of jobs on a full disk, since the messages that it sends are paged if left unread.
    pub fn check_disk_for_replies(&self) -> Result<(), BrokerError> {
        if self.fits_on_disk(1) { Ok(()) } else { Err(BrokerError::DiskFull(DiskUse::Listing)) }
    }

    pub fn can_fire_jobs(&self) -> bool {
        !self.is_full() && self.fits_on_disk(1)
    }

    /// Whether staged sends may go into their queues now. They leave half of each batch to other clients.
    pub fn can_publish_staged(&self) -> bool {
        !self.is_half_full() && self.fits_on_disk(1)
    }

    /// Whether there is room to write a message again, as a retry or a dead letter.
    pub fn can_rewrite(&self, bytes: usize) -> bool {
        self.fits_on_disk(bytes) || bytes <= SMALL_REWRITE && self.fits_with_overdraft(bytes, OVERDRAFT)
    }

    /// Refuses to retry, reject or expire messages of this size if there is no room to write them again.
    pub fn check_disk_for_failures(&self, bytes: usize) -> Result<(), BrokerError> {
        if bytes == 0 || self.can_rewrite(bytes) {
            return Ok(());
        }
        Err(BrokerError::DiskFull(DiskUse::Retries(bytes)))
    }
}
