//! Deletion, reuse and compaction of segments, and the scrub.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

const VALUE_BYTES: usize = MIB / 4;
const PER_SEGMENT: usize = SEGMENT_BYTES as usize / VALUE_BYTES;

fn key(number: usize) -> String {
    format!("k{number:04}")
}

/// A store whose first segments are full of numbered values, all of which the index has.
fn with_backlog(directory: &Path, full_segments: usize) -> SledStore {
    let mut store = SledStore::open(directory).unwrap();
    for numbers in &(0..full_segments * PER_SEGMENT).chunks(8) {
        store
            .commit(numbers.map(|number| put(&key(number), vec![number as u8; VALUE_BYTES])).collect())
            .unwrap();
    }
    checkpoint(&mut store);
    store
}

fn remove(store: &mut SledStore, numbers: impl Iterator<Item = usize>) {
    store.commit(numbers.map(|number| delete(&key(number))).collect()).unwrap();
}

fn compacted_bytes(directory: &Path) -> u64 {
    segments(directory).iter().filter(|(segment, _)| segment.is_compacted()).map(|(_, length)| length).sum()
}

fn overwrite_a_byte(directory: &Path, segment: u64, offset: usize) {
    let file = File::options().write(true).open(segment_path(directory, segment)).unwrap();
    file.write_all_at(b"?", offset as u64).unwrap();
}

#[test]
fn space_comes_back_although_a_few_old_values_stay() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = with_backlog(directory.path(), 3);
    remove(&mut store, (0..3 * PER_SEGMENT).filter(|number| number % 16 > 0));
    let expected = everything(&store);
    settle(&mut store);
    assert!(segments(directory.path()).values().sum::<u64>() < 7 * VALUE_BYTES as u64);
    assert!(everything(&store) == expected);
    drop(store);
    assert!(everything(&SledStore::open(directory.path()).unwrap()) == expected);
}

#[test]
fn a_drain_in_order_frees_its_segments_without_compaction() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = with_backlog(directory.path(), 2);
    for numbers in &(0..2 * PER_SEGMENT).chunks(10) {
        remove(&mut store, numbers);
        checkpoint(&mut store);
        finish_background_work(&mut store).unwrap();
        assert_eq!(compacted_bytes(directory.path()), 0);
    }
    settle(&mut store);
    assert_eq!(segments(directory.path()).len(), 1);
}

#[test]
fn a_dead_segment_is_overwritten_by_later_commits() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = with_backlog(directory.path(), 1);
    let inode = |number| fs::metadata(segment_path(directory.path(), number)).unwrap().ino();
    let first = inode(0);
    store.commit([put("large", vec![1; SEGMENT_BYTES as usize - 2000])].into()).unwrap();
    remove(&mut store, 0..PER_SEGMENT);
    checkpoint(&mut store);
    store.commit([put("large", vec![2; 2000])].into()).unwrap();
    store.commit([put("small", vec![3; 200])].into()).unwrap();
    assert_eq!(inode(2), first);

    drop(store);
    let expected = Model::from([("large".into(), vec![2; 2000]), ("small".into(), vec![3; 200])]);
    assert!(everything(&SledStore::open(directory.path()).unwrap()) == expected);
}

#[test]
fn what_is_deleted_before_its_checkpoint_never_reaches_the_index() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    let empty = store.index.tree().live_bytes();
    // The commits are made by hand, because a real one looks at the clock and might start a checkpoint.
    for write in [put("brief", vec![1; 1000]), delete("brief")] {
        let (changes, bytes) = store.log.append([write].into()).unwrap();
        store.recent.add(changes, bytes);
    }
    checkpoint(&mut store);
    // Only the position in the checkpoint has grown.
    assert_eq!(store.index.tree().live_bytes(), empty + 1);
}

#[test]
fn what_an_interrupted_compaction_has_written_is_deleted() {
    let directory = tempfile::tempdir().unwrap();
    drop(SledStore::open(directory.path()).unwrap());
    fs::write(LogDir::of(directory.path()).path(SegmentId::FIRST_COMPACTED), "half").unwrap();
    finish_background_work(&mut SledStore::open(directory.path()).unwrap()).unwrap();
    assert_eq!(compacted_bytes(directory.path()), 0);
}

#[test]
fn a_start_does_not_read_the_backlog_and_reads_and_the_scrub_check_it() {
    let directory = tempfile::tempdir().unwrap();
    drop(with_backlog(directory.path(), 1));
    overwrite_a_byte(directory.path(), 0, 3 * VALUE_BYTES / 2);
    let mut store = SledStore::open(directory.path()).unwrap();
    assert!(store.get(b"k0000").unwrap().is_some());
    assert_damaged(store.get(b"k0001"), "0000000000.log has a bad value at byte 262");
    assert_damaged(try_everything(&store), "0000000000.log has a bad value at byte 262");
    assert_damaged(finish_background_work(&mut store), "0000000000.log has a bad value at byte 262");
}

#[test]
fn the_scrub_ignores_damage_to_a_value_that_has_just_been_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = with_backlog(directory.path(), 1);
    let (changes, bytes) = store.log.append([delete("k0001")].into()).unwrap();
    store.recent.add(changes, bytes);
    overwrite_a_byte(directory.path(), 0, 3 * VALUE_BYTES / 2);
    finish_background_work(&mut store).unwrap();
}

#[test]
fn compaction_does_not_give_a_damaged_value_a_new_checksum() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = with_backlog(directory.path(), 1);
    remove(&mut store, 2..PER_SEGMENT);
    checkpoint(&mut store);
    drop(store);
    overwrite_a_byte(directory.path(), 0, 3 * VALUE_BYTES / 2);
    let mut store = SledStore::open(directory.path()).unwrap();
    assert_damaged(finish_background_work(&mut store), "has a bad value");
    assert!(compacted_bytes(directory.path()) > 0);
    assert_damaged(store.get(b"k0001"), "has a bad value");
}

#[test]
fn a_segment_that_is_missing_or_short_is_found_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    drop(with_backlog(directory.path(), 1));
    let path = segment_path(directory.path(), 0);
    File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
    assert_damaged(SledStore::open(directory.path()), "0000000000.log is cut short at byte 5000");
    fs::remove_file(path).unwrap();
    assert_damaged(SledStore::open(directory.path()), "0000000000.log is missing");
}
