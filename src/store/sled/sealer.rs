//! Seals a tree at intervals while it is written to.
//!
//! sled reuses a segment before what replaces it is synced, which would destroy the state that the last
//! seal describes. It frees nothing while a thread holds a `crossbeam_epoch` pin, so a [`Sealer`] keeps one
//! from one seal to the next.

use crossbeam_epoch::{Guard, pin};

use super::log::Tag;
use super::space::Space;
use super::tree::{PART_BYTES, Tree};
use crate::store::Result;

/// A seal follows this many moved bytes, because sled frees neither memory nor disk between seals.
const BYTES_PER_SEAL: usize = 5 << 20;
const BYTES_PER_SEAL_WHILE_SCARCE: usize = 1 << 20;
/// sled rewrites pages as they empty, so it may write this many times the bytes that move.
const AMPLIFICATION: usize = 8;
/// About how many bytes sled writes to relocate one page.
const BYTES_PER_MOVE: usize = 2 * PART_BYTES;
/// Even small changes make sled move other pages, so the free space is looked at this often.
const CHANGES_PER_LOOK: usize = 128;
/// How many garbage collections follow a seal. Each frees a few hundred objects.
const COLLECTIONS: usize = 100;

/// Counts the bytes that move in a tree, by being written, removed or relocated, and seals it whenever they
/// reach a limit.
pub struct Sealer<'a> {
    tree: &'a Tree,
    space: &'a Space,
    log: Tag,
    moved: usize,
    limit: usize,
    changes: usize,
    epoch: Guard,
}

impl<'a> Sealer<'a> {
    /// Starts on the writes of the log with this tag.
    pub fn begin(tree: &'a Tree, space: &'a Space, log: Tag) -> Result<Self> {
        Ok(Self { tree, space, log, moved: 0, limit: prepare(space)?, changes: 0, epoch: pin() })
    }

    /// Counts a change to the tree. sled frees segments more slowly than removals empty them, so its file
    /// would grow as it is emptied. While there is no room for that, this relocates pages to keep up.
    pub fn count(&mut self, bytes: usize) -> Result<()> {
        if self.limit == BYTES_PER_SEAL_WHILE_SCARCE {
            self.relocate_pages((self.moved % BYTES_PER_MOVE + bytes) / BYTES_PER_MOVE)?;
        }
        self.add(bytes)
    }

    fn relocate_pages(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.tree.relocate_page().and_then(|()| self.add(BYTES_PER_MOVE)))
    }

    fn add(&mut self, bytes: usize) -> Result<()> {
        (self.moved, self.changes) = (self.moved + bytes, self.changes + 1);
        if self.moved >= self.limit || self.changes.is_multiple_of(CHANGES_PER_LOOK) && !is_ample(self.space)?
        {
            self.seal(self.log)?;
            (self.moved, self.limit) = (0, prepare(self.space)?);
        }
        Ok(())
    }

    /// Writes the seal which says that the tree has all of the log's writes.
    pub fn finish(mut self) -> Result<()> {
        self.seal(self.log.wrapping_add(1))
    }

    fn seal(&mut self, next_log: Tag) -> Result<()> {
        self.tree.seal(next_log)?;
        self.epoch.repin_after(|| (0..COLLECTIONS).for_each(|_| pin().flush()));
        Ok(())
    }
}

/// Whether the disk has room for the full interval between seals.
fn is_ample(space: &Space) -> Result<bool> {
    Ok(space.free()? > (AMPLIFICATION * BYTES_PER_SEAL) as u64)
}

/// Returns how many bytes may move before the next seal, and frees disk for them from the reserve file if
/// need be. It does not fail if the reserve is too small.
fn prepare(space: &Space) -> Result<usize> {
    let limit = if is_ample(space)? { BYTES_PER_SEAL } else { BYTES_PER_SEAL_WHILE_SCARCE };
    space.claim((AMPLIFICATION * limit) as u64)?;
    Ok(limit)
}

/// A sealer for a tree on which no checkpoint is under way.
fn between_logs<'a>(tree: &'a Tree, space: &'a Space) -> Result<Sealer<'a>> {
    Sealer::begin(tree, space, tree.known_next_log()?)
}

/// Seals what reads have made sled write: they can split and merge pages.
pub fn seal_incidental_writes(tree: &Tree, space: &Space) -> Result<()> {
    if tree.flush_if_dirty()? {
        let mut sealer = between_logs(tree, space)?;
        sealer.seal(sealer.log)?;
    }
    Ok(())
}

/// Relocates `count` pages out of half-empty segments, and seals the tree.
pub fn relocate_pages(tree: &Tree, space: &Space, count: usize) -> Result<()> {
    let mut sealer = between_logs(tree, space)?;
    sealer.relocate_pages(count)?;
    sealer.seal(sealer.log)
}
