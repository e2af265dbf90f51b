//! Gives disk space back, which sled seldom does: a tree that is mostly empty is copied, a page at
//! a time, and the copy takes its place.
//!
//! Trees are in directories `sled.N`. The lowest number is the one that counts, so the step that
//! makes a copy take over is one rename of the old directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tracing::warn;

use super::checkpoint::{SharedTree, read};
use super::tree::Tree;
use crate::store::{Key, Result, Writes, damaged, key};

/// A tree is copied if it takes this many times what it holds, and [`SLACK`] more.
const SPARSE: u64 = 4;
const SLACK: u64 = 8 << 20;
/// Between one copy and the next.
const REST: Duration = Duration::from_secs(5);
const PAGE_BYTES: usize = 1 << 20;

const RETIRED: &str = "old";

/// Deletes what a copy that was cut short has left.
pub fn open_current(directory: &Path) -> Result<Tree> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let trees = paths.iter().filter(|path| path.file_stem().is_some_and(|stem| stem == "sled"));
    let current =
        directory.join(format!("sled.{}", trees.clone().filter_map(|path| number(path)).min().unwrap_or(0)));
    let tree = Tree::open(&current)?;
    let is_leftover =
        |path: &&PathBuf| number(path).is_some() || path.extension().is_some_and(|it| it == RETIRED);
    trees.filter(|path| **path != current).filter(is_leftover).try_for_each(fs::remove_dir_all)?;
    Ok(tree)
}

fn number(tree: &Path) -> Option<u64> {
    tree.extension()?.to_str()?.parse().ok()
}

pub struct Shrinker {
    copy: Option<Copy>,
    rested_at: Instant,
}

struct Copy {
    tree: Tree,
    /// The keys below this have been copied.
    next: Key,
}

impl Shrinker {
    pub fn new() -> Self {
        Self { copy: None, rested_at: Instant::now() }
    }

    /// How long [`Self::advance`] can wait.
    pub fn pause(&self) -> Duration {
        if self.copy.is_some() { Duration::ZERO } else { REST }
    }

    /// Keeps the copy up to date with writes that the tree has had.
    pub fn repeat(&mut self, writes: &Writes) {
        if let Some(Copy { tree, next }) = &self.copy
            && let Err(error) = tree.write(writes.range::<Key, _>(..next))
        {
            self.give_up(&error);
        }
    }

    /// The tree must not be in the midst of a checkpoint. A copy that fails is tried again later.
    pub fn advance(&mut self, shared: &SharedTree) -> Result<()> {
        let outcome = self.copy_page(&read(shared));
        match outcome {
            Ok(None) => Ok(()),
            Ok(Some(copy)) => take_over(copy, shared),
            Err(error) => {
                self.give_up(&error);
                Ok(())
            }
        }
    }

    /// Returns the copy once it is whole and synced.
    fn copy_page(&mut self, tree: &Tree) -> Result<Option<Tree>> {
        let copy = match &mut self.copy {
            Some(copy) => copy,
            None if Instant::now() < self.rested_at
                || tree.disk_bytes()? < SPARSE * tree.live_bytes() + SLACK =>
            {
                return Ok(None);
            }
            None => self.copy.insert(Copy::of(tree)?),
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
        copy.tree.reserve(page.iter())?;
        copy.tree.write(page.iter())?;
        if bytes >= PAGE_BYTES {
            return Ok(None);
        }
        copy.tree.complete(tree.next_log()?.ok_or_else(|| damaged("sled has lost its place in the log"))?)?;
        self.rested_at = Instant::now() + REST;
        Ok(self.copy.take().map(|copy| copy.tree))
    }

    fn give_up(&mut self, error: &crate::store::Error) {
        warn!(%error, "cannot give disk space back now");
        self.rested_at = Instant::now() + 12 * REST;
        _ = self.copy.take().map(|copy| copy.tree.destroy());
    }
}

impl Copy {
    fn of(tree: &Tree) -> Result<Self> {
        let directory =
            tree.directory.with_extension(number(&tree.directory).map_or(0, |old| old + 1).to_string());
        if directory.try_exists()? {
            fs::remove_dir_all(&directory)?;
        }
        Ok(Self { tree: Tree::open(&directory)?, next: Key::new() })
    }
}

fn take_over(copy: Tree, shared: &SharedTree) -> Result<()> {
    let mut old = std::mem::replace(&mut *shared.write().expect("nothing panics with the lock"), copy);
    let retired = old.directory.with_extension(RETIRED);
    fs::rename(&old.directory, &retired)?;
    File::open(retired.join(".."))?.sync_all()?;
    old.directory = retired;
    old.destroy()
}
