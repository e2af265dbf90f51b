//! The store's background thread, and the messages between it and the store's own thread.
//!
//! The thread makes checkpoints. Between them it deletes dead segments, compacts sparse ones, shrinks the
//! index and scrubs, each in short steps. No other thread writes to the index.

mod compaction;
mod scrub;
mod segments;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use self::worker::Worker;
use super::encoding::Pointer;
use super::index::IndexWriter;
use super::log::{Lengths, LogDir, Position, Reader, SegmentId};
use super::space::Space;
use super::table::Table;
use crate::store::{Error, Key, Result};

/// What the store asks of the thread.
pub enum Task {
    /// Move the table, which ends at this position of the log, into the index.
    Checkpoint(Arc<Table>, Position),
    /// Delete a segment that was reported dead.
    Delete(SegmentId),
    /// Do all the background work that is possible without waiting, and then reply.
    #[cfg(test)]
    Finish(Sender<()>),
}

/// What the thread tells the store.
pub enum Report {
    /// The checkpoint has moved this share of its table.
    Progress(f64),
    /// The checkpoint is durable.
    Checkpointed,
    /// Nothing points to these segments any more. The thread does not delete them by itself, because the store
    /// may be about to follow a pointer that it has read earlier.
    Dead(Lengths),
    /// A value in the index is damaged. That is harmless if a recent commit has replaced or deleted it.
    BadValue(Key, Error),
}

/// The store's handle on the thread.
pub struct Background {
    reports: Receiver<Result<Report>>,
    /// It is dropped before the thread is joined, which ends the thread.
    tasks: Sender<Task>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Background {
    /// Starts the thread on a log that has these segments.
    pub fn start(index: IndexWriter, log: LogDir, lengths: Lengths, space: Arc<Space>) -> Result<Self> {
        let ((tasks, inbox), (outbox, reports)) = (channel(), channel());
        let mut worker = Worker::new(index, log, lengths, space, outbox.clone())?;
        let thread = std::thread::Builder::new().name("checkpoint".into()).spawn(move || {
            if let Err(error) = worker.run(&inbox) {
                _ = outbox.send(Err(error));
            }
        })?;
        Ok(Self { reports, tasks, _thread: JoinOnDrop(Some(thread)) })
    }

    pub fn send(&self, task: Task) {
        // If the thread has failed, its report says so.
        _ = self.tasks.send(task);
    }

    /// Returns the next report, if one comes in time. Fails if the thread has failed.
    pub fn receive(&self, patience: Duration) -> Result<Option<Report>> {
        match self.reports.recv_timeout(patience) {
            Ok(report) => report.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(io::Error::other("its background thread has ended").into())
            }
        }
    }
}

/// Reads values on the background thread, and reports those that are damaged.
struct Values {
    reader: Reader,
    reports: Sender<Result<Report>>,
}

impl Values {
    /// Returns `None` for a value that is damaged.
    fn read(&self, key: &Key, pointer: Pointer) -> Result<Option<Vec<u8>>> {
        match self.reader.read(pointer) {
            Err(error @ Error::Damaged(_)) => {
                _ = self.reports.send(Ok(Report::BadValue(key.clone(), error)));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
