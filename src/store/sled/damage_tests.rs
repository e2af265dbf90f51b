use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::Index;

use super::segments::SEGMENT_BYTES;
use super::tests::{Model, everything, move_all_to_sled, put};
use super::*;
use crate::store::Error;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const DB: &str = "sled.0/db";

fn files_of(directory: &Path) -> Files {
    let names = [DB, "sled.0/sealed", "log.0", "log.1", "synced"];
    names.map(|name| (name.into(), fs::read(directory.join(name)).unwrap())).into()
}

fn directory_with(files: &Files) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("sled.0")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    directory
}

/// The value that the sample has for a key, without its first byte, which is the round that wrote it.
fn value_of(key: &[u8]) -> Vec<u8> {
    let number = crc32fast::hash(key) as usize;
    key.iter()
        .cycle()
        .take(if number.is_multiple_of(8) { 3 * PART_BYTES } else { number % 3000 })
        .copied()
        .collect()
}

/// A store's files and contents. It has several of sled's segments, keys that have been deleted or
/// overwritten, and some commits that only a log has.
static SAMPLE: std::sync::LazyLock<(Files, Model)> = std::sync::LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    let key = |number: u32| format!("k{number:05}");
    for round in 0..8 {
        let keys = ((100 * round).max(20) - 20..100 * round + 100).map(key);
        let added = keys.map(|key| put(&key, [vec![round as u8], value_of(key.as_bytes())].concat()));
        let removed = (0..30).map(|index| (key(30 * round.saturating_sub(1) + index).into(), None));
        store.commit(added.chain(removed).collect()).unwrap();
        if round < 6 {
            move_all_to_sled(&mut store);
        }
    }
    (files_of(directory.path()), everything(&store))
});

#[derive(Clone, Debug)]
enum Damage {
    FlipBit,
    Zero(usize),
    Truncate,
    ZeroSegment,
    CopySegment(Index),
}

impl Damage {
    fn apply(&self, bytes: &mut Vec<u8>, at: usize) {
        let segment = |at: usize| {
            let start = at - at % SEGMENT_BYTES;
            start..(start + SEGMENT_BYTES).min(bytes.len())
        };
        let (here, length) = (segment(at), bytes.len());
        match self {
            Self::FlipBit => bytes[at] ^= 1 << (at % 8),
            Self::Zero(count) => bytes[at..(at + count).min(length)].fill(0),
            Self::Truncate => bytes.truncate(at),
            Self::ZeroSegment => bytes[here].fill(0),
            Self::CopySegment(from) => {
                let from = segment(from.index(length));
                bytes.copy_within(from.start..from.end.min(from.start + here.len()), here.start);
            }
        }
    }
}

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        4 => Just(Damage::FlipBit),
        3 => (1..20_000_usize).prop_map(Damage::Zero),
        1 => Just(Damage::Truncate),
        1 => Just(Damage::ZeroSegment),
        1 => any::<Index>().prop_map(Damage::CopySegment),
    ]
}

/// Salvages and opens damaged files. Returns how many keys are intact, or `None` if the store opens with
/// all of them.
fn open_damaged(files: &Files) -> Option<usize> {
    let (directory, expected) = (directory_with(files), &SAMPLE.1);
    let salvage = SalvageReader::open(directory.path()).unwrap();
    let keys = salvage.keys(crate::store::key::all(), usize::MAX).unwrap();
    // A key whose page is lost may get a prefix of another length, by which the audit knows it.
    let found =
        keys.iter().filter(|key| key.len() == 6).filter_map(|key| Some((key, salvage.get(key).ok()??)));
    let whole = found.inspect(|(key, value)| assert!(value[1..] == value_of(key), "a wrong value")).count();
    let is_reported = !salvage.faults.is_empty();
    drop(salvage);
    match SledStore::open(directory.path()) {
        Ok(store) => assert!(everything(&store) == *expected && !is_reported && whole == expected.len()),
        Err(error) => {
            assert!(matches!(error, Error::Damaged(_)) && is_reported, "{error}");
            assert!(files_of(directory.path()) == *files, "the failed start changed a file");
        }
    }
    is_reported.then_some(whole)
}

fn cases() -> u32 {
    std::env::var("DAMAGE_CASES").map_or(20, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..crate::seeded(cases()) })]

    #[test]
    fn damage_anywhere_is_harmless_or_named(
        name in prop::sample::select(&[DB, DB, DB, DB, "log.0", "log.1", "synced"]),
        at: Index,
        damage in damage(),
    ) {
        let mut files = SAMPLE.0.clone();
        let bytes = files.get_mut(Path::new(name)).unwrap();
        let at = at.index(bytes.len());
        damage.apply(bytes, at);
        if let Some(whole) = open_damaged(&files) && name == DB && matches!(damage, Damage::FlipBit) {
            // One bit costs at most a page of first parts and a page of further parts.
            prop_assert!(whole + 40 >= SAMPLE.1.len(), "only {whole} keys are whole");
        }
    }
}

/// This behaviour of sled is why `scan` reads the file itself.
#[test]
fn sled_alone_serves_an_old_value_in_place_of_a_damaged_one() {
    let directory = tempfile::tempdir().unwrap();
    let (path, config) = (directory.path().join("db"), || ::sled::Config::new().path(directory.path()));
    let db = config().open().unwrap();
    ["the first", "the second"].into_iter().for_each(|value| _ = db.insert("a", value).unwrap());
    drop(db);
    File::open(&path).unwrap().lock().unwrap();

    let mut bytes = fs::read(&path).unwrap();
    let at = memchr::memmem::find(&bytes, b"the second").unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
    assert_eq!(config().open().unwrap().get("a").unwrap().unwrap(), "the first");
}

#[test]
fn damage_to_what_has_been_deleted_is_repaired() {
    let mut files = SAMPLE.0.clone();
    let bytes = files.get_mut(Path::new(DB)).unwrap();
    let at = memchr::memmem::find(bytes, &b"k00040".repeat(3)).unwrap();
    bytes[at] ^= 1;
    assert_eq!(open_damaged(&files), None);
}

#[test]
fn a_damaged_last_record_of_the_log_is_not_taken_for_a_torn_one() {
    let mut files = SAMPLE.0.clone();
    let last = b"k00799".repeat(2);
    let (bytes, at) = files
        .values_mut()
        .find_map(|bytes| memchr::memmem::find(bytes, &last).map(|at| (bytes, at)))
        .unwrap();
    bytes[at] ^= 1;
    assert!(open_damaged(&files).is_some());
}

#[test]
fn a_missing_file_is_named() {
    for name in [DB, "log.0", "log.1"] {
        let directory = directory_with(&SAMPLE.0);
        fs::remove_file(directory.path().join(name)).unwrap();
        match SledStore::open(directory.path()) {
            Ok(store) => assert!(everything(&store) == SAMPLE.1, "without {name}"),
            Err(error) => assert!(matches!(&error, Error::Damaged(what) if what.contains(name)), "{error}"),
        }
    }
}
