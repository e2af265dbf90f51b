//! Sorted runs: many small records stored in order, in a few large values.
//!
//! A store's cost is mostly per key, so jobs and deduplication entries are gathered into runs. A run is
//! cut into blocks, and each block is stored under the run's id and the key of its last record. The first
//! block at or after a record's key is therefore the only one that can hold that record.

use std::ops::{ControlFlow, Range};

use super::{Key, Result, Store, Writes};
use crate::model::Serial;

/// The most bytes in a block, which is read whole for each lookup and written again for each deletion.
pub const BLOCK_BYTES: usize = 8000;

/// How one kind of record is stored in sorted runs.
pub trait RunFormat {
    /// What the records are sorted by.
    type SortKey: Ord + ?Sized;
    /// A record, which may borrow from its block.
    type Record<'a>;

    fn sort_key<'r>(record: &'r Self::Record<'_>) -> &'r Self::SortKey;

    /// The store's key for a block whose last record has the key `last`.
    fn block_key(run: Serial, last: &Self::SortKey) -> Key;

    /// The store's keys for the blocks of a run that end at or after `from`.
    fn blocks_from(run: Serial, from: &Self::SortKey) -> Range<Key>;

    /// Whether a block that has `bytes` so far ends before the record `next`.
    fn is_full(bytes: usize, next: &Self::Record<'_>) -> bool;

    /// Encodes a record at the end of a block.
    fn append(record: &Self::Record<'_>, block: &mut Vec<u8>);

    /// Decodes the record at the start of `block`, and advances past it.
    fn take<'a>(block: &mut &'a [u8]) -> Result<Self::Record<'a>>;
}

/// Writes records, which must be sorted, as a new run. Returns the number of its blocks.
pub fn write<'a, F: RunFormat>(
    run: Serial,
    records: impl Iterator<Item = F::Record<'a>>,
    writes: &mut Writes,
) -> u64 {
    let (mut records, mut block, mut blocks) = (records.peekable(), Vec::new(), 0);
    while let Some(record) = records.next() {
        F::append(&record, &mut block);
        if records.peek().is_none_or(|next| F::is_full(block.len(), next)) {
            writes.insert(F::block_key(run, F::sort_key(&record)), Some(std::mem::take(&mut block)));
            blocks += 1;
        }
    }
    blocks
}

/// Decodes the records of a block in order. It ends after the first error.
pub fn records<F: RunFormat>(mut block: &[u8]) -> impl Iterator<Item = Result<F::Record<'_>>> {
    std::iter::from_fn(move || (!block.is_empty()).then(|| F::take(&mut block).inspect_err(|_| block = &[])))
}

/// Calls `read` with the key and the value of the run's first block that ends at or after `from`.
/// Returns `None` if there is no such block.
pub fn read_block<F: RunFormat, T>(
    store: &dyn Store,
    run: Serial,
    from: &F::SortKey,
    read: impl Fn(&[u8], &[u8]) -> Result<T>,
) -> Result<Option<T>> {
    let mut found = None;
    store.scan(F::blocks_from(run, from), &mut |key, block| {
        found = Some(read(key, block)?);
        Ok(ControlFlow::Break(()))
    })?;
    Ok(found)
}

/// Looks up one record in a run, and returns what `read` makes of it.
pub fn get<F: RunFormat, T>(
    store: &dyn Store,
    run: Serial,
    wanted: &F::SortKey,
    read: impl Fn(F::Record<'_>) -> Result<T>,
) -> Result<Option<T>> {
    let find = |_: &[u8], block: &[u8]| {
        for record in records::<F>(block) {
            let record = record?;
            if F::sort_key(&record) == wanted {
                return read(record).map(Some);
            }
        }
        Ok(None)
    };
    Ok(read_block::<F, _>(store, run, wanted, find)?.flatten())
}
