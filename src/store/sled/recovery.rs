//! Finds out what a store's files hold as it opens, and creates those of a new store.
//!
//! It reads the index and the end of the log, but of the other segments only their lengths. It changes nothing
//! until all of that has proved intact.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::index::metadata::{self, CHECKPOINT_KEY, Checkpoint, Metadata, Usage};
use super::index::{self, Index};
use super::log::{Lengths, LogDir, Position, Replay, SegmentId};
use super::space::Space;
use super::tree::recover::{self, Examined};
use crate::store::{Result, damaged};

/// The state of a store at its last commit.
pub struct Recovered {
    pub index: Index,
    pub checkpoint: Checkpoint,
    pub usage: BTreeMap<SegmentId, Usage>,
    pub lengths: Lengths,
    /// The commits after the checkpoint.
    pub replay: Replay,
}

/// Recovers the store in a locked directory, and first creates it if there is none.
pub fn recover(store: &Path, space: &Space) -> Result<Recovered> {
    let log = LogDir::of(store);
    if recover::current(store, index::STEM)?.is_none() {
        create(store, &log)?;
    }
    let directory = index::directory(store)?;
    let (examined, entries) = Examined::new(directory.clone(), metadata::is_key)?;
    let mut metadata = Metadata::default();
    let is_valid = entries.iter().all(|(key, value)| metadata.add(key, value).is_some());
    let checkpoint = metadata
        .checkpoint
        .filter(|_| is_valid)
        .ok_or_else(|| damaged(metadata::describe_bad(&directory)))?;

    let lengths = log.list()?;
    let mut replay = Replay::tail(&log, &lengths, checkpoint.position, Some(checkpoint.salt))?;
    if let Some(fault) =
        metadata.check_segments(&log, &lengths).into_iter().chain(replay.faults.drain(..)).next()
    {
        return Err(damaged(fault));
    }

    // Remove the trees that an interrupted copy has left. The sync makes sure that the rename which ended the
    // last copy is durable, before anything relies on it.
    std::fs::File::open(store)?.sync_all()?;
    recover::remove_others(store, index::STEM, Some(&directory))?;
    space.claim(0)?;
    let index = Index::new(examined.open(space)?);
    Ok(Recovered { index, checkpoint, usage: metadata.usage, lengths, replay })
}

/// Creates an empty store. It exists once its index does, so the log comes first.
fn create(store: &Path, log: &LogDir) -> Result<()> {
    let directory = index::directory(store)?;
    if log.is_used()? {
        return Err(damaged(format_args!("{} is missing", directory.join("db").display())));
    }
    log.create()?;
    let checkpoint =
        Checkpoint { salt: getrandom::u64().map_err(io::Error::other)?, position: Position::default() };
    recover::install(&directory, |tree| tree.set(CHECKPOINT_KEY, Some(&checkpoint.encode())))
}
