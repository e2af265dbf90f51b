//! Checkpoints: a thread moves a full log's writes into sled. No other thread writes to sled.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::thread::JoinHandle;

use itertools::Itertools;
use tracing::debug;

use super::log::Log;
use super::sealer::{self, Sealer};
use super::shared_tree::{SharedTree, read};
use super::shrink::Shrinker;
use super::space::Space;
use super::tree::Tree;
use crate::store::{Result, Writes};

/// What a write takes in memory beside its bytes.
const WRITE_OVERHEAD: usize = 96;
/// A log is replaced when its writes have this [`weight`]. Memory holds those of two logs.
pub const LOG_WEIGHT: usize = 6 << 20;
const WRITES_PER_REPORT: usize = 64;

/// About how many bytes of memory the writes take.
pub fn weight(writes: &Writes) -> usize {
    writes.iter().map(|(key, value)| WRITE_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len)).sum()
}

/// The store's handle on the checkpoint thread.
pub struct Checkpoints {
    tree: SharedTree,
    /// The writes of the checkpoint that is held or under way.
    writes: Arc<Writes>,
    /// How many of `writes` have reached sled.
    written: usize,
    /// The [`weight`] of `writes`.
    pub weight: usize,
    /// The log that is not in use, once its checkpoint has finished.
    spare: Option<Log>,
    /// The log of a checkpoint that has yet to be released.
    held: Option<Log>,
    reports: Receiver<Result<Report>>,
    /// Sends checkpoints to the thread. It is dropped before the thread is joined, which ends the thread.
    tasks: Sender<(Log, Arc<Writes>)>,
    _thread: JoinOnDrop,
}

enum Report {
    Written(usize),
    Done(Log),
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Checkpoints {
    pub fn start(tree: Tree, space: Arc<Space>) -> io::Result<Self> {
        let (tree, (tasks, inbox), (outbox, reports)) = (Arc::new(RwLock::new(tree)), channel(), channel());
        let shared = tree.clone();
        let thread = std::thread::Builder::new().name("checkpoint".into()).spawn(move || {
            if let Err(error) = serve(&shared, &space, &inbox, &outbox) {
                _ = outbox.send(Err(error));
            }
        })?;
        let _thread = JoinOnDrop(Some(thread));
        Ok(Self {
            tree,
            writes: Arc::default(),
            written: 0,
            weight: 0,
            spare: None,
            held: None,
            reports,
            tasks,
            _thread,
        })
    }

    /// Locks the tree for reading. A key that [`Self::writes`] has may be only half written there.
    pub fn tree(&self) -> RwLockReadGuard<'_, Tree> {
        read(&self.tree)
    }

    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    pub fn add_spare(&mut self, log: Log) {
        self.spare = Some(log);
    }

    pub fn take_spare(&mut self) -> Option<Log> {
        self.spare.take()
    }

    /// Takes a full log and its writes, and holds their checkpoint back until [`Self::release`]. When the
    /// checkpoint has finished, the log becomes the spare.
    pub fn hold(&mut self, log: Log, writes: Writes) {
        (self.weight, self.writes, self.written) = (weight(&writes), Arc::new(writes), 0);
        self.held = Some(log);
    }

    /// Drops the held writes that the newer log deletes, so that they never reach sled. The deletions
    /// have to be synced before the release.
    pub fn cancel(&mut self, newer: &Writes) {
        if let Some(held) = Arc::get_mut(&mut self.writes).filter(|_| self.held.is_some()) {
            newer.iter().filter(|(_, value)| value.is_none()).for_each(|(key, _)| _ = held.remove(key));
        }
    }

    /// Starts the checkpoint that is held, if there is one.
    pub fn release(&mut self) {
        if let Some(log) = self.held.take() {
            // If the thread has failed, its report says so.
            _ = self.tasks.send((log, self.writes.clone()));
        }
    }

    /// Waits until this fraction of the running checkpoint is done. With 1 or more it waits for the end,
    /// after which there is a spare log.
    pub fn wait_for_progress(&mut self, share: f64) -> Result<()> {
        while self.spare.is_none() && self.held.is_none() {
            let is_behind = share >= 1.0 || (self.written as f64) < share * self.writes.len() as f64;
            let report = match self.reports.try_recv() {
                Ok(report) => report,
                Err(_) if is_behind => self.reports.recv().map_err(io::Error::other)?,
                Err(_) => break,
            };
            match report? {
                Report::Written(writes) => self.written += writes,
                Report::Done(log) => (self.spare, self.writes, self.weight) = (Some(log), Arc::default(), 0),
            }
        }
        Ok(())
    }
}

/// The checkpoint thread's loop. Between checkpoints it gives disk space back.
fn serve(
    tree: &SharedTree,
    space: &Arc<Space>,
    tasks: &Receiver<(Log, Arc<Writes>)>,
    reports: &Sender<Result<Report>>,
) -> Result<()> {
    let mut shrinker = Shrinker::new(space.clone());
    loop {
        match tasks.recv_timeout(shrinker.pause()) {
            Ok((mut log, writes)) => {
                debug!("checkpoint started");
                let tree = read(tree);
                let mut sealer = Sealer::begin(&tree, space, log.tag())?;
                // Reserving all at once would fill a segment with waste, and sled would move its pages.
                let mut ahead = writes.iter();
                tree.reserve(ahead.by_ref().take(WRITES_PER_REPORT), |bytes| sealer.count(bytes))?;
                for slice in &writes.iter().chunks(WRITES_PER_REPORT) {
                    tree.reserve(ahead.by_ref().take(WRITES_PER_REPORT), |bytes| sealer.count(bytes))?;
                    tree.write(slice, |bytes| sealer.count(bytes))?;
                    _ = reports.send(Ok(Report::Written(WRITES_PER_REPORT)));
                }
                sealer.finish()?;
                log.recycle(LOG_WEIGHT)?;
                debug!("checkpoint finished");
                _ = reports.send(Ok(Report::Done(log)));
                shrinker.repeat(&writes);
            }
            Err(RecvTimeoutError::Timeout) => sealer::seal_incidental_writes(&read(tree), space)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        shrinker.advance(tree)?;
    }
}
