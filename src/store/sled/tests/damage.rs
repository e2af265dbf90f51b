//! Random damage to each kind of file is either harmless, or named by the start, a read and the salvage.

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const DB: &str = "index.0/db";
/// The sample's segments: one that is mostly live, the last, and one that compaction has written.
const OLD: &str = "log/0000000001.log";
const LAST: &str = "log/0000000002.log";
const COMPACTED: &str = "log/0000000000.compacted";
const NAMES: [&str; 5] = [DB, OLD, LAST, COMPACTED, "log-end"];
/// The size of sled's segments.
const SEGMENT_BYTES: usize = MIB;

fn files_of(directory: &Path) -> Files {
    NAMES.map(|name| (name.into(), fs::read(directory.join(name)).unwrap())).into()
}

fn directory_with(files: &Files) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    ["index.0", "log"].into_iter().for_each(|name| fs::create_dir(directory.path().join(name)).unwrap());
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    directory
}

/// The value that the sample has for a key, without its first byte, which is the round that wrote it.
fn value_of(key: &[u8]) -> Vec<u8> {
    let number = crc32fast::hash(key) as usize;
    let length = if number.is_multiple_of(8) { number % 24_000 } else { number % 140 };
    key.repeat(length / key.len())
}

/// A store's files and contents. It has several of sled's segments, keys that have been deleted or
/// overwritten, values that have been compacted, and some commits that only the log has.
static SAMPLE: LazyLock<(Files, Model)> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SledStore::open(directory.path()).unwrap();
    let key = |number: u32| format!("k{number:05}");
    let writes = |round: u32, keys: Range<u32>| {
        let added =
            keys.map(key).map(|key| put(&key, [vec![round as u8], value_of(key.as_bytes())].concat()));
        let removed = (0..30).map(|index| delete(&key(30 * round + index)));
        added.chain(removed).collect::<Writes>()
    };
    for (round, keys) in [0..1000, 900..3000, 2900..6500].into_iter().enumerate() {
        store.commit(writes(round as u32, keys)).unwrap();
        if round != 1 {
            // The filler ends the segment, and is dead at once.
            let filler = super::SEGMENT_BYTES.saturating_sub(store.log.end().offset) as usize;
            store.commit([put("filler", vec![0; filler])].into()).unwrap();
            store.commit([delete("filler")].into()).unwrap();
        }
        checkpoint(&mut store);
    }
    store.commit(writes(3, 6400..6700)).unwrap();
    settle(&mut store);
    for (round, keys) in [(4, 6600..6900), (5, 6800..7000)] {
        // The commits are made by hand, because a real one looks at the clock and might start a checkpoint.
        let (changes, bytes) = store.log.append(writes(round, keys)).unwrap();
        store.log.sync().unwrap();
        store.recent.add(changes, bytes);
    }
    assert_eq!(segments(directory.path()).len(), 3);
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

/// Salvages, opens and reads damaged files. Returns the keys that are lost, or `None` if the store serves all.
fn open_damaged(files: &Files) -> Option<Vec<&'static Key>> {
    let (directory, expected) = (directory_with(files), &SAMPLE.1);
    let salvage = SalvageReader::open(directory.path()).unwrap();
    let (found, is_reported) = (everything(&salvage), !salvage.faults.is_empty());
    drop(salvage);
    let is_right = |(key, value): (&Key, &Vec<u8>)| key == b"filler" || value[1..] == value_of(key);
    assert!(found.iter().all(is_right), "a wrong value");
    assert!(files_of(directory.path()) == *files, "the salvage changed a file");
    let served = SledStore::open(directory.path())
        .inspect_err(|_| assert!(files_of(directory.path()) == *files, "the failed start changed a file"))
        .and_then(|store| try_everything(&store));
    match served {
        Ok(served) => assert!(served == *expected && found == *expected && !is_reported),
        Err(error) => assert!(matches!(error, Error::Damaged(_)) && is_reported, "{error}"),
    }
    is_reported.then(|| expected.keys().filter(|key| !found.contains_key(*key)).collect())
}

fn cases() -> u32 {
    std::env::var("DAMAGE_CASES").map_or(20, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..crate::seeded(cases()) })]

    #[test]
    fn damage_anywhere_is_harmless_or_named(
        name in prop::sample::select(&[DB, DB, DB, DB, OLD, LAST, LAST, COMPACTED, "log-end"]),
        at: Index,
        damage in damage(),
    ) {
        let mut files = SAMPLE.0.clone();
        let bytes = files.get_mut(Path::new(name)).unwrap();
        let at = at.index(bytes.len());
        damage.apply(bytes, at);
        if let Some(lost) = open_damaged(&files) && matches!(damage, Damage::FlipBit) {
            // One bit costs the small values of one of sled's pages, or one commit, or else one value.
            let most = match name { DB => 400, LAST => 300, _ => 1 };
            prop_assert!(lost.len() <= most, "{} keys are lost", lost.len());
            prop_assert!(name != DB || lost.iter().all(|key| SAMPLE.1[*key].len() <= INLINE_BYTES));
        }
    }
}

/// The sample, with one bit flipped in the first place of a file that holds this text.
fn with_flipped(name: &str, text: &[u8]) -> Files {
    let mut files = SAMPLE.0.clone();
    let bytes = files.get_mut(Path::new(name)).unwrap();
    let at = memchr::memmem::find(bytes, text).unwrap();
    bytes[at] ^= 1;
    files
}

/// The first key from this number on whose value is in the log.
fn large_key_from(number: u32) -> Key {
    let mut keys = (number..).map(|number| format!("k{number:05}").into_bytes());
    keys.find(|key| value_of(key).len() > 1000).unwrap()
}

#[test]
fn damage_to_what_has_been_deleted_or_replaced_is_harmless() {
    let deleted = (30..60).map(|number| format!("k{number:05}").into_bytes());
    let small = deleted.map(|key| value_of(&key)).find(|value| (20..INLINE_BYTES).contains(&value.len()));
    assert_eq!(open_damaged(&with_flipped(DB, &small.unwrap())), None);
    assert_eq!(open_damaged(&with_flipped(OLD, &value_of(&large_key_from(2900)))), None);
    assert_eq!(open_damaged(&with_flipped(LAST, &value_of(&large_key_from(6800)))), None);
}

#[test]
fn a_damaged_last_record_of_the_log_is_not_taken_for_a_torn_one() {
    let key = large_key_from(6900);
    assert_eq!(open_damaged(&with_flipped(LAST, &value_of(&key))).unwrap(), [&key]);
}

#[test]
fn the_values_in_the_log_are_salvaged_without_the_index() {
    let mut files = SAMPLE.0.clone();
    files.insert(DB.into(), Vec::new());
    assert!(open_damaged(&files).unwrap().iter().all(|key| SAMPLE.1[*key].len() <= INLINE_BYTES));
}

#[test]
fn a_missing_file_is_named() {
    for name in [DB, OLD, LAST, COMPACTED] {
        let directory = directory_with(&SAMPLE.0);
        fs::remove_file(directory.path().join(name)).unwrap();
        assert_damaged(SledStore::open(directory.path()), &format!("{name} is missing"));
        assert!(SalvageReader::open(directory.path()).unwrap().faults[0].contains(name));
    }
}
