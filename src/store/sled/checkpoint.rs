//! The thread that moves a full log's writes into sled, and is the only one to write there.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::JoinHandle;

use itertools::Itertools;
use tracing::debug;

use super::LOG_WEIGHT;
use super::log::Log;
use super::sealer::{self, Sealer};
use super::shrink::Shrinker;
use super::space::Space;
use super::tree::Tree;
use crate::store::{Result, Writes};

/// What a write takes in memory beside its bytes.
const WRITE_OVERHEAD: usize = 96;
const WRITES_PER_REPORT: usize = 64;

pub fn weight(writes: &Writes) -> usize {
    writes.iter().map(|(key, value)| WRITE_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len)).sum()
}

pub type SharedTree = Arc<RwLock<Tree>>;

pub fn read(tree: &SharedTree) -> RwLockReadGuard<'_, Tree> {
    tree.read().expect("nothing panics with the lock")
}

pub fn write(tree: &SharedTree) -> RwLockWriteGuard<'_, Tree> {
    tree.write().expect("nothing panics with the lock")
}

pub struct Checkpoints {
    tree: SharedTree,
    /// Those of the checkpoint under way.
    writes: Arc<Writes>,
    written: usize,
    /// The [`weight`] of those.
    pub weight: usize,
    /// The other log, unless the checkpoint has it.
    spare: Option<Log>,
    /// The log of a checkpoint that has yet to be released.
    held: Option<Log>,
    reports: Receiver<Result<Report>>,
    /// Dropped before the thread is joined, which ends it.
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

    /// Where [`Self::writes`] has a key, this may be half written.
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

    /// The log comes back as the spare, some time after [`Self::release`].
    pub fn hold(&mut self, log: Log, writes: Writes) {
        (self.weight, self.writes, self.written) = (weight(&writes), Arc::new(writes), 0);
        self.held = Some(log);
    }

    /// Spares sled what the newer log deletes. Those writes have to be synced before the release.
    pub fn cancel(&mut self, newer: &Writes) {
        if let Some(held) = Arc::get_mut(&mut self.writes).filter(|_| self.held.is_some()) {
            newer.iter().filter(|(_, value)| value.is_none()).for_each(|(key, _)| _ = held.remove(key));
        }
    }

    pub fn release(&mut self) {
        if let Some(log) = self.held.take() {
            // If the thread has failed, its report says so.
            _ = self.tasks.send((log, self.writes.clone()));
        }
    }

    /// Returns when this share of the checkpoint is done. From 1 on, there is then a spare log.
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
            Err(RecvTimeoutError::Timeout) => sealer::seal_strays(&read(tree), space)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        shrinker.advance(tree)?;
    }
}
