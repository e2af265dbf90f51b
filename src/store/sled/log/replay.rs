//! Reads commits back from the log, and tells a torn last record from damage.
//!
//! No record is begun until the one before it is synced, so a crash can tear only the last record of the last
//! segment. That record was never confirmed, and is dropped. Any other bad record is damage.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use super::record::{self, Decoded, Found};
use super::{Lengths, LogDir, Position, SegmentId, note};
use crate::store::sled::encoding::Pointer;
use crate::store::sled::table::Table;

/// What a stretch of the log holds.
#[derive(Default)]
pub struct Replay {
    pub table: Table,
    /// Descriptions of the damage found.
    pub faults: Vec<String>,
    /// Where the next record goes.
    pub end: Position,
    /// The offset of the last record in the last segment. It equals that of `end` if none was read there.
    pub(super) last_start: u64,
    /// The length of the records in the segment before the last, or zero if that is not known.
    pub(super) previous_length: u64,
    bad_values: Vec<Pointer>,
}

impl Replay {
    /// Reads every commit from `start` on.
    pub fn tail(log: &LogDir, lengths: &Lengths, start: Position, salt: Option<u64>) -> io::Result<Self> {
        let synced = note::read(&log.note_path())?.unwrap_or_default();
        let later = lengths.range(start.segment..).filter(|(segment, _)| !segment.is_compacted());
        let mut later = later.map(|(&segment, &length)| (segment, length)).peekable();
        let mut replay = Self { end: start, ..Self::default() };
        let mut expected = start.segment;
        while let Some((segment, length)) = later.next() {
            let offset = if segment == start.segment { start.offset } else { 0 };
            if segment != expected {
                replay.faults.push(log.describe_missing(expected));
            } else if length < offset {
                replay.faults.push(log.describe_short(segment, length));
            }
            let synced_length = if synced.segment == segment { synced.offset } else { 0 };
            let may_be_torn_from = if later.peek().is_none() { synced_length } else { u64::MAX };
            replay.read_segment(log, Position { segment, offset }, salt, may_be_torn_from)?;
            if replay.end.offset < synced_length {
                replay.add_bad_record(log, replay.end);
            }
            expected = segment.next();
        }
        if expected <= synced.segment.max(start.segment) {
            replay.faults.push(log.describe_missing(expected));
        }
        replay.report_bad_values(log);
        Ok(replay)
    }

    /// Reads every intact record of every segment, for a salvage that cannot rely on the index. Compacted
    /// segments come first, since any commit may have replaced or deleted their values.
    pub fn everything(log: &LogDir, lengths: &Lengths, salt: Option<u64>) -> io::Result<Table> {
        let (compacted, commits): (Vec<SegmentId>, Vec<_>) = lengths.keys().partition(|id| id.is_compacted());
        let mut replay = Self::default();
        for segment in compacted.into_iter().chain(commits) {
            replay.read_segment(log, Position { segment, offset: 0 }, salt, u64::MAX)?;
        }
        Ok(replay.table)
    }

    /// Adds the records of one segment. A bad last record counts as torn if it starts at or after
    /// `may_be_torn_from`. Without a salt, the segment's first bytes are taken for its tag.
    fn read_segment(
        &mut self,
        log: &LogDir,
        start: Position,
        salt: Option<u64>,
        may_be_torn_from: u64,
    ) -> io::Result<()> {
        let (mut file, mut bytes) = (File::open(log.path(start.segment))?, Vec::new());
        if start.offset < file.metadata()?.len() {
            file.seek(SeekFrom::Start(start.offset))?;
            file.read_to_end(&mut bytes)?;
        }
        let previous = Some(self.end).filter(|end| end.segment.next() == start.segment);
        (self.end, self.last_start) = (start, start.offset);
        self.previous_length = previous.map_or(0, |end| end.offset);

        let first_bytes = bytes.first_chunk().map(|bytes| u64::from_be_bytes(*bytes)).filter(|&tag| tag != 0);
        let Some(tag) = salt.map(|salt| record::tag(salt, start.segment)).or(first_bytes) else {
            return Ok(());
        };
        let mut records = record::decode_all(&bytes, start, tag).peekable();
        while let Some(found) = records.next() {
            let mut is_torn = |offset| offset >= may_be_torn_from && records.peek().is_none();
            match found {
                Found::Bad(offset) if is_torn(offset) => {}
                Found::Bad(offset) => self.add_bad_record(log, Position { offset, ..start }),
                Found::Record(record) if !record.bad_values.is_empty() && is_torn(record.start) => {}
                Found::Record(record) => {
                    // The previous segment has lost its last records if they ended later than was found.
                    if let Some(end) = previous.filter(|end| end.offset < record.previous_length) {
                        self.add_bad_record(log, end);
                    }
                    if record.end - start.offset > bytes.len() as u64 {
                        self.faults
                            .push(log.describe_short(start.segment, start.offset + bytes.len() as u64));
                    }
                    self.add_record(record);
                }
            }
        }
        Ok(())
    }

    fn add_record(&mut self, Decoded { start, end, changes, bad_values, .. }: Decoded) {
        self.table.add(changes, end - start);
        self.bad_values.extend(bad_values);
        (self.last_start, self.end.offset) = (start, end);
    }

    fn add_bad_record(&mut self, log: &LogDir, at: Position) {
        let fault = format!("{} has a bad record at byte {}", log.path(at.segment).display(), at.offset);
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    /// Adds a fault for each bad value that no later commit has replaced or deleted.
    fn report_bad_values(&mut self, log: &LogDir) {
        // The list is in the order of the log.
        let place = |pointer: &Pointer| (pointer.segment, pointer.offset);
        let is_bad = |pointer: &Pointer| self.bad_values.binary_search_by_key(&place(pointer), place).is_ok();
        let live = self.table.changes.values().flatten().filter_map(|value| value.pointer());
        self.faults.extend(live.filter(is_bad).map(|bad| log.describe_bad_value(bad.segment, bad.offset)));
    }
}
