//! Reads the file of sled 0.34 without sled, which skips what is damaged and says nothing.
//!
//! The file is an array of segments, which are numbered in the order of their use and filled with
//! records. A record is a whole page of the tree, a change to one, or a note that one has been freed. These
//! segments and records are sled's own, and unrelated to those of the log.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Buf;

/// The size of a segment. It cannot change for a store that exists.
pub const SEGMENT_BYTES: usize = 1 << 20;
/// A segment's header: a checksum, the segment's position in sled's log, and the position up to which
/// that log was synced, in 4, 8 and 8 bytes.
const HEAD_BYTES: usize = 20;
/// No record starts in the last bytes of a segment.
const LAST_START: usize = SEGMENT_BYTES - 32;

/// A segment, by its number in the order of use and its offset in the file.
#[derive(Clone, Copy, PartialEq)]
pub struct Segment {
    pub number: u64,
    pub start: u64,
    /// Whether its header is intact. If not, `number` comes from its first intact record, or is 0.
    has_head: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Node,
    Change,
    /// A page that has been freed, or one of sled's own.
    OtherPage,
    Filler,
    LastOfSegment,
}

/// One of sled's records, whose checksum is right.
pub struct Record<'a> {
    pub kind: Kind,
    pub page: u64,
    pub body: &'a [u8],
    /// Where in the file its body ends.
    pub end: u64,
    segment: u64,
}

/// The offset in the file of bytes that should be a record and are not.
pub type Fault = u64;

/// Lists the segments, newest first. If two have one number, the original is first.
pub fn list(file: &File) -> io::Result<Vec<Segment>> {
    let starts = (0..file.metadata()?.len()).step_by(SEGMENT_BYTES);
    let found = starts.filter_map(|start| Segment::at(file, start).transpose());
    let mut segments = found.collect::<io::Result<Vec<_>>>()?;
    segments.sort_by_key(|segment| Reverse((segment.number, segment.has_head, segment.start)));
    Ok(segments)
}

impl Segment {
    /// The segment at offset `start`, or `None` if there are only zeros.
    pub fn at(file: &File, start: u64) -> io::Result<Option<Self>> {
        let bytes = read(file, start, HEAD_BYTES)?;
        let mut head = bytes.as_slice();
        if !head.get_u32_le() == crc32fast::hash(head) {
            let number = (head.get_u64_le() ^ i64::MAX as u64) / SEGMENT_BYTES as u64;
            return Ok(Some(Self { number, start, has_head: true }));
        }
        let bytes = read(file, start, SEGMENT_BYTES)?;
        if used(&bytes) == 0 {
            return Ok(None);
        }
        let first =
            (HEAD_BYTES..used(&bytes).min(LAST_START)).find_map(|at| Record::parse(&bytes[at..], 0, None));
        Ok(Some(Self { number: first.map_or(0, |record| record.segment), start, has_head: false }))
    }

    pub fn holds(&self, offset: u64) -> bool {
        (self.start..self.start + SEGMENT_BYTES as u64).contains(&offset)
    }

    pub fn read(&self, file: &File) -> io::Result<Vec<u8>> {
        read(file, self.start, SEGMENT_BYTES)
    }

    /// Parses the segment's records in order. After a bad one it goes on with the next that is intact.
    pub fn records<'a>(&self, bytes: &'a [u8]) -> Vec<Result<Record<'a>, Fault>> {
        let parse = |at: usize| Record::parse(&bytes[at..], self.start + at as u64, Some(self.number));
        let mut records = Vec::from_iter((!self.has_head).then_some(Err(self.start)));
        let mut at = HEAD_BYTES;
        while at <= LAST_START {
            let found = parse(at).or_else(|| {
                records.extend((at < LAST_START).then_some(Err(self.start + at as u64)));
                (at + 1..=used(bytes).min(LAST_START)).find_map(parse)
            });
            let Some(record) = found.filter(|record| record.kind != Kind::LastOfSegment) else { break };
            at = (record.end - self.start) as usize;
            records.push(Ok(record));
        }
        records
    }

    /// Writes the segment again, with zeros from offset `end` of the file on. Its header is made to say
    /// that everything before it is synced, or sled would stop at an earlier segment that it has erased.
    pub fn rewrite(&self, file: &File, end: u64) -> io::Result<()> {
        let mut bytes = vec![0; (file.metadata()?.len() - self.start).min(SEGMENT_BYTES as u64) as usize];
        let kept = bytes.len().min((end - self.start) as usize);
        file.read_exact_at(&mut bytes[..kept], self.start)?;
        if kept >= HEAD_BYTES {
            bytes.copy_within(4..12, 12);
            let checksum = !crc32fast::hash(&bytes[4..HEAD_BYTES]);
            bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        }
        file.write_all_at(&bytes, self.start)
    }
}

/// A length after which `bytes` has only zeros.
fn used(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 512] = [0; 512];
    bytes.chunks(ZEROS.len()).rposition(|chunk| chunk != ZEROS).map_or(0, |last| (last + 1) * ZEROS.len())
}

/// Reads `length` bytes. What lies past the end of the file reads as zeros.
fn read(file: &File, start: u64, length: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; length], 0);
    while let count @ 1.. = file.read_at(&mut bytes[filled..], start + filled as u64)? {
        filled += count;
    }
    Ok(bytes)
}

impl<'a> Record<'a> {
    fn parse(input: &'a [u8], offset: u64, in_segment: Option<u64>) -> Option<Self> {
        let mut rest = input;
        let checksum = rest.try_get_u32_le().ok()?;
        let kind = match rest.try_get_u8().ok()? {
            1 | 3 => Kind::Filler,
            2 => Kind::LastOfSegment,
            4..=6 => Kind::OtherPage,
            8 => Kind::Node,
            10 => Kind::Change,
            _ => return None,
        };
        let (length, segment, page) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        let head = &input[..input.len() - rest.len()];
        let body =
            rest.get(..length.try_into().ok()?).filter(|_| in_segment.is_none_or(|it| it == segment))?;
        let mut actual = crc32fast::Hasher::new();
        actual.update(body);
        actual.update(&head[4..]);
        let end = offset + (head.len() + body.len()) as u64;
        (actual.finalize() == !checksum).then_some(Self { kind, page, body, end, segment })
    }

    /// The key that the record changes, without its page's prefix, and the new value. Returns `None` if
    /// the record changes no key.
    pub fn change(&self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        let mut rest = Some(self.body).filter(|_| self.kind == Kind::Change)?;
        match rest.try_get_u8().ok()? {
            0 => Some((string(&mut rest)?, Some(string(&mut rest)?))),
            1 => Some((string(&mut rest)?, None)),
            _ => None,
        }
    }

    /// The leaf page that the record holds, if it holds one.
    pub fn leaf(&self) -> Option<Leaf<'a>> {
        let mut rest = Some(self.body).filter(|_| self.kind == Kind::Node)?;
        let (next, _merging_child) = (number(&mut rest)?, number(&mut rest)?);
        let [_is_merging, prefix_bytes] = rest.try_get_u16().ok()?.to_be_bytes();
        let (lowest, _bound) = (string(&mut rest)?, string(&mut rest)?);
        rest.try_get_u8().ok().filter(|&is_index| is_index == 0)?;
        let keys = (0..number(&mut rest)?).map(|_| string(&mut rest)).collect::<Option<Vec<_>>>()?;
        Some(Leaf {
            is_first: lowest.is_empty(),
            next: (next > 0).then_some(next),
            prefix: lowest.get(..prefix_bytes.into())?,
            entries: keys.into_iter().map(|key| Some((key, string(&mut rest)?))).collect::<Option<_>>()?,
        })
    }

    /// Where in the file a part of its body is.
    pub fn offset_of(&self, part: &[u8]) -> u64 {
        self.end - (self.body.as_ptr_range().end.addr() - part.as_ptr().addr()) as u64
    }
}

pub struct Leaf<'a> {
    pub is_first: bool,
    pub next: Option<u64>,
    /// The prefix that all its keys share, which `entries` leave out.
    pub prefix: &'a [u8],
    pub entries: Vec<(&'a [u8], &'a [u8])>,
}

/// Takes one of sled's variable-length integers.
fn number(input: &mut &[u8]) -> Option<u64> {
    match u64::from(input.try_get_u8().ok()?) {
        first @ ..=240 => Some(first),
        first @ ..=248 => Some(240 + 256 * (first - 241) + input.try_get_uint(1).ok()?),
        249 => Some(2288 + input.try_get_uint(2).ok()?),
        first => input.try_get_uint_le(first as usize - 247).ok(),
    }
}

fn string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(input)?.try_into().ok()?;
    input.split_off(..length)
}
