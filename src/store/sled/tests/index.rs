//! Checkpoints into the index, and the copy that shrinks it.

use std::fs;

use super::*;
use crate::data_dir::bytes_under;
use crate::store::sled::index::block::BLOCK_BYTES;

type Changes = BTreeMap<Key, Option<Value>>;

fn open_writer(directory: &Path) -> IndexWriter {
    let space = Arc::new(Space::open(directory).unwrap());
    let Recovered { index, checkpoint, usage, .. } = recovery::recover(directory, &space).unwrap();
    IndexWriter::new(index, checkpoint, usage, space)
}

fn apply(writer: &mut IndexWriter, changes: &Changes) {
    writer.apply(changes.iter(), Position::default()).unwrap();
}

fn key(number: usize) -> Key {
    format!("k{number:06}").into()
}

fn inline(number: usize, fill: u8) -> (Key, Option<Value>) {
    (key(number), Some(Value::Inline(vec![fill; INLINE_BYTES])))
}

#[test]
fn a_checkpoint_that_is_cut_short_anywhere_is_made_again() {
    let old = Writes::from([put("a", vec![1; 3000]), put("b", vec![2; 3000])]);
    let new = Writes::from([put("a", vec![3]), delete("b"), put("c", vec![4; 2000])]);
    for applied in 0..=new.len() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = SledStore::open(directory.path()).unwrap();
        store.commit(old.clone()).unwrap();
        checkpoint(&mut store);
        let position = store.log.end();
        let (changes, _) = store.log.append(new.clone()).unwrap();
        store.log.append([put("d", vec![5])].into()).unwrap();
        drop(store);
        let some = changes.iter().take(applied).map(|(key, value)| (key, value));
        open_writer(directory.path()).apply(some, position).unwrap();

        let expected =
            Model::from([("a".into(), vec![3]), ("c".into(), vec![4; 2000]), ("d".into(), vec![5])]);
        let mut store = SledStore::open(directory.path()).unwrap();
        assert!(everything(&store) == expected);
        checkpoint(&mut store);
        assert!(everything(&store) == expected);
        drop(store);
        assert_eq!(open_writer(directory.path()).live_bytes(SegmentId(0)), 2000);
    }
}

#[test]
fn blocks_that_are_nearly_empty_are_merged() {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = open_writer(directory.path());
    apply(&mut writer, &(0..5000).map(|number| (key(number), Some(Value::Inline(vec![1; 10])))).collect());
    apply(
        &mut writer,
        &(0..5000).filter(|number| number % 50 > 0).map(|number| (key(number), None)).collect(),
    );
    assert_eq!(writer.index().range(&key(0)..&key(5000)).count(), 100);
    assert!(writer.index().tree().range(..).count() <= 2 + 100 * 20 / (BLOCK_BYTES / 4));
}

#[test]
fn a_sparse_index_gives_way_to_a_copy_that_has_the_changes_made_meanwhile() {
    let directory = tempfile::tempdir().unwrap();
    let (mut writer, count) = (open_writer(directory.path()), 60_000);
    apply(&mut writer, &(0..count).map(|number| inline(number, 1)).collect());
    apply(
        &mut writer,
        &(0..count).filter(|number| number % 12 > 0).map(|number| (key(number), None)).collect(),
    );
    let before = bytes_under(&directory.path().join("index.0"));

    let mut rounds = 0;
    while writer.shrink().unwrap() {
        rounds += 1;
        apply(&mut writer, &[inline(rounds, 2), (key(12 * rounds), None), inline(count + rounds, 3)].into());
    }
    assert!(rounds >= 2 && bytes_under(&directory.path().join("index.1")) < before / 3);
    assert!(!directory.path().join("index.0").exists());
    drop(writer);

    let writer = open_writer(directory.path());
    assert_eq!(writer.index().range(&key(0)..&key(2 * count)).count(), count / 12 + rounds);
    for (key, value) in
        [inline(0, 1), inline(1, 2), (key(12), None), inline(count - 12, 1), inline(count + 1, 3)]
    {
        assert_eq!(writer.index().get(&key).unwrap(), value);
    }
}

#[test]
fn a_copy_counts_only_once_the_old_tree_has_been_renamed() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["index.old", "index.9", "index.10"] {
        let other = tempfile::tempdir().unwrap();
        apply(&mut open_writer(other.path()), &[(name.into(), Some(Value::Inline(vec![])))].into());
        fs::rename(other.path().join("index.0"), directory.path().join(name)).unwrap();
    }
    LogDir::of(directory.path()).create().unwrap();
    assert!(open_writer(directory.path()).index().get(b"index.9").unwrap().is_some());
    assert!(!directory.path().join("index.old").exists() && !directory.path().join("index.10").exists());
}

#[test]
fn sled_writes_no_blob_file_which_it_would_not_sync() {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = open_writer(directory.path());
    let key = |number: u32| format!("k{:0<2000}", number.wrapping_mul(2_654_435_761)).into_bytes();
    for round in 0..10 {
        let added = (0..60).map(|index| (key(round * 60 + index), inline(0, 7).1));
        // Removals make pages merge, which is when they are largest.
        let removed = (0..45).map(|index| (key((round * 60 + index).wrapping_sub(60)), None));
        apply(&mut writer, &added.chain(removed).collect());
        assert_eq!(fs::read_dir(directory.path().join("index.0/blobs")).unwrap().count(), 0);
    }
}

#[test]
fn a_log_without_its_index_is_not_taken_for_a_new_store() {
    let directory = tempfile::tempdir().unwrap();
    SledStore::open(directory.path()).unwrap().commit([put("a", vec![1])].into()).unwrap();
    fs::remove_dir_all(directory.path().join("index.0")).unwrap();
    let log = fs::read(segment_path(directory.path(), 0)).unwrap();
    assert_damaged(SledStore::open(directory.path()), "index.0/db is missing");
    assert!(fs::read(segment_path(directory.path(), 0)).unwrap() == log);
    assert!(
        everything(&SalvageReader::open(directory.path()).unwrap()) == Model::from([("a".into(), vec![1])])
    );
}
