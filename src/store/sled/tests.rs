use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::segments::SEGMENT_BYTES;
use super::shrink::Shrinker;
use super::*;
use crate::data_dir::bytes_under;
use crate::store::Error;

pub type Model = BTreeMap<Key, Vec<u8>>;

pub fn put(key: &str, value: Vec<u8>) -> (Key, Option<Vec<u8>>) {
    (key.into(), Some(value))
}

pub fn everything(store: &SledStore) -> Model {
    let mut found = Model::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        found.insert(key.into(), value.into());
        Ok(ControlFlow::Continue(()))
    };
    store.scan(crate::store::key::all(), &mut visit).unwrap();
    found
}

pub fn move_all_to_sled(store: &mut SledStore) {
    end_checkpoint(store);
    store.replace_log();
    end_checkpoint(store);
}

fn end_checkpoint(store: &mut SledStore) {
    store.checkpoints.release();
    store.checkpoints.wait_for_progress(1.0).unwrap();
}

fn space(directory: &Path) -> Arc<Space> {
    Arc::new(Space::open(directory).unwrap())
}

fn open_tree(directory: &Path) -> tree::Tree {
    recover::examine(directory).unwrap().open(directory, &space(directory)).unwrap()
}

/// The log file that has been written to.
fn log_file(directory: &Path) -> std::path::PathBuf {
    let logs = ["log.0", "log.1"].map(|name| directory.join(name));
    logs.into_iter().max_by_key(|path| fs::metadata(path).unwrap().len()).unwrap()
}

#[derive(Clone, Debug)]
enum Step {
    /// Commits these keys, with values of these lengths.
    Commit(BTreeMap<u8, Option<usize>>),
    HoldCheckpoint,
    BeginCheckpoint,
    EndCheckpoint,
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    let length = prop_oneof![0..20_usize, PART_BYTES - 1..PART_BYTES + 2, 0..4 * PART_BYTES];
    prop_oneof![
        5 => prop::collection::btree_map(0..60_u8, prop::option::weighted(0.6, length), 0..30).prop_map(Step::Commit),
        2 => Just(Step::HoldCheckpoint),
        1 => Just(Step::BeginCheckpoint),
        1 => Just(Step::EndCheckpoint),
        1 => Just(Step::Reopen),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn it_is_one_map_wherever_its_values_are(steps in prop::collection::vec(step(), 1..40)) {
        let directory = tempfile::tempdir().unwrap();
        let (mut store, mut model) = (SledStore::open(directory.path()).unwrap(), Model::new());
        for (step, fill) in steps.into_iter().zip(1..) {
            match step {
                Step::Commit(lengths) => {
                    let write = |(key, length): (u8, Option<usize>)| (vec![b'k', key], length.map(|it| vec![fill; it]));
                    let writes: Writes = lengths.into_iter().map(write).collect();
                    model.retain(|key, _| !writes.contains_key(key));
                    model.extend(writes.clone().into_iter().filter_map(|(key, value)| Some((key, value?))));
                    store.commit(writes).unwrap();
                }
                Step::HoldCheckpoint => store.replace_log(),
 Step::BeginCheckpoint => store.checkpoints.release(),
                Step::EndCheckpoint => end_checkpoint(&mut store),
                Step::Reopen => {
                    drop(store);
                    store = SledStore::open(directory.path()).unwrap();
                }
            }
            prop_assert!(everything(&store) == model);
            let from = vec![b'k', fill];
            prop_assert!(store.get(&from).unwrap().as_ref() == model.get(&from));
            let keys = Vec::from_iter(model.range(from.clone()..).map(|(key, _)| key.clone()).take(3));
            prop_assert_eq!(store.keys(from..b"z".into(), 3).unwrap(), keys);
        }
    }
}

/// The log's bytes after each of three commits.
fn three_records(directory: &Path) -> Vec<Vec<u8>> {
    let (mut log, _) = Log::open(directory, 6).unwrap();
    let append = |name| {
        log.append(&[put(name, vec![1; 9]), (b"gone".into(), None)].into(), &space(directory)).unwrap();
        fs::read(directory.join("log.0")).unwrap()[..log.len()].to_vec()
    };
    ["a", "b", "c"].map(append).into()
}

fn keys_in_log(directory: &Path, content: &[u8]) -> Result<String> {
    fs::write(directory.join("log.0"), content).unwrap();
    fs::write(directory.join("synced"), "").unwrap();
    let (_, writes) = Log::open(directory, 6)?;
    Ok(writes.into_keys().map(|key| String::from_utf8(key).unwrap()).join(" "))
}

#[test]
fn a_last_record_that_is_torn_anywhere_is_dropped_whole() {
    let directory = tempfile::tempdir().unwrap();
    let [_, two, three] = &three_records(directory.path())[..] else { panic!() };
    for at in two.len()..three.len() {
        let holed = [&three[..at], &[!three[at]], &three[at + 1..]].concat();
        for torn in [&three[..at], &holed] {
            assert_eq!(keys_in_log(directory.path(), torn).unwrap(), "a b gone", "at {at}");
        }
    }
    assert_eq!(keys_in_log(directory.path(), three).unwrap(), "a b c gone");
}

#[test]
fn damage_before_the_last_record_is_named_and_not_skipped() {
    let directory = tempfile::tempdir().unwrap();
    let [_, two, three] = &three_records(directory.path())[..] else { panic!() };
    for at in 0..two.len() {
        let flipped = [&three[..at], &[three[at] ^ 0x10], &three[at + 1..]].concat();
        let error = keys_in_log(directory.path(), &flipped).unwrap_err();
        assert!(matches!(&error, Error::Damaged(what) if what.contains("log.0")), "at {at}: {error}");
    }
}

#[test]
fn a_write_that_is_cut_short_is_named_even_under_a_right_checksum() {
    let record = [&6_u64.to_be_bytes()[..], &3_u64.to_be_bytes(), &[0; 3]].concat();
    let content = [&record[..], &crc32fast::hash(&record).to_be_bytes()].concat();
    let error = keys_in_log(tempfile::tempdir().unwrap().path(), &content).unwrap_err();
    assert!(matches!(&error, Error::Damaged(what) if what.ends_with("at byte 0")), "{error}");
}

#[test]
fn writing_goes_on_over_a_torn_record() {
    let directory = tempfile::tempdir().unwrap();
    let three = three_records(directory.path()).pop().unwrap();
    keys_in_log(directory.path(), &three[..three.len() - 1]).unwrap();
    Log::open(directory.path(), 6)
        .unwrap()
        .0
        .append(&[put("d", vec![])].into(), &space(directory.path()))
        .unwrap();
    let content = fs::read(directory.path().join("log.0")).unwrap();
    assert_eq!(keys_in_log(directory.path(), &content).unwrap(), "a b d gone");
}

#[test]
fn the_records_of_an_earlier_use_do_not_come_back() {
    let directory = tempfile::tempdir().unwrap();
    three_records(directory.path());
    let (mut log, _) = Log::open(directory.path(), 6).unwrap();
    log.recycle(LOG_WEIGHT).unwrap();
    assert_eq!(Log::open(directory.path(), 8).unwrap().1, Writes::new());
    // The new record has the old ones' length, so that an old record begins where it ends.
    let writes = Writes::from([put("x", vec![1; 9]), (b"gone".into(), None)]);
    log.append(&writes, &space(directory.path())).unwrap();
    assert_eq!(Log::open(directory.path(), 8).unwrap().1, writes);
    assert!(matches!(Log::open(directory.path(), 6), Err(Error::Damaged(_))), "sled is behind the log");
}

#[test]
fn a_checkpoint_that_is_cut_short_anywhere_is_made_again() {
    let old = Writes::from([put("a", vec![1; 3 * PART_BYTES]), put("b", vec![2; 3 * PART_BYTES])]);
    let new = Writes::from([put("a", vec![3]), (b"b".into(), None), put("c", vec![4; 2 * PART_BYTES])]);
    for written in 0..=new.len() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = SledStore::open(directory.path()).unwrap();
        store.commit(old.clone()).unwrap();
        move_all_to_sled(&mut store);
        store.commit(new.clone()).unwrap();
        store.checkpoints.tree().reserve(new.iter(), |_| Ok(())).unwrap();
        store.checkpoints.tree().write(new.iter().take(written), |_| Ok(())).unwrap();
        if written % 2 == 1 {
            store.checkpoints.tree().seal(store.log.tag()).unwrap();
        }
        let next = store.log.tag().wrapping_add(1);
        drop(store);
        Log::open(directory.path(), next)
            .unwrap()
            .0
            .append(&[put("d", vec![5])].into(), &space(directory.path()))
            .unwrap();

        let expected = Model::from([
            (b"a".into(), vec![3]),
            (b"c".into(), vec![4; 2 * PART_BYTES]),
            (b"d".into(), vec![5]),
        ]);
        let mut store = SledStore::open(directory.path()).unwrap();
        assert!(everything(&store) == expected);
        move_all_to_sled(&mut store);
        assert!(everything(&store) == expected);
    }
}

#[test]
fn what_is_deleted_while_its_checkpoint_is_held_never_reaches_sled() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    store.commit(Writes::from([put("brief", vec![1]), put("lasting", vec![2])])).unwrap();
    store.replace_log();
    // Commit by hand, because a real commit looks at the clock and might release the checkpoint.
    let deletion = Writes::from([("brief".into(), None)]);
    store.log.append(&deletion, &store.space).unwrap();
    store.remember(deletion);
    end_checkpoint(&mut store);
    let in_sled = |key: &str| store.checkpoints.tree().get(key.as_bytes()).unwrap();
    assert_eq!((in_sled("brief"), in_sled("lasting")), (None, Some(vec![2])));
    drop(store);
    assert_eq!(
        everything(&SledStore::open(directory.path()).unwrap()),
        Model::from([("lasting".into(), vec![2])])
    );
}

#[test]
fn a_seal_that_splits_its_page_leaves_none_behind_to_be_taken_for_a_later_one() {
    // With one of these counts the page is full, whatever else it holds.
    for count in 10..18 {
        let directory = tempfile::tempdir().unwrap();
        let tree = open_tree(directory.path());
        let writes: Writes = (0..count).map(|number| put(&format!("k{number}"), vec![1])).collect();
        tree.write(writes.iter(), |_| Ok(())).unwrap();
        tree.seal(7).unwrap();
        drop(tree);

        let tree = open_tree(directory.path());
        for round in 0..4 {
            tree.write(Writes::from([put("z", vec![round; 100 * PART_BYTES])]).iter(), |_| Ok(())).unwrap();
            tree.seal(8).unwrap();
        }
        (0..50).for_each(|_| tree.relocate_page().unwrap());
        drop(tree);
        assert_eq!(open_tree(directory.path()).next_log().unwrap(), Some(8));
    }
}

#[test]
fn it_opens_again_after_sled_has_erased_recent_segments_that_it_had_done_with() {
    let directory = tempfile::tempdir().unwrap();
    let tree = open_tree(directory.path());
    for round in 0..400_u32 {
        tree.write(Writes::from([put("a", round.to_be_bytes().repeat(1900))]).iter(), |_| Ok(())).unwrap();
    }
    tree.seal(7).unwrap();
    drop(tree);
    for _ in 0..2 {
        assert_eq!(open_tree(directory.path()).get(b"a").unwrap(), Some(399_u32.to_be_bytes().repeat(1900)));
    }
}

/// Makes a store with more obsolete segments than needed ones. Returns sled's file and the contents.
fn mostly_obsolete(directory: &Path) -> (File, Model) {
    let mut store = SledStore::open(directory).unwrap();
    let key = |number: u32| format!("k{number:04}");
    store.commit((0..900).map(|number| put(&key(number), vec![number as u8; PART_BYTES])).collect()).unwrap();
    move_all_to_sled(&mut store);
    store.commit((0..650).map(|number| (key(number).into(), None)).collect()).unwrap();
    move_all_to_sled(&mut store);
    let file = File::options().read(true).write(true).open(directory.join("sled.0/db")).unwrap();
    (file, everything(&store))
}

#[test]
fn opening_takes_no_space_for_obsolete_segments() {
    let directory = tempfile::tempdir().unwrap();
    let (file, expected) = mostly_obsolete(directory.path());
    let scan = scan::SegmentScan::of(&file).unwrap();
    assert!(scan.obsolete.len() >= 3);

    assert!(everything(&SledStore::open(directory.path()).unwrap()) == expected);
    assert!(file.metadata().unwrap().len() <= ((scan.needed.len() + 1) * SEGMENT_BYTES) as u64);
}

#[test]
fn the_move_of_a_segment_may_be_torn_anywhere() {
    for written in [0..SEGMENT_BYTES, 0..4096, 4096..SEGMENT_BYTES, 40_960..45_056] {
        let directory = tempfile::tempdir().unwrap();
        let (file, expected) = mostly_obsolete(directory.path());
        let scan = scan::SegmentScan::of(&file).unwrap();
        let last = scan.needed.iter().max_by_key(|segment| segment.start).unwrap();
        let gap = scan.obsolete.iter().map(|segment| segment.start).min().unwrap();
        let bytes = &last.read(&file).unwrap()[written.clone()];
        file.write_all_at(bytes, gap + written.start as u64).unwrap();
        assert!(everything(&SledStore::open(directory.path()).unwrap()) == expected, "{written:?}");
    }
}

#[test]
fn opening_waits_for_sled_to_let_go_of_its_file() {
    let directory = tempfile::tempdir().unwrap();
    SledStore::open(directory.path()).unwrap().commit([put("a", vec![1])].into()).unwrap();
    let lingering = File::open(directory.path().join("sled.0/db")).unwrap();
    lingering.lock().unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        drop(lingering);
    });
    assert_eq!(SledStore::open(directory.path()).unwrap().get(b"a").unwrap(), Some(vec![1]));
}

#[test]
fn a_log_without_its_sled_is_not_taken_for_a_new_store() {
    let directory = tempfile::tempdir().unwrap();
    SledStore::open(directory.path()).unwrap().commit([put("a", vec![1])].into()).unwrap();
    fs::remove_dir_all(directory.path().join("sled.0")).unwrap();
    let log = fs::read(log_file(directory.path())).unwrap();
    assert!(matches!(SledStore::open(directory.path()), Err(Error::Damaged(_))));
    assert!(fs::read(log_file(directory.path())).unwrap() == log);
}

#[test]
fn a_sparse_tree_gives_way_to_a_copy_that_has_the_writes_made_meanwhile() {
    let directory = tempfile::tempdir().unwrap();
    let shared = std::sync::Arc::new(std::sync::RwLock::new(open_tree(directory.path())));
    let write = |writes: &Writes| shared_tree::read(&shared).write(writes.iter(), |_| Ok(())).unwrap();
    let key = |number: usize| format!("k{number:04}");
    write(&(0..1500).map(|number| put(&key(number), vec![1; 20_000])).collect());
    write(&(0..1500).filter(|number| number % 10 > 0).map(|number| (key(number).into(), None)).collect());
    shared_tree::read(&shared).seal(7).unwrap();
    let before = bytes_under(directory.path());

    let (mut shrinker, mut rounds) = (Shrinker::new(space(directory.path())), 0);
    shrinker.advance(&shared).unwrap();
    while shrinker.pause().is_zero() {
        rounds += 1;
        let writes =
            [put(&key(rounds), vec![2]), (key(10 * rounds).into(), None), put(&key(2000 + rounds), vec![3])]
                .into();
        write(&writes);
        shrinker.repeat(&writes);
        shrinker.advance(&shared).unwrap();
    }
    assert!(rounds >= 2 && bytes_under(directory.path()) < before / 4);
    drop(shared);

    let tree = open_tree(directory.path());
    assert_eq!((tree.next_log().unwrap(), tree.range_from(&Key::new()).count()), (Some(7), 150 + rounds));
    let values = [0, 1, 10, 1490, 2001].map(|number| tree.get(key(number).as_bytes()).unwrap());
    assert!(values == [Some(vec![1; 20_000]), Some(vec![2]), None, Some(vec![1; 20_000]), Some(vec![3])]);
}

#[test]
fn a_copy_counts_only_once_the_old_tree_has_been_renamed() {
    let directory = tempfile::tempdir().unwrap();
    for (name, next) in [("sled.old", 8), ("sled.9", 9), ("sled.10", 10)] {
        tree::Tree::open(&directory.path().join(name), None).unwrap().finish(next).unwrap();
    }
    assert_eq!(open_tree(directory.path()).next_log().unwrap(), Some(9));
    assert!(!directory.path().join("sled.old").exists() && !directory.path().join("sled.10").exists());
}

#[test]
fn sled_writes_no_blob_file_which_it_would_not_sync() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    let key = |number: u32| format!("k{:0>255}", number.wrapping_mul(2_654_435_761));
    for round in 0..20 {
        let added = (0..60).map(|index| put(&key(round * 60 + index), vec![7; 7000 + 500 * index as usize]));
        // Removals make pages merge, which is when they are largest.
        let removed = (0..45).map(|index| (key((round * 60 + index).wrapping_sub(60)).into(), None));
        store.commit(added.chain(removed).collect()).unwrap();
        move_all_to_sled(&mut store);
        assert_eq!(fs::read_dir(store.checkpoints.tree().directory.join("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn a_sled_that_has_had_no_log_is_adopted_unless_it_is_in_use() {
    let data = tempfile::tempdir().unwrap();
    let (old, new) = (data.path().join("store"), data.path().join("db"));
    fs::create_dir(&new).unwrap();
    let db = ::sled::Config::new().path(&old).segment_size(1 << 20).open().unwrap();
    db.insert(EPOCH_KEY, &[0, 0, 0, 0, 0, 0, 0, 7]).unwrap();
    db.insert("a", b"\0\0\0\x01in two").unwrap();
    db.insert(b"\xffa\0\0\0\0", " parts").unwrap();
    db.flush().unwrap();
    assert!(matches!(SledStore::adopt(&old, &new), Err(Error::InUse)));

    drop(db);
    // sled's threads let go of the file in their own time.
    File::open(old.join("db")).unwrap().lock().unwrap();
    fs::write(old.join("snap.00000000000000FF.generating"), "").unwrap();
    SledStore::adopt(&old, &new).unwrap();
    let mut store = SledStore::open(&new).unwrap();
    assert_eq!((store.acquire(0).unwrap(), store.get(b"a").unwrap().unwrap()), (8, b"in two parts".into()));
}
