//! Finds out what sled's file holds, in one pass from its newest record to its oldest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, sync_channel};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::seal::{Digest, Seal, Summary};
use super::segments::{self, Fault, Kind, Record, SEGMENT_BYTES, Segment};
use crate::store::Key;

/// How much of the file a scan takes into account.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only up to the last seal. What follows it may be torn, and a log still has those writes.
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
    /// The segments that sled still needs, including `newest`.
    pub needed: Vec<Segment>,
    /// How many live records are in segments that are at least half empty. Moving them would free those.
    pub sparse_records: usize,
    leaves: BTreeMap<u64, Leaf>,
    keeps_entries: bool,
    /// The pages whose newest whole version has been passed.
    settled: HashSet<u64>,
    /// For the other pages, the changes since their newest whole version, newest first.
    changes: HashMap<u64, Vec<(Key, Option<ValueLocation>)>>,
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
#[derive(Clone, Copy)]
pub struct ValueLocation {
    offset: u64,
    digest: Digest,
}

impl ValueLocation {
    fn of(value: &[u8], record: &Record) -> Self {
        Self { offset: record.offset_of(value), digest: Digest::of(value) }
    }

    pub fn read(self, file: &File) -> io::Result<Vec<u8>> {
        let mut value = vec![0; self.digest.length as usize];
        file.read_exact_at(&mut value, self.offset).map(|()| value)
    }
}

impl SegmentScan {
    /// Scans up to the last seal. It takes memory for each page, but not for each key.
    pub fn of(file: &File) -> io::Result<Self> {
        Self::default().read(file, Extent::ToSeal)
    }

    /// Scans the file and keeps the location of every value, for [`Self::into_entries`].
    pub fn with_entries(file: &File, extent: Extent) -> io::Result<Self> {
        Self { keeps_entries: true, ..Self::default() }.read(file, extent)
    }

    /// Reads on one thread and checks on another, because every start of the broker waits for the scan.
    fn read(self, file: &File, extent: Extent) -> io::Result<Self> {
        let (segments, (sender, contents)) = (segments::list(file)?, sync_channel(2));
        std::thread::scope(|scope| {
            let read = |segment: Segment| segment.read(file).map(|bytes| (segment, bytes));
            scope.spawn(move || segments.into_iter().map(read).all(|content| sender.send(content).is_ok()));
            self.take_all(contents, extent)
        })
    }

    fn take_all(
        mut self,
        contents: Receiver<io::Result<(Segment, Vec<u8>)>>,
        extent: Extent,
    ) -> io::Result<Self> {
        let mut last_number = None;
        for content in contents {
            let (segment, bytes) = content?;
            if last_number == Some(segment.number) {
                // A crash has cut short the move of a segment.
                self.obsolete.push(segment);
                continue;
            }
            let mut records = segment.records(&bytes);
            if extent == Extent::ToSeal && self.seal.is_none() {
                let find = |record: &mut Result<Record, _>| record.as_ref().ok().and_then(seal_in);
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
            let (mut needed, mut needed_bytes) = (0, 0);
            for record in records.into_iter().rev() {
                match record {
                    Ok(record) if self.take(&record) => {
                        (needed, needed_bytes) = (needed + 1, needed_bytes + record.body.len())
                    }
                    Ok(_) => {}
                    Err(fault) => self.faults.push(fault),
                }
            }
            let is_obsolete = needed == 0 && !self.newest.contains(&segment);
            if is_obsolete { &mut self.obsolete } else { &mut self.needed }.push(segment);
            if needed_bytes <= SEGMENT_BYTES / 2 {
                self.sparse_records += needed;
            }
        }
        Ok(self)
    }

    /// Adds a record to the scan, and returns whether it is live, meaning that no newer one replaces it.
    fn take(&mut self, record: &Record) -> bool {
        if record.kind == Kind::Filler || self.settled.contains(&record.page) {
            return false;
        }
        let location = |value| ValueLocation::of(value, record);
        if record.kind == Kind::Change {
            let change = record.change().map(|(key, value)| (key.into(), value.map(location)));
            self.changes.entry(record.page).or_default().extend(change);
            return true;
        }
        self.settled.insert(record.page);
        let changes = self.changes.remove(&record.page).unwrap_or_default();
        let Some(segments::Leaf { is_first, next, prefix, entries }) = record.leaf() else { return true };
        let mut current: BTreeMap<_, _> =
            entries.into_iter().map(|(key, value)| (key, Some(location(value)))).collect();
        current.extend(changes.iter().rev().map(|(key, value)| (key.as_slice(), *value)));
        let mut leaf =
            Leaf { age: self.leaves.len(), is_first, next, summary: Summary::default(), entries: Vec::new() };
        for (key, location) in
            current.into_iter().filter_map(|(key, location)| Some(([prefix, key].concat(), location?)))
        {
            leaf.summary = leaf.summary.plus(Summary::of(&key, location.digest));
            leaf.entries.extend(self.keeps_entries.then_some((key, location)));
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

    /// Every key of an intact tree, with the location of its value.
    pub fn into_entries(mut self) -> BTreeMap<Key, ValueLocation> {
        let chain: Vec<_> = self.chain().map(|(page, _)| page).collect();
        chain.iter().filter_map(|page| self.leaves.remove(page)).flat_map(|leaf| leaf.entries).collect()
    }

    /// Every key of a damaged tree, whose chain may skip leaves. If two leaves have a key, the newer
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
