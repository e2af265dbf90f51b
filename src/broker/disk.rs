//! Keeps what fills the disk from taking the room that emptying it needs.

use std::time::Duration;

use super::Broker;
use crate::model::{ErrorKind, RequestError, Timestamp};

/// Senders leave this much room, so that jobs can fire on a disk that is full of jobs.
const KEPT_FOR_JOBS: usize = 2 << 20;
/// So much may be written anew with no room left, or one failing message would hold up its consumer.
const SMALL_REWRITE: usize = 1 << 20;
/// But only this far below no room, since the old copies give back less space than the new ones take.
const OVERDRAFT: i64 = 3 << 20;
/// The disk is called full when it has no room for a message of this size.
const SMALL_MESSAGE: usize = 1 << 20;
/// For so long after a sender was refused, the disk is called full until that message fits with [`RECOVERY_MARGIN`].
const REFUSAL_MEMORY: Duration = Duration::from_secs(10 * 60);
/// A full disk gains a few megabytes at each checkpoint, which senders use up at once. That is no recovery.
const RECOVERY_MARGIN: usize = 16 << 20;

/// The last SEND or COMMIT for which the disk had no room.
pub struct RefusedSend {
    bytes: usize,
    time: Timestamp,
}

impl Broker {
    /// Whether senders are refused for lack of disk. Large messages meet that while small ones still fit.
    pub(super) fn is_disk_full(&self) -> bool {
        let recent = self.refused_send.as_ref().filter(|send| self.now.since(send.time) < REFUSAL_MEMORY);
        self.check_disk(recent.map_or(SMALL_MESSAGE, |send| send.bytes + RECOVERY_MARGIN)).is_err()
    }

    /// As [`Self::check_disk`], and remembers an error for [`Self::is_disk_full`].
    pub(super) fn check_disk_for_sender(&mut self, bytes: usize) -> Result<(), RequestError> {
        self.check_disk(bytes)
            .inspect_err(|_| self.refused_send = Some(RefusedSend { bytes, time: self.now }))
    }

    /// For messages and jobs of this size. A transient one counts too, since it may be paged.
    pub(super) fn check_disk(&self, bytes: usize) -> Result<(), RequestError> {
        if bytes == 0 || self.journal.fits_on_disk(bytes + KEPT_FOR_JOBS) {
            return Ok(());
        }
        let problem = match self.journal.fits_on_disk(KEPT_FOR_JOBS + SMALL_MESSAGE) {
            true => format!("the broker's disk is too full for {bytes} more bytes"),
            false => "the broker's disk is full".into(),
        };
        let advice = "Nothing was sent. Send again when messages have been consumed or purged, or the disk has more room.";
        Err(RequestError::new(problem, advice).with_kind(ErrorKind::State))
    }

    /// A list of jobs is paged to disk if nobody reads it.
    pub(super) fn check_disk_for_replies(&self) -> Result<(), RequestError> {
        if self.journal.fits_on_disk(1) {
            return Ok(());
        }
        let advice = "List the jobs with `stompede jobs`, or make room on the disk.";
        Err(RequestError::new("the broker's disk is full", advice).with_kind(ErrorKind::State))
    }

    pub(super) fn can_fire_jobs(&self) -> bool {
        !self.journal.is_full() && self.journal.fits_on_disk(1)
    }

    /// A message is written anew when it is retried or dead-lettered.
    pub(super) fn can_rewrite(&self, bytes: usize) -> bool {
        self.journal.fits_on_disk(bytes)
            || bytes <= SMALL_REWRITE && self.journal.fits_with_overdraft(bytes, OVERDRAFT)
    }

    pub(super) fn check_disk_for_failures(&self, bytes: usize) -> Result<(), RequestError> {
        if bytes == 0 || self.can_rewrite(bytes) {
            return Ok(());
        }
        let problem = format!("the broker's disk is too full to retry or dead-letter {bytes} bytes");
        let advice = "The messages return to their queue. NACK fewer at a time, or make room on the disk.";
        Err(RequestError::new(problem, advice).with_kind(ErrorKind::State))
    }
}
