//! The log: a series of files, called segments, which hold every commit and all but the smallest values.
//!
//! | File | Holds |
//! |---|---|
//! | `log/N.log` | One [`record`] for each commit. The numbers count up from 0 |
//! | `log/N.compacted` | One record with values that compaction has moved. These have numbers of their own |
//! | `log-end` | The [`note`] of how much of the log is synced |
//!
//! This file names the segments. [`Writer`] appends commits, [`Reader`] reads values, and [`Replay`] reads
//! the commits that the index lacks.

mod note;
mod reader;
pub mod record;
mod replay;
mod syncer;
mod writer;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::reader::Reader;
pub use self::replay::Replay;
pub use self::writer::Writer;

/// A segment takes no more commits once it has this many bytes. Its last commit may be of any size.
pub const SEGMENT_BYTES: u64 = 8 << 20;

/// Identifies a segment: twice its number, plus one if compaction wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentId(pub u64);

/// A place between two commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub segment: SegmentId,
    pub offset: u64,
}

/// The length of each segment's file.
pub type Lengths = BTreeMap<SegmentId, u64>;

/// The paths of a store's log.
#[derive(Clone)]
pub struct LogDir {
    store: Arc<Path>,
}

impl SegmentId {
    pub const FIRST_COMPACTED: Self = Self(1);

    pub fn is_compacted(self) -> bool {
        self.0 % 2 == 1
    }

    /// The segment of the same kind with the next number.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(2))
    }

    fn file_name(self) -> String {
        format!("{:010}.{}", self.0 / 2, if self.is_compacted() { "compacted" } else { "log" })
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let even = name.split_once('.')?.0.parse::<u64>().ok()?.checked_mul(2)?;
        [Self(even), Self(even + 1)].into_iter().find(|segment| segment.file_name() == name)
    }
}

impl LogDir {
    pub fn of(store: &Path) -> Self {
        Self { store: store.into() }
    }

    fn directory(&self) -> PathBuf {
        self.store.join("log")
    }

    fn note_path(&self) -> PathBuf {
        self.store.join("log-end")
    }

    pub fn path(&self, segment: SegmentId) -> PathBuf {
        self.directory().join(segment.file_name())
    }

    /// Makes the empty log of a new store.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(self.directory())?;
        File::create(self.path(SegmentId::default()))?.sync_all()?;
        self.sync()?;
        File::open(&self.store)?.sync_all()
    }

    /// Deletes the whole log.
    pub fn destroy(&self) -> io::Result<()> {
        super::if_exists(fs::remove_file(self.note_path()))?;
        super::if_exists(fs::remove_dir_all(self.directory())).map(drop)
    }

    /// Makes the names of the segments durable.
    pub fn sync(&self) -> io::Result<()> {
        File::open(self.directory())?.sync_all()
    }

    /// Whether anything has ever been committed to this log.
    pub fn is_used(&self) -> io::Result<bool> {
        Ok(self.list()?.values().any(|&length| length > 0) || note::read(&self.note_path())?.is_some())
    }

    /// Lists the segments. Files with other names are ignored.
    pub fn list(&self) -> io::Result<Lengths> {
        let mut lengths = Lengths::new();
        for entry in super::if_exists(fs::read_dir(self.directory()))?.into_iter().flatten() {
            let entry = entry?;
            if let Some(segment) = entry.file_name().to_str().and_then(SegmentId::from_file_name) {
                lengths.insert(segment, entry.metadata()?.len());
            }
        }
        Ok(lengths)
    }

    /// Describes a segment that should exist and does not.
    pub fn describe_missing(&self, segment: SegmentId) -> String {
        format!("{} is missing", self.path(segment).display())
    }

    /// Describes a segment whose file has only `length` bytes, and should have more.
    pub fn describe_short(&self, segment: SegmentId, length: u64) -> String {
        format!("{} is cut short at byte {length}", self.path(segment).display())
    }

    /// Describes a value that does not match its checksum.
    fn describe_bad_value(&self, segment: SegmentId, offset: u64) -> String {
        format!("{} has a bad value at byte {offset}", self.path(segment).display())
    }
}
