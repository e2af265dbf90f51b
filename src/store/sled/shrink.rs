//! Gives disk space back, which sled seldom does.
//!
//! A tree that is mostly empty is copied, a page at a time, and the copy takes its place. A disk
//! that is nearly full has no room for that, so there the segments that sled has done with are
//! punched out of its file.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::checkpoint::{SharedTree, read, write};
use super::recover::{self, RETIRED};
use super::scan::SegmentScan;
use super::sealer;
use super::space::Space;
use super::tree::Tree;
use super::{SCARCE_ROOM, Writes};
use crate::store::{Error, Key, Result, damaged, key};

/// A tree is copied if it takes this many times what it holds, and [`SLACK`] more.
const SPARSE: u64 = 4;
const SLACK: u64 = 8 << 20;
/// Between one copy and the next.
const REST: Duration = Duration::from_secs(5);
const PAGE_BYTES: usize = 1 << 20;
/// Finding spent segments takes a pass over the file, so it waits for this share to be unused.
const WORTH_A_SCAN: u64 = 64;
/// Checkpoints wait meanwhile.
const MOVES_AT_A_TIME: usize = 8192;

pub struct Shrinker {
    space: Arc<Space>,
    copy: Option<Copy>,
    rested_at: Instant,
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
        Self { space, copy: None, rested_at: Instant::now(), unfreeable: 0 }
    }

    /// How long [`Self::advance`] can wait.
    pub fn pause(&self) -> Duration {
        if self.copy.is_some() { Duration::ZERO } else { REST }
    }

    /// Keeps the copy up to date with writes that the tree has had.
    pub fn repeat(&mut self, writes: &Writes) {
        if let Some(Copy { tree, next }) = &self.copy
            && let Err(error) = tree.write(writes.range::<Key, _>(..next), |_| Ok(()))
        {
            self.give_up(&error);
        }
    }

    /// The tree must not be in the midst of a checkpoint. A copy that fails is tried again later.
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
        let stragglers = punch_spent(shared)?;
        if stragglers > 0 {
            sealer::move_stragglers(&read(shared), &self.space, stragglers.min(MOVES_AT_A_TIME))?;
            punch_spent(shared)?;
        }
        self.unfreeable = if stragglers > MOVES_AT_A_TIME { 0 } else { unused()? };
        Ok(())
    }

    /// Returns the copy once it is whole and synced.
    fn copy_page(&mut self, tree: &Tree) -> Result<Option<Tree>> {
        let copied = self.copy.as_ref().map_or(0, |copy| copy.tree.live_bytes());
        let fits = self.space.free()? > 2 * tree.live_bytes().saturating_sub(copied) + SLACK;
        let is_sparse = tree.disk_bytes()? >= SPARSE * tree.live_bytes() + SLACK;
        let copy = match &mut self.copy {
            Some(copy) if fits => copy,
            Some(_) => return Err(Error::DiskFull),
            None if fits && is_sparse && self.rested_at <= Instant::now() => {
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
        self.rested_at = Instant::now() + REST;
        Ok(self.copy.take().map(|copy| copy.tree))
    }

    fn give_up(&mut self, error: &Error) {
        warn!(%error, "cannot give disk space back now");
        self.rested_at = Instant::now() + 12 * REST;
        _ = self.copy.take().map(|copy| copy.tree.destroy());
    }
}

/// Returns how many records keep further segments from being spent.
fn punch_spent(shared: &SharedTree) -> Result<usize> {
    let scan = SegmentScan::of(&read(shared).file)?;
    // Even a read can make sled write, and so take a spent segment into use.
    let tree = write(shared);
    scan.confirmed_seal().ok_or_else(|| damaged(recover::complaint(&tree.directory.join("db"), &scan)))?;
    if let Err(error) = tree.punch(&scan.spent) {
        warn!(%error, "cannot give disk space back now");
    }
    Ok(scan.stragglers)
}

/// It opens no file that it cannot do without, since clients may have taken every descriptor.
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
