//! Finds out what sled's file holds, in one pass from its newest record to its oldest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, sync_channel};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::file::{self, Fault, Kind, Record, Segment};
use super::seal::{Digest, SAMPLE_BYTES, Seal, Summary};
use crate::store::{Key, Result, damaged};

/// Selects the keys whose locations a scan keeps.
pub type KeyFilter = fn(&[u8]) -> bool;

/// How much of the file a scan takes into account.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only up to the last seal. What follows it may be torn, and the log still has those writes.
    ToSeal,
    Everything,
}

/// What a pass over sled's file has found.
#[derive(Default)]
pub struct SegmentScan {
    /// The last seal, and the offset in the file at which it ends.
    pub seal: Option<(Seal, u64)>,
    /// The offsets of bad records. This list and those of segments have the newest first.
    pub faults: Vec<Fault>,
    /// The segments that were begun after the seal.
    pub unsealed: Vec<Segment>,
    /// The segments that the seal's sync wrote to: the one that holds the seal, and the one before.
    pub newest: Vec<Segment>,
    /// The segments of which sled needs nothing.
    pub obsolete: Vec<Segment>,
    leaves: BTreeMap<u64, Leaf>,
    /// The pages whose newest whole version has been passed.
    settled: HashSet<u64>,
    /// For the other pages, the changes since their newest whole version, newest first.
    changes: HashMap<u64, Vec<(Key, Option<Scanned>)>>,
}

struct Leaf {
    /// How many leaves have been written since.
    age: usize,
    is_first: bool,
    next: Option<u64>,
    summary: Summary,
    entries: Vec<(Key, ValueLocation)>,
}

/// Where in the file a value is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueLocation {
    pub offset: u64,
    pub length: u32,
    /// The CRC-32 of the whole value.
    pub checksum: u32,
}

/// What a scan keeps of a value, in place of its bytes.
#[derive(Clone, Copy)]
struct Scanned {
    location: ValueLocation,
    digest: Digest,
}

impl Scanned {
    fn of(value: &[u8], record: &Record) -> Self {
        let digest = Digest::of(value);
        let checksum = if value.len() <= SAMPLE_BYTES { digest.checksum } else { crc32fast::hash(value) };
        Self {
            location: ValueLocation { offset: record.offset_of(value), length: digest.length, checksum },
            digest,
        }
    }
}

impl ValueLocation {
    /// Reads the value, and fails if it has changed since the scan.
    pub fn read(self, file: &File) -> Result<Vec<u8>> {
        let mut value = vec![0; (self.length as usize).min(file::SEGMENT_BYTES)];
        match file.read_exact_at(&mut value, self.offset) {
            Ok(()) if crc32fast::hash(&value) == self.checksum => Ok(value),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Err(damaged(format_args!("sled's file has a bad value at byte {}", self.offset))),
        }
    }
}

impl SegmentScan {
    /// Scans the file. It takes memory for each page, and for each key that is `wanted`. It reads on one
    /// thread and checks on another, because every start of the broker waits for it.
    pub fn new(file: &File, extent: Extent, wanted: KeyFilter) -> io::Result<Self> {
        let (segments, (sender, contents)) = (file::list(file)?, sync_channel(2));
        std::thread::scope(|scope| {
            let read = |segment: Segment| segment.read(file).map(|bytes| (segment, bytes));
            scope.spawn(move || segments.into_iter().map(read).all(|content| sender.send(content).is_ok()));
            Self::default().take_all(contents, extent, wanted)
        })
    }

    fn take_all(
        mut self,
        contents: Receiver<io::Result<(Segment, Vec<u8>)>>,
        extent: Extent,
        wanted: KeyFilter,
    ) -> io::Result<Self> {
        let mut last_number = None;
        for content in contents {
            let (segment, bytes) = content?;
            if last_number == Some(segment.number) {
                // Formats 3 and 4 moved segments within the file, and a crash has cut such a move short.
                self.obsolete.push(segment);
                continue;
            }
            let mut records = segment.records(&bytes);
            if extent == Extent::ToSeal && self.seal.is_none() {
                let find =
                    |record: &mut std::result::Result<Record, _>| record.as_ref().ok().and_then(seal_in);
                while records.pop_if(|record| find(record).is_none()).is_some() {}
                self.seal = records.last_mut().and_then(find);
                if self.seal.is_none() {
                    self.unsealed.push(segment);
                    continue;
                }
            } else if last_number.is_none() {
                // The newest segment is not full.
                records.pop_if(|record| record.is_err());
            }
            self.newest.extend((self.newest.len() < 2).then_some(segment));
            last_number = Some(segment.number);
            let mut is_needed = self.newest.contains(&segment);
            for record in records.into_iter().rev() {
                match record {
                    Ok(record) => is_needed |= self.take(&record, wanted),
                    Err(fault) => self.faults.push(fault),
                }
            }
            self.obsolete.extend((!is_needed).then_some(segment));
        }
        Ok(self)
    }

    /// Adds a record to the scan, and returns whether it is live, meaning that no newer one replaces it.
    fn take(&mut self, record: &Record, wanted: KeyFilter) -> bool {
        if record.kind == Kind::Filler || self.settled.contains(&record.page) {
            return false;
        }
        let location = |value| Scanned::of(value, record);
        if record.kind == Kind::Change {
            let change = record.change().map(|(key, value)| (key.into(), value.map(location)));
            self.changes.entry(record.page).or_default().extend(change);
            return true;
        }
        self.settled.insert(record.page);
        let changes = self.changes.remove(&record.page).unwrap_or_default();
        let Some(file::Leaf { is_first, next, prefix, entries }) = record.leaf() else { return true };
        let mut current: BTreeMap<_, _> =
            entries.into_iter().map(|(key, value)| (key, Some(location(value)))).collect();
        current.extend(changes.iter().rev().map(|(key, value)| (key.as_slice(), *value)));
        let mut leaf =
            Leaf { age: self.leaves.len(), is_first, next, summary: Summary::default(), entries: Vec::new() };
        for (key, value) in
            current.into_iter().filter_map(|(key, location)| Some(([prefix, key].concat(), location?)))
        {
            leaf.summary = leaf.summary.plus(Summary::of(&key, value.digest));
            leaf.entries.extend(wanted(&key).then_some((key, value.location)));
        }
        self.leaves.insert(record.page, leaf);
        true
    }

    /// The leaves of the tree, from left to right. A crash of sled can leave others lying about.
    fn chain(&self) -> impl Iterator<Item = (u64, &Leaf)> {
        let first = self.leaves.iter().rfind(|(_, leaf)| leaf.is_first);
        let chain = std::iter::successors(first, |(_, leaf)| self.leaves.get_key_value(&leaf.next?));
        chain.take(self.leaves.len()).map(|(&page, leaf)| (page, leaf))
    }

    /// The last seal, if the tree's contents match its summary.
    pub fn confirmed_seal(&self) -> Option<Seal> {
        let found = self.chain().fold(Summary::default(), |sum, (_, leaf)| sum.plus(leaf.summary));
        self.seal.map(|(seal, _)| seal).filter(|seal| seal.summary == found)
    }

    /// Takes the wanted keys of an intact tree, with the locations of their values.
    pub fn take_entries(&mut self) -> BTreeMap<Key, ValueLocation> {
        let chain: Vec<_> = self.chain().map(|(page, _)| page).collect();
        chain.iter().filter_map(|page| self.leaves.remove(page)).flat_map(|leaf| leaf.entries).collect()
    }

    /// The wanted keys of a damaged tree, whose chain may skip leaves. If two leaves have a key, the newer
    /// counts.
    pub fn into_entries_of_any_leaf(self) -> BTreeMap<Key, ValueLocation> {
        let newest_first = self.leaves.into_values().sorted_by_key(|leaf| leaf.age);
        newest_first.rev().flat_map(|leaf| leaf.entries).collect()
    }
}

/// The seal that a record sets, and where the record ends. Only a change counts: a whole page that has a
/// seal may be an old one, which sled has moved since.
fn seal_in(record: &Record) -> Option<(Seal, u64)> {
    let (key, value) = record.change()?;
    Some((Seal::decode(key, value?)?, record.end))
}
