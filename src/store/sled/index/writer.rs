//! Applies changes to the index, and keeps count of each segment's live bytes.
//!
//! The counts are stored before each seal, so they match the pointers in any state that a start can find.
//! That makes it safe to apply the same changes again after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use super::Index;
use super::block::{BLOCK_BYTES, Block};
use super::metadata::{CHECKPOINT_KEY, Checkpoint, Usage, usage_key};
use super::shrink::Shrinker;
use crate::store::sled::encoding::Value;
use crate::store::sled::log::{Position, SegmentId};
use crate::store::sled::space::Space;
use crate::store::sled::tree::{Pin, Tree};
use crate::store::{Key, Result};

/// A seal follows this many blocks, because sled frees neither memory nor disk between seals.
const BLOCKS_PER_SEAL: usize = 1024;
/// The most changes that go into a block at once, which bounds how long readers are locked out.
const CHANGES_PER_UPDATE: usize = 512;

/// The only writer of the index.
pub struct IndexWriter {
    index: Index,
    space: Arc<Space>,
    checkpoint: Checkpoint,
    usage: BTreeMap<SegmentId, Usage>,
    /// The segments whose usage has changed since the last seal.
    unsealed: BTreeSet<SegmentId>,
    shrinker: Shrinker,
}

impl IndexWriter {
    pub fn new(
        index: Index,
        checkpoint: Checkpoint,
        usage: BTreeMap<SegmentId, Usage>,
        space: Arc<Space>,
    ) -> Self {
        let shrinker = Shrinker::new(space.clone());
        Self { index, space, checkpoint, usage, unsealed: BTreeSet::new(), shrinker }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint
    }

    /// How many bytes of the segment the index points to.
    pub fn live_bytes(&self, segment: SegmentId) -> u64 {
        self.usage.get(&segment).map_or(0, |usage| usage.live_bytes)
    }

    /// Applies changes whose keys ascend, makes them durable, and then has replays start at `position`.
    /// Returns the segments whose live bytes have changed.
    pub fn apply<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a Key, &'a Option<Value>)>,
        position: Position,
    ) -> Result<BTreeSet<SegmentId>> {
        let (mut changes, mut changed) = (changes.peekable(), BTreeSet::new());
        loop {
            self.space.claim(0)?;
            let (_pin, mut blocks) = (Pin::new(), 0);
            while blocks < BLOCKS_PER_SEAL
                && let Some(&(key, _)) = changes.peek()
            {
                let block = self.index.block_for(key)?;
                blocks += 1 + self.update(block, &mut changes)?;
            }
            let (index, is_done) = (self.index.clone(), changes.peek().is_none());
            let tree = index.tree();
            for segment in std::mem::take(&mut self.unsealed) {
                let usage = self.usage.get(&segment).map(|usage| usage.encode());
                self.set(&tree, &usage_key(segment), usage.as_deref())?;
                changed.insert(segment);
            }
            if is_done {
                self.checkpoint.position = position;
                self.set(&tree, CHECKPOINT_KEY, Some(&self.checkpoint.encode()))?;
                return tree.seal().map(|()| changed);
            }
            tree.seal()?;
        }
    }

    /// Applies the next changes that belong in this block. Returns how many blocks it has written.
    fn update<'a>(
        &mut self,
        mut block: Block,
        changes: &mut Peekable<impl Iterator<Item = (&'a Key, &'a Option<Value>)>>,
    ) -> Result<usize> {
        let old_entries = std::mem::take(&mut block.entries);
        let changes = changes.peeking_take_while(|(key, _)| block.reaches(key)).take(CHANGES_PER_UPDATE);
        let (mut entries, mut is_changed) = (Vec::new(), false);
        for pair in old_entries.into_iter().merge_join_by(changes, |(old, _), (new, _)| old.cmp(new)) {
            let (old, (key, new)) = match pair {
                EitherOrBoth::Left(entry) => {
                    entries.push(entry);
                    continue;
                }
                EitherOrBoth::Right(change) => (None, change),
                EitherOrBoth::Both((_, old), change) => (Some(old), change),
            };
            if old != *new {
                is_changed = true;
                self.count(old.as_ref(), new.as_ref());
            }
            entries.extend(new.clone().map(|value| (key.clone(), value)));
        }
        if is_changed { self.store(Block { entries, ..block }) } else { Ok(0) }
    }

    /// Writes a block: split if it is large, and merged into the next one if it is small. Returns how many
    /// blocks that makes.
    fn store(&mut self, mut block: Block) -> Result<usize> {
        let mut encoded = block.encode();
        let mut removed = encoded.is_empty().then(|| block.name.clone());
        if matches!(&encoded[..], [(_, bytes)] if bytes.len() < BLOCK_BYTES / 4)
            && let Some(next_key) = block.next_key()
        {
            let next = self.index.block_for(&next_key)?;
            removed = Some(std::mem::replace(&mut block.name, next.name));
            block.entries.extend(next.entries);
            encoded = block.encode();
        }
        let index = self.index.clone();
        let tree = index.tree_exclusively();
        // The removal goes first, since a split may give a new block the same name.
        removed.iter().try_for_each(|name| self.set(&tree, name, None))?;
        encoded.iter().try_for_each(|(name, bytes)| self.set(&tree, name, Some(bytes)))?;
        Ok(encoded.len())
    }

    /// Updates the live bytes for a change of one key's value.
    fn count(&mut self, old: Option<&Value>, new: Option<&Value>) {
        if let Some(new) = new.and_then(Value::pointer) {
            let usage = self.usage.entry(new.segment).or_default();
            usage.live_bytes = usage.live_bytes.saturating_add(new.length);
            usage.length = usage.length.max(new.end());
            self.unsealed.insert(new.segment);
        }
        if let Some(old) = old.and_then(Value::pointer) {
            let usage = self.usage.entry(old.segment).or_default();
            usage.live_bytes = usage.live_bytes.saturating_sub(old.length);
            if usage.live_bytes == 0 {
                self.usage.remove(&old.segment);
            }
            self.unsealed.insert(old.segment);
        }
    }

    fn set(&mut self, tree: &Tree, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.shrinker.repeat(key, value);
        tree.set(key, value)
    }

    /// Seals what reads have made sled write: they can split and merge its pages.
    pub fn seal_incidental_writes(&self) -> Result<()> {
        let (_pin, tree) = (Pin::new(), self.index.tree());
        if tree.flush_if_dirty()? { tree.seal() } else { Ok(()) }
    }

    /// Does a step of giving back the space that sled's file wastes. Returns whether more steps follow.
    pub fn shrink(&mut self) -> Result<bool> {
        self.shrinker.advance(&self.index)
    }
}
