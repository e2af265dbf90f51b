//! Gives back the disk space of the index, which sled seldom does.
//!
//! A tree that is mostly empty is copied a step at a time, and the copy takes its place.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::Index;
use crate::store::sled::space::Space;
use crate::store::sled::tree::Tree;
use crate::store::sled::tree::recover::{self, RETIRED};
use crate::store::{Error, Key, Result, key};

/// A tree is copied if it takes this many times what it holds, and [`SLACK`] more.
const SPARSE: u64 = 5;
const SLACK: u64 = 4 << 20;
/// A new tree takes up to this many times what it holds.
const COPY_AMPLIFICATION: u64 = 3;
/// The least time between one copy and the next.
const COPY_INTERVAL: Duration = Duration::from_secs(5);
/// How long to wait after a copy has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const BYTES_PER_STEP: usize = 256 << 10;

/// Replaces a sparse tree with a copy.
pub struct Shrinker {
    space: Arc<Space>,
    copy: Option<Copy>,
    /// The earliest time at which the next copy may start.
    next_copy_at: Instant,
}

struct Copy {
    tree: Tree,
    /// The keys below this have been copied.
    next: Key,
}

impl Shrinker {
    pub fn new(space: Arc<Space>) -> Self {
        Self { space, copy: None, next_copy_at: Instant::now() }
    }

    /// Keeps the copy up to date with a write to the tree.
    pub fn repeat(&mut self, key: &[u8], value: Option<&[u8]>) {
        if let Some(copy) = self.copy.as_ref().filter(|copy| key < &copy.next[..])
            && let Err(error) = copy.tree.set(key, value)
        {
            self.give_up(&error);
        }
    }

    /// Does the next step, and returns whether a copy is under way. A copy that fails is tried again later.
    pub fn advance(&mut self, index: &Index) -> Result<bool> {
        let outcome = self.copy_some(&index.tree());
        match outcome {
            Ok(None) => {}
            Ok(Some(copy)) => take_over(copy, index)?,
            Err(error @ Error::Damaged(_)) => return Err(error),
            Err(error) => self.give_up(&error),
        }
        Ok(self.copy.is_some())
    }

    /// Copies the next keys, starting a copy if one is due. Returns the copy once it is complete and synced.
    fn copy_some(&mut self, tree: &Tree) -> Result<Option<Tree>> {
        let left =
            tree.live_bytes().saturating_sub(self.copy.as_ref().map_or(0, |copy| copy.tree.live_bytes()));
        let fits = self.space.free()? > COPY_AMPLIFICATION * left + SLACK;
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
        let mut bytes = 0;
        // Each key is looked up anew, since sled evicts pages by the number of lookups.
        while let Some((key, value)) = tree.range(copy.next.clone()..).next().transpose()? {
            copy.tree.set(&key, Some(&value))?;
            copy.next = key::after(&key);
            bytes += key.len() + value.len();
            if bytes >= BYTES_PER_STEP {
                return Ok(None);
            }
        }
        copy.tree.finish()?;
        self.next_copy_at = Instant::now() + COPY_INTERVAL;
        Ok(self.copy.take().map(|copy| copy.tree))
    }

    fn give_up(&mut self, error: &Error) {
        warn!(%error, "cannot shrink the index now");
        self.next_copy_at = Instant::now() + RETRY_INTERVAL;
        _ = self.copy.take().map(|copy| copy.tree.destroy());
    }
}

/// Replaces the tree with its copy. It needs no new file descriptor, since clients may have taken them all,
/// unless it has to remove a retired tree that an earlier call has left.
fn take_over(copy: Tree, index: &Index) -> Result<()> {
    let mut old = std::mem::replace(&mut *index.tree_exclusively(), copy);
    let retired = old.directory.with_extension(RETIRED);
    _ = fs::remove_dir_all(&retired);
    fs::rename(&old.directory, &retired)?;
    old.parent.sync_all()?;
    old.directory = retired;
    if let Err(error) = old.destroy() {
        warn!(%error, "cannot remove the index's old files");
    }
    debug!("shrinking finished");
    Ok(())
}
