//! Torn and damaged records, and the reuse of segments.

use std::fs;

use super::*;
use crate::store::sled::encoding::{put_fields, take_fields};
use crate::store::sled::log::Replay;
use crate::store::sled::log::record::{self, Encoded, Found};

const SALT: u64 = 0x0123_4567_89ab_cdef;

/// A segment's bytes after each of three commits.
fn three_records(segment: SegmentId, previous_length: usize) -> [Vec<u8>; 3] {
    let mut bytes = Vec::new();
    ["a", "b", "c"].map(|name| {
        let writes = [put(name, vec![1; INLINE_BYTES + 1]), delete("gone")].into();
        let at = Position { segment, offset: bytes.len() as u64 };
        Encoded::new(writes, at, SALT, previous_length as u64)
            .buffers()
            .for_each(|buffer| bytes.extend(buffer));
        bytes.clone()
    })
}

/// Replays segments with these contents, of which no note says how much is synced.
fn replay(directory: &Path, contents: &[&[u8]]) -> Replay {
    fs::create_dir_all(directory.join("log")).unwrap();
    for (content, number) in contents.iter().zip(0..) {
        fs::write(segment_path(directory, number), content).unwrap();
    }
    Replay::tail(&LogDir::of(directory), &segments(directory), Position::default(), Some(SALT)).unwrap()
}

fn keys_in_log(directory: &Path, contents: &[&[u8]]) -> Result<String> {
    let Replay { table, faults, .. } = replay(directory, contents);
    faults.first().map_or(Ok(()), |fault| Err(damaged(fault)))?;
    Ok(table.changes.into_keys().map(|key| String::from_utf8(key).unwrap()).join(" "))
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    [&bytes[..at], &[bytes[at] ^ 0x10], &bytes[at + 1..]].concat()
}

#[test]
fn a_last_record_that_is_torn_anywhere_is_dropped_whole() {
    let (directory, [_, two, three]) = (tempfile::tempdir().unwrap(), three_records(SegmentId(0), 0));
    for at in two.len()..three.len() {
        for torn in [&three[..at], &flipped(&three, at)] {
            assert_eq!(keys_in_log(directory.path(), &[torn]).unwrap(), "a b gone", "at {at}");
        }
    }
    assert_eq!(keys_in_log(directory.path(), &[&three]).unwrap(), "a b c gone");
}

#[test]
fn damage_before_the_last_record_is_named_and_not_skipped() {
    let (directory, [_, two, three]) = (tempfile::tempdir().unwrap(), three_records(SegmentId(0), 0));
    for at in 0..two.len() {
        assert_damaged(keys_in_log(directory.path(), &[&flipped(&three, at)]), "0000000000.log has a bad");
    }
}

#[test]
fn a_segment_that_another_follows_cannot_lose_its_end_unnoticed() {
    let (directory, [.., first]) = (tempfile::tempdir().unwrap(), three_records(SegmentId(0), 0));
    let [second, ..] = three_records(SegmentId(2), first.len());
    assert_eq!(keys_in_log(directory.path(), &[&first, &second]).unwrap(), "a b c gone");
    // The second segment replaces the first record's value, so damage to that would be harmless.
    for at in first.len() / 3..first.len() {
        for damaged in [&first[..at], &flipped(&first, at)] {
            assert_damaged(keys_in_log(directory.path(), &[damaged, &second]), "0000000000.log");
        }
    }
}

#[test]
fn entries_that_are_malformed_are_named_even_under_a_right_checksum() {
    let head = [&SALT.to_be_bytes()[..], &3_u64.to_be_bytes(), &[0; 3]].concat();
    let bad = [&head[..], &record::checksum(Position::default(), &head).to_be_bytes()].concat();
    assert_damaged(keys_in_log(tempfile::tempdir().unwrap().path(), &[&bad, &[]]), "at byte 0");
}

#[test]
fn writing_goes_on_over_a_torn_record() {
    let (directory, [.., three]) = (tempfile::tempdir().unwrap(), three_records(SegmentId(0), 0));
    let (replay, space) =
        (replay(directory.path(), &[&three[..three.len() - 1]]), Space::open(directory.path()));
    let mut writer =
        Writer::open(LogDir::of(directory.path()), &replay, SALT, space.unwrap().into()).unwrap();
    let content = || fs::read(segment_path(directory.path(), 0)).unwrap();
    assert_eq!(keys_in_log(directory.path(), &[&content(), &[]]).unwrap(), "a b gone");
    writer.append([put("d", vec![])].into()).unwrap();
    assert_eq!(keys_in_log(directory.path(), &[&content(), &[]]).unwrap(), "a b d gone");
}

#[test]
fn the_records_of_an_earlier_use_do_not_come_back() {
    let (directory, [.., old]) = (tempfile::tempdir().unwrap(), three_records(SegmentId(8), 0));
    assert_eq!(keys_in_log(directory.path(), &[&old]).unwrap(), "");
    // The new record has the old ones' length, so that an old record begins where it ends.
    let [new, ..] = three_records(SegmentId(0), 0);
    assert_eq!(keys_in_log(directory.path(), &[&[&new, &old[new.len()..]].concat()]).unwrap(), "a gone");
}

#[test]
fn fields_that_are_unknown_are_ignored_and_those_that_are_missing_are_zero() {
    let mut bytes = Vec::new();
    put_fields(&mut bytes, &[0, 127, 128, u64::MAX]);
    assert_eq!(take_fields(&mut &bytes[..]), Some([0, 127, 128, u64::MAX, 0]));
    assert_eq!(take_fields(&mut &bytes[..]), Some([0, 127]));

    // A record with a second field, whose entry for the key `k` has a sixth.
    let table = [2, 0, 9, 0, 1, b'k', 6, 1, 0, 0, 0, 0, 9, 1, b'v'];
    let head = [&SALT.to_be_bytes()[..], &(table.len() as u64).to_be_bytes(), &table].concat();
    let bytes = [&head[..], &record::checksum(Position::default(), &head).to_be_bytes()].concat();
    let Some(Found::Record(found)) = record::decode_all(&bytes, Position::default(), SALT).next() else {
        panic!()
    };
    assert_eq!(found.changes, [(b"k".into(), Some(Value::Inline(b"v".into())))]);
}

#[test]
fn a_commit_may_have_more_values_than_one_system_call_takes() {
    let directory = tempfile::tempdir().unwrap();
    let model: Model =
        (0..3000).map(|number| (format!("k{number}").into(), vec![number as u8; 200])).collect();
    let writes = model.clone().into_iter().map(|(key, value)| (key, Some(value))).collect();
    SledStore::open(directory.path()).unwrap().commit(writes).unwrap();
    assert!(everything(&SledStore::open(directory.path()).unwrap()) == model);
}

#[test]
fn zeros_are_written_ahead_of_small_commits_only() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    let mut commit = |bytes| {
        store.commit([put("a", vec![1; bytes])].into()).unwrap();
        segments(directory.path())[&SegmentId(0)] - store.log.end().offset
    };
    (0..10).for_each(|_| assert_eq!([commit(64 << 10), commit(100)], [0, 0]));
    assert!((0..20).map(|_| commit(1000)).last() > Some(0));
}
