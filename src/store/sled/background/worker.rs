//! The loop of the background thread, which takes turns between its kinds of work.

use std::fs;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::compaction::{Compaction, write_segment};
use super::scrub::Scrub;
use super::segments::{Budget, Segments};
use super::{Report, Task, Values};
use crate::store::sled::encoding::Change;
use crate::store::sled::index::IndexWriter;
use crate::store::sled::log::{Lengths, LogDir, Position, Reader, SegmentId};
use crate::store::sled::space::{HEADROOM, SCARCE_ROOM, Space};
use crate::store::sled::table::Table;
use crate::store::sled::{if_exists, is_out_of_descriptors};
use crate::store::{Error, Result};

/// How often the thread looks for work while no checkpoints come.
const PLAN_INTERVAL: Duration = Duration::from_secs(1);
/// How long compaction or the scrub rests after it has run out of disk space or descriptors.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const CHANGES_PER_REPORT: usize = 128;
const DELETIONS_PER_STEP: usize = 8;

/// All that the background thread owns.
pub struct Worker {
    index: IndexWriter,
    log: LogDir,
    space: Arc<Space>,
    segments: Segments,
    values: Values,
    reports: Sender<Result<Report>>,
    to_delete: Vec<SegmentId>,
    compaction: Option<Compaction>,
    is_shrinking: bool,
    scrub: Scrub,
    next_plan_at: Instant,
    next_compaction_at: Instant,
}

impl Worker {
    pub fn new(
        index: IndexWriter,
        log: LogDir,
        lengths: Lengths,
        space: Arc<Space>,
        reports: Sender<Result<Report>>,
    ) -> Result<Self> {
        let (segments, dead) = Segments::new(log.clone(), lengths, &index);
        space.reserve_for(index.index().tree().live_bytes(), segments.bytes())?;
        let worker = Self {
            values: Values { reader: Reader::new(log.clone()), reports: reports.clone() },
            index,
            log,
            space,
            segments,
            reports,
            to_delete: Vec::new(),
            compaction: None,
            is_shrinking: false,
            scrub: Scrub::new(),
            next_plan_at: Instant::now() + PLAN_INTERVAL,
            next_compaction_at: Instant::now(),
        };
        worker.report_dead(dead);
        Ok(worker)
    }

    /// Works until the store is dropped, or until something fails.
    pub fn run(&mut self, tasks: &Receiver<Task>) -> Result<()> {
        loop {
            let due = self.next_plan_at.min(self.scrub.due);
            let mut patience =
                if self.is_busy() { Duration::ZERO } else { due.saturating_duration_since(Instant::now()) };
            loop {
                match tasks.recv_timeout(std::mem::take(&mut patience)) {
                    Ok(Task::Delete(segment)) => self.to_delete.push(segment),
                    // A step of the other work follows each checkpoint, or a busy store would never free space.
                    Ok(Task::Checkpoint(table, end)) => break self.checkpoint(&table, end)?,
                    #[cfg(test)]
                    Ok(Task::Finish(done)) => self.finish().map(|()| _ = done.send(()))?,
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
            self.step()?;
        }
    }

    fn is_busy(&self) -> bool {
        !self.to_delete.is_empty() || self.compaction.is_some() || self.is_shrinking
    }

    fn checkpoint(&mut self, table: &Table, end: Position) -> Result<()> {
        debug!("checkpoint started");
        let changes = table.changes.iter().zip(1_usize..).map(|(change, count)| {
            if count.is_multiple_of(CHANGES_PER_REPORT) {
                _ = self.reports.send(Ok(Report::Progress(count as f64 / table.changes.len() as f64)));
            }
            change
        });
        let changed = self.index.apply(changes, end)?;
        let dead = self.segments.after_checkpoint(changed, &self.index)?;
        debug!("checkpoint finished");
        self.report_dead(dead);
        _ = self.reports.send(Ok(Report::Checkpointed));
        self.next_plan_at = Instant::now();
        Ok(())
    }

    fn report_dead(&self, dead: Lengths) {
        if !dead.is_empty() {
            _ = self.reports.send(Ok(Report::Dead(dead)));
        }
    }

    /// Does one step of each kind of work that is due.
    fn step(&mut self) -> Result<()> {
        for segment in self.to_delete.drain(self.to_delete.len().saturating_sub(DELETIONS_PER_STEP)..) {
            // The directory needs no sync: if the file comes back after a power cut, it is found dead again.
            if_exists(fs::remove_file(self.log.path(segment)))?;
        }
        if self.next_plan_at <= Instant::now() {
            self.plan()?;
        } else if self.is_shrinking {
            self.is_shrinking = self.index.shrink()?;
        }
        self.compact()?;
        if self.scrub.due <= Instant::now()
            && let Err(error) = self.scrub.advance(self.index.index(), &self.values)
        {
            self.scrub.due = retry_time(error, "scrub the log")?;
        }
        self.values.reader.close_files();
        Ok(())
    }

    /// Adjusts the disk reserve, and starts a compaction or a copy of the index if one is due.
    fn plan(&mut self) -> Result<()> {
        self.next_plan_at = Instant::now() + PLAN_INTERVAL;
        self.index.seal_incidental_writes()?;
        let index_bytes = self.index.index().tree().live_bytes();
        self.space.reserve_for(index_bytes, self.segments.bytes())?;
        if self.compaction.is_none() && self.next_compaction_at <= Instant::now() {
            // Leave half of the space to the commits that are made meanwhile.
            let available = self.space.available()?;
            let disk_bytes = available.saturating_sub(HEADROOM / 2) / 2;
            let budget = Budget { disk_bytes, index_bytes, is_scarce: self.space.room(0)? < SCARCE_ROOM };
            let sources = self.segments.choose_for_compaction(&self.index, &budget);
            if !sources.is_empty() {
                debug!(segments = sources.len(), "compaction started");
                self.compaction = Some(Compaction::new(sources, available));
            }
        }
        self.is_shrinking = self.index.shrink()?;
        Ok(())
    }

    /// Does a step of the compaction that is under way.
    fn compact(&mut self) -> Result<()> {
        let Some(mut compaction) = self.compaction.take() else { return Ok(()) };
        let moved = match self.copy_values(&mut compaction) {
            Ok(moved) => moved,
            Err(error) => {
                return retry_time(error, "compact the log").map(|time| self.next_compaction_at = time);
            }
        };
        if !moved.is_empty() {
            let position = self.index.checkpoint().position;
            let changed = self.index.apply(moved.iter().map(|(key, value)| (key, value)), position)?;
            let dead = self.segments.after_compaction(changed, &self.index);
            self.report_dead(dead);
        }
        if compaction.is_finished() {
            debug!("compaction finished");
        } else {
            self.compaction = Some(compaction);
        }
        Ok(())
    }

    /// Copies the compaction's next values to a new segment, and returns their new pointers.
    fn copy_values(&mut self, compaction: &mut Compaction) -> Result<Vec<Change>> {
        let values = compaction.advance(self.index.index(), &self.values)?;
        if values.is_empty() {
            return Ok(Vec::new());
        }
        if !compaction.has_room_for(&values, self.space.available()?) {
            // The next plan chooses fewer segments, by the room that is left.
            compaction.abandon();
            return Ok(Vec::new());
        }
        let (segment, salt) = (self.segments.next_compacted(), self.index.checkpoint().salt);
        let (moved, length) = write_segment(&self.log, segment, salt, values, &self.space)
            .inspect_err(|_| self.to_delete.push(segment))?;
        self.segments.add(segment, length);
        Ok(moved)
    }

    #[cfg(test)]
    fn finish(&mut self) -> Result<()> {
        (self.scrub, self.next_plan_at) = (Scrub::new(), Instant::now());
        self.step()?;
        while self.is_busy() {
            self.step()?;
        }
        while self.scrub.due < Instant::now() + 6 * RETRY_INTERVAL {
            self.scrub.advance(self.index.index(), &self.values)?;
        }
        self.values.reader.close_files();
        Ok(())
    }
}

/// Returns when to retry work that has run out of disk space or descriptors. It passes other errors on.
fn retry_time(error: Error, work: &str) -> Result<Instant> {
    match &error {
        Error::DiskFull => {}
        Error::Io(cause) if is_out_of_descriptors(cause) => {}
        _ => return Err(error),
    }
    warn!(%error, "cannot {work} now");
    Ok(Instant::now() + RETRY_INTERVAL)
}
