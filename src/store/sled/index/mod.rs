//! The index: every key as of the last checkpoint, with its value or a pointer to it, kept in sled.
//!
//! sled takes memory and time at each start for each of its keys, so one of its values is a block of many
//! entries.
//!
//! | Key in sled | Value |
//! |---|---|
//! | `b` key | The [`block`] with the entries after the previous block's key, up to and including this key |
//! | `c` | The block with the entries after those |
//! | `m` | [Fields](super::encoding): the salt, and the segment and offset at which a replay starts |
//! | `u` segment | Fields: the segment's live bytes, and the length that it must have. The id is 8 bytes, big-endian |
//!
//! Other keys are kept as they are, so that later releases can add some.

pub mod block;
pub mod metadata;
mod shrink;
mod writer;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use self::block::{Block, Entry};
pub use self::writer::IndexWriter;
use super::encoding::Value;
use super::tree::{Tree, recover};
use crate::store::{Key, Result, damaged};

/// The name of the index's directory, without the number that follows it.
pub const STEM: &str = "index";

/// The directory of a store's index. If it has none, this is where its first belongs.
pub fn directory(store: &Path) -> io::Result<PathBuf> {
    Ok(recover::current(store, STEM)?.unwrap_or_else(|| store.join(STEM).with_extension("0")))
}

/// A handle for reading the index, which threads share.
///
/// A read holds the lock for one block at a time. The [`IndexWriter`] takes it exclusively while it splits or
/// merges a block, which takes several of sled's operations.
#[derive(Clone)]
pub struct Index(Arc<RwLock<Tree>>);

impl Index {
    pub fn new(tree: Tree) -> Self {
        Self(Arc::new(RwLock::new(tree)))
    }

    pub fn tree(&self) -> RwLockReadGuard<'_, Tree> {
        self.0.read().expect("nothing panics with the lock")
    }

    fn tree_exclusively(&self) -> RwLockWriteGuard<'_, Tree> {
        self.0.write().expect("nothing panics with the lock")
    }

    /// Reads the block that would hold `key`. If sled has none, that is an empty last block.
    fn block_for(&self, key: &[u8]) -> Result<Block> {
        let tree = self.tree();
        let Some((name, bytes)) = tree.range(block::names_from(key)).next().transpose()? else {
            return Ok(Block { name: block::LAST.into(), entries: Vec::new() });
        };
        Block::decode(&name, &bytes)
            .ok_or_else(|| damaged(format_args!("{} has a bad block", tree.path().display())))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.block_for(key)?.entries.into_iter().find(|(found, _)| found == key).map(|(_, value)| value))
    }

    /// Reads the entries from `key` to the end of its block. Also returns the key at which to go on, unless
    /// that block is the last.
    pub fn entries_from(&self, key: &Key) -> Result<(Vec<Entry>, Option<Key>)> {
        let mut block = self.block_for(key)?;
        block.entries.retain(|(found, _)| found >= key);
        let next = block.next_key();
        Ok((block.entries, next))
    }

    /// Iterates over the entries in a range. It ends after an error.
    pub fn range(&self, keys: Range<&Key>) -> impl Iterator<Item = Result<Entry>> {
        let (mut entries, mut next) = (Vec::<Entry>::new().into_iter(), Some(keys.start.clone()));
        std::iter::from_fn(move || {
            loop {
                if let Some(entry) = entries.next() {
                    return (entry.0 < *keys.end).then_some(Ok(entry));
                }
                match self.entries_from(&next.take().filter(|next| next < keys.end)?) {
                    Ok((found, after)) => (entries, next) = (found.into_iter(), after),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }
}
