//! Gives disk space back, which sled seldom does.
//!
//! A tree that is mostly empty is copied, a page at a time, and the copy takes its place. A disk
//! that is nearly full has no room for that, so there the segments that sled has done with are
//! punched out of its file.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::recover::{self, RETIRED};
use super::scan::SegmentScan;
use super::sealer;
use super::shared_tree::{SharedTree, read, write};
use super::space::{SCARCE_ROOM, Space};
use super::tree::Tree;
use crate::store::{Error, Key, Result, Writes, damaged, key};

/// A tree is copied if it takes this many times what it holds, and [`SLACK`] more.
const SPARSE: u64 = 4;
const SLACK: u64 = 8 << 20;
/// The least time between one copy and the next.
const COPY_INTERVAL: Duration = Duration::from_secs(5);
/// How much one step of a copy takes. Such a page is unrelated to the pages that sled keeps its nodes in.
const PAGE_BYTES: usize = 1 << 20;
/// Finding obsolete segments takes a pass over the file, so it waits until the unused space has grown by
/// the live bytes divided by this.
const WORTH_A_SCAN: u64 = 64;
/// The most of sled's pages that are relocated at a time, since checkpoints wait meanwhile.
const MOVES_AT_A_TIME: usize = 8192;

/// Gives disk space back a step at a time, on the checkpoint thread.
pub struct Shrinker {
    space: Arc<Space>,
    copy: Option<Copy>,
    /// The earliest time at which the next copy may start.
    next_copy_at: Instant,
    /// What was still unused when space was last freed in place.
    unfreeable: u64,
}

struct Copy {
    tree: Tree,
    /// The keys below this have been copied.
    next: Key,
}

impl Shrinker {
    pub fn new(space: Arc<Space>) -> Self {
        Self { space, copy: None, next_copy_at: Instant::now(), unfreeable: 0 }
    }

    /// How long [`Self::advance`] can wait.
    pub fn pause(&self) -> Duration {
        if self.copy.is_some() { Duration::ZERO } else { COPY_INTERVAL }
    }

    /// Keeps the copy up to date with writes that the tree has had.
    pub fn repeat(&mut self, writes: &Writes) {
        if let Some(Copy { tree, next }) = &self.copy
            && let Err(error) = tree.write(writes.range::<Key, _>(..next), |_| Ok(()))
        {
            self.give_up(&error);
        }
    }

    /// Does the next step. No checkpoint may be under way. A copy that fails is tried again later.
    pub fn advance(&mut self, shared: &SharedTree) -> Result<()> {
        let outcome = self.copy_page(&read(shared));
        match outcome {
            Ok(None) => {}
            Ok(Some(copy)) => return take_over(copy, shared),
            Err(error @ Error::Damaged(_)) => return Err(error),
            Err(error) => self.give_up(&error),
        }
        self.free_in_place(shared)
    }

    /// Punches holes for obsolete segments, if the disk is nearly full and enough may be gained.
    fn free_in_place(&mut self, shared: &SharedTree) -> Result<()> {
        let unused = || {
            let tree = read(shared);
            tree.disk_bytes().map(|bytes| bytes.saturating_sub(tree.live_bytes()))
        };
        self.unfreeable = self.unfreeable.min(unused()?);
        let is_worthwhile = unused()? > self.unfreeable + read(shared).live_bytes() / WORTH_A_SCAN;
        if !is_worthwhile || self.copy.is_some() || self.space.room(0)? >= SCARCE_ROOM {
            return Ok(());
        }
        let sparse_records = punch_obsolete(shared)?;
        if sparse_records > 0 {
            sealer::relocate_pages(&read(shared), &self.space, sparse_records.min(MOVES_AT_A_TIME))?;
            punch_obsolete(shared)?;
        }
        self.unfreeable = if sparse_records > MOVES_AT_A_TIME { 0 } else { unused()? };
        Ok(())
    }

    /// Copies the next page, starting a copy if one is due. Returns the copy once it is complete and
    /// synced.
    fn copy_page(&mut self, tree: &Tree) -> Result<Option<Tree>> {
        let copied = self.copy.as_ref().map_or(0, |copy| copy.tree.live_bytes());
        let fits = self.space.free()? > 2 * tree.live_bytes().saturating_sub(copied) + SLACK;
        let is_sparse = tree.disk_bytes()? >= SPARSE * tree.live_bytes() + SLACK;
        let copy = match &mut self.copy {
            Some(copy) if fits => copy,
            Some(_) => return Err(Error::DiskFull),
            None if fits && is_sparse && self.next_copy_at <= Instant::now() => {
                debug!("shrinking started");
                self.copy.insert(Copy { tree: recover::successor(&tree.directory)?, next: Key::new() })
            }
            None => return Ok(None),
        };
        let (mut page, mut bytes) = (Writes::new(), 0);
        for stored in tree.range_from(&copy.next) {
            let (key, head) = stored?;
            let value = tree.whole(&key, &head)?;
            bytes += key.len() + value.len();
            copy.next = key::after(&key);
            page.insert(key.to_vec(), Some(value.into()));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        copy.tree.reserve(page.iter(), |_| Ok(()))?;
        copy.tree.write(page.iter(), |_| Ok(()))?;
        if bytes >= PAGE_BYTES {
            return Ok(None);
        }
        copy.tree.finish(tree.known_next_log()?)?;
        self.next_copy_at = Instant::now() + COPY_INTERVAL;
        Ok(self.copy.take().map(|copy| copy.tree))
    }

    fn give_up(&mut self, error: &Error) {
        warn!(%error, "cannot give disk space back now");
        self.next_copy_at = Instant::now() + 12 * COPY_INTERVAL;
        _ = self.copy.take().map(|copy| copy.tree.destroy());
    }
}

/// Punches holes for the obsolete segments. Returns how many live records are in half-empty ones.
fn punch_obsolete(shared: &SharedTree) -> Result<usize> {
    let scan = SegmentScan::of(&read(shared).file)?;
    // Even a read can make sled write, and so take an obsolete segment into use.
    let tree = write(shared);
    scan.confirmed_seal()
        .ok_or_else(|| damaged(recover::describe_damage(&tree.directory.join("db"), &scan)))?;
    if let Err(error) = tree.punch(&scan.obsolete) {
        warn!(%error, "cannot give disk space back now");
    }
    Ok(scan.sparse_records)
}

/// Replaces the tree with its copy. It needs no new file descriptor to succeed, since clients may have
/// taken them all.
fn take_over(copy: Tree, shared: &SharedTree) -> Result<()> {
    let mut old = std::mem::replace(&mut *write(shared), copy);
    let retired = old.directory.with_extension(RETIRED);
    _ = fs::remove_dir_all(&retired);
    fs::rename(&old.directory, &retired)?;
    old.parent.sync_all()?;
    old.directory = retired;
    if let Err(error) = old.destroy() {
        warn!(%error, "cannot remove the store's old files");
    }
    debug!("shrinking finished");
    Ok(())
}
