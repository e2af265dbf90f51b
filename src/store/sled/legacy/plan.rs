//! The plan of an upgrade: where in the old file each value lies that has yet to be moved.
//!
//! The plan is kept in the new store, as one key for each step. A step's commit adds its values and deletes
//! its key, after which the old file can be cut off at the offset that the key states.
//!
//! | Key | Value |
//! |---|---|
//! | `01`, then the offset with its bits inverted, in 8 bytes | For each value: its key as a string, the number of its parts, and [fields](crate::store::sled::encoding) for each part: offset, length, CRC-32 |

use std::collections::BTreeMap;
use std::ops::Range;

use super::old_store::{OldValue, OldValues};
use crate::store::sled::encoding::{
    put_fields, put_number, put_string, take_fields, take_number, take_string,
};
use crate::store::sled::tree::scan::ValueLocation;
use crate::store::{Key, Result, damaged};

const PREFIX: u8 = 1;
/// How much of the old file one step covers.
const STEP_BYTES: u64 = 4 << 20;
/// About how much disk a key takes beside its value, in the log and the index together.
const KEY_OVERHEAD: u64 = 64;

/// The steps of an upgrade, ready to be committed.
pub struct Plan {
    /// The key and value of each step.
    pub steps: BTreeMap<Key, Vec<u8>>,
    /// The most by which the old and new files together will exceed the old files alone.
    pub extra_bytes: u64,
}

/// The keys of all steps. They sort from the end of the old file to its start.
pub fn keys() -> Range<Key> {
    vec![PREFIX]..vec![PREFIX + 1]
}

/// The offset from which the old file holds nothing that is needed, once the step with this key is done.
pub fn cut_after(key: &[u8]) -> Result<u64> {
    let offset = key.get(1..).and_then(|bytes| bytes.try_into().ok()).ok_or_else(malformed)?;
    Ok(!u64::from_be_bytes(offset))
}

fn malformed() -> crate::store::Error {
    damaged("the plan of its upgrade is malformed")
}

impl Plan {
    /// Puts each value in the step that covers the last of its parts in the file.
    pub fn new(values: OldValues) -> Self {
        let mut steps = BTreeMap::<Key, Vec<u8>>::new();
        // For each step's offset, the bytes that the step writes, and those that the cut after it frees.
        let mut balance = BTreeMap::<u64, (u64, u64)>::new();
        let start_of = |part: &ValueLocation| part.offset - part.offset % STEP_BYTES;
        for (key, OldValue(parts)) in values {
            let start = parts.iter().map(start_of).max().unwrap_or(0);
            let step = steps.entry([&[PREFIX], &(!start).to_be_bytes()[..]].concat()).or_default();
            put_string(step, &key);
            put_number(step, parts.len() as u64);
            for part in &parts {
                put_fields(step, &[part.offset, part.length.into(), part.checksum.into()]);
                balance.entry(start).or_default().0 += u64::from(part.length);
                balance.entry(start_of(part)).or_default().1 += u64::from(part.length);
            }
            balance.entry(start).or_default().0 += KEY_OVERHEAD;
        }
        let (mut extra, mut most) = (0, 0);
        for (written, freed) in balance.into_values().rev() {
            most = most.max(extra + written);
            extra = (extra + written).saturating_sub(freed);
        }
        Self { extra_bytes: most + steps.values().map(|step| step.len() as u64).sum::<u64>(), steps }
    }
}

/// Decodes the values of one step.
pub fn decode(mut step: &[u8]) -> Result<OldValues> {
    let mut values = Vec::new();
    while !step.is_empty() {
        values.push(take_value(&mut step).ok_or_else(malformed)?);
    }
    Ok(values)
}

fn take_value(input: &mut &[u8]) -> Option<(Key, OldValue)> {
    let key = take_string(input)?.into();
    let parts = (0..take_number(input)?).map(|_| {
        let [offset, length, checksum] = take_fields(input)?;
        Some(ValueLocation { offset, length: length.try_into().ok()?, checksum: checksum.try_into().ok()? })
    });
    Some((key, OldValue(parts.collect::<Option<_>>()?)))
}
