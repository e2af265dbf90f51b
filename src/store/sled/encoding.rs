//! The encoding that the log's records and the index share.
//!
//! | Item | Encoding |
//! |---|---|
//! | Number | LEB128: seven bits in each byte, lowest first, with the top bit set in all bytes but the last |
//! | String | Its length as a number, and its bytes |
//! | Fields | A string that holds numbers |
//! | Entry | How many bytes its key shares with the previous key, the rest of the key as a string, and fields |
//!
//! | Fields of an entry | Meaning |
//! |---|---|
//! | 0 | The key is deleted |
//! | 1 | The value follows the fields, as a string |
//! | 2, length, CRC-32, segment, offset | The value is in the log |
//!
//! A reader takes a missing field for zero, and ignores the fields after those that it knows. A field can
//! therefore be added without a new format, provided that an older stompede may drop it.

use super::log::SegmentId;
use crate::store::Key;

const DELETED: u64 = 0;
const INLINE: u64 = 1;
const POINTER: u64 = 2;

/// Where in the log a value is, and the checksum that it must have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pointer {
    pub segment: SegmentId,
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

/// What the store keeps beside a key: a small value itself, or a pointer to a larger one.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Inline(Vec<u8>),
    Pointer(Pointer),
}

/// A key and its new value, where `None` deletes the key.
pub type Change = (Key, Option<Value>);

impl Pointer {
    /// The offset of the first byte after the value.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

impl Value {
    pub fn pointer(&self) -> Option<Pointer> {
        match self {
            Self::Inline(_) => None,
            Self::Pointer(pointer) => Some(*pointer),
        }
    }
}

pub fn put_number(output: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

pub fn take_number(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

pub fn put_string(output: &mut Vec<u8>, string: &[u8]) {
    put_number(output, string.len() as u64);
    output.extend_from_slice(string);
}

pub fn take_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(input)?.try_into().ok()?;
    input.split_off(..length)
}

pub fn put_fields(output: &mut Vec<u8>, fields: &[u64]) {
    put_number(output, fields.iter().map(|field| u64::from((field | 1).ilog2() / 7 + 1)).sum());
    fields.iter().for_each(|&field| put_number(output, field));
}

/// Takes a list of fields, and returns the first `N`. Those that it lacks are zero.
pub fn take_fields<const N: usize>(input: &mut &[u8]) -> Option<[u64; N]> {
    let (mut numbers, mut fields) = (take_string(input)?, [0; N]);
    for field in &mut fields {
        if !numbers.is_empty() {
            *field = take_number(&mut numbers)?;
        }
    }
    Some(fields)
}

/// Appends an entry. `previous` is the key of the entry before it, and is empty for the first.
pub fn put_entry(output: &mut Vec<u8>, previous: &[u8], key: &[u8], value: Option<&Value>) {
    let shared = previous.iter().zip(key).take_while(|(left, right)| left == right).count();
    put_number(output, shared as u64);
    put_string(output, &key[shared..]);
    match value {
        None => put_fields(output, &[DELETED]),
        Some(Value::Inline(bytes)) => {
            put_fields(output, &[INLINE]);
            put_string(output, bytes);
        }
        Some(&Value::Pointer(Pointer { segment, offset, length, checksum })) => {
            put_fields(output, &[POINTER, length, checksum.into(), segment.0, offset]);
        }
    }
}

/// Decodes a list of entries that fills the input. Returns `None` if it is malformed, or if its keys do not
/// ascend.
pub fn decode_entries(mut input: &[u8]) -> Option<Vec<Change>> {
    let mut entries: Vec<Change> = Vec::new();
    while !input.is_empty() {
        let previous = entries.last().map(|(key, _)| key.as_slice());
        let shared = previous.unwrap_or_default().get(..take_number(&mut input)?.try_into().ok()?)?;
        let key = [shared, take_string(&mut input)?].concat();
        let value = match take_fields::<5>(&mut input)? {
            [DELETED, ..] => None,
            [INLINE, ..] => Some(Value::Inline(take_string(&mut input)?.into())),
            [POINTER, length, checksum, segment, offset] => {
                let checksum = checksum.try_into().ok()?;
                Some(Value::Pointer(Pointer { segment: SegmentId(segment), offset, length, checksum }))
            }
            _ => return None,
        };
        if previous >= Some(&key) {
            return None;
        }
        entries.push((key, value));
    }
    Some(entries)
}
