//! The precautions around sled.

use std::fs;

use super::*;
use crate::store::sled::tree::Tree;
use crate::store::sled::tree::recover::{Examined, install};

fn open_tree(directory: &Path) -> Tree {
    let path = directory.join("tree.0");
    if !path.exists() {
        install(&path, |_| Ok(())).unwrap();
    }
    Examined::new(path, |_| false).unwrap().0.open(&Space::open(directory).unwrap()).unwrap()
}

fn get(tree: &Tree, key: &str) -> Option<Vec<u8>> {
    tree.range(Key::from(key)..=key.into()).next().map(|entry| entry.unwrap().1.to_vec())
}

#[test]
fn a_seal_that_splits_its_page_leaves_none_behind_to_be_taken_for_a_later_one() {
    // With one of these counts the page is full, whatever else it holds.
    for count in 10..18 {
        let directory = tempfile::tempdir().unwrap();
        let tree = open_tree(directory.path());
        (0..count).for_each(|number| tree.set(format!("k{number}").as_bytes(), Some(&[1])).unwrap());
        tree.seal().unwrap();
        drop(tree);

        let tree = open_tree(directory.path());
        for round in 0..4 {
            (0..100)
                .for_each(|number| tree.set(format!("z{number}").as_bytes(), Some(&[round; 8000])).unwrap());
            tree.seal().unwrap();
        }
        // Whenever sled rewrites a page, it also moves an old one.
        let _pin = crate::store::sled::tree::Pin::new();
        (0..500_u32).for_each(|change| tree.set(b"a", Some(&change.to_be_bytes())).unwrap());
        drop(tree);
        let tree = open_tree(directory.path());
        assert_eq!((get(&tree, "z0"), get(&tree, "a")), (Some(vec![3; 8000]), None));
    }
}

#[test]
fn it_opens_again_after_sled_has_erased_recent_segments_that_it_had_done_with() {
    let directory = tempfile::tempdir().unwrap();
    let tree = open_tree(directory.path());
    (0..400_u32).for_each(|round| tree.set(b"a", Some(&round.to_be_bytes().repeat(1900))).unwrap());
    tree.seal().unwrap();
    drop(tree);
    for _ in 0..3 {
        assert_eq!(get(&open_tree(directory.path()), "a"), Some(399_u32.to_be_bytes().repeat(1900)));
    }
}

#[test]
fn opening_waits_for_sled_to_let_go_of_its_file() {
    let directory = tempfile::tempdir().unwrap();
    SledStore::open(directory.path()).unwrap().commit([put("a", vec![1])].into()).unwrap();
    let lingering = File::open(directory.path().join("index.0/db")).unwrap();
    lingering.lock().unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        drop(lingering);
    });
    assert_eq!(SledStore::open(directory.path()).unwrap().get(b"a").unwrap(), Some(vec![1]));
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
