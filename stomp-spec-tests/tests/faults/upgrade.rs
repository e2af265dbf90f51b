//! An upgrade of the stored format survives a power cut, and a disk with too little room for it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use fastrand::Rng;
use flate2::read::GzDecoder;
use stomp_spec_tests::{Broker, Launch};
use tempfile::TempDir;

use crate::disk::Disk;
use crate::run::{Run, ask};

/// Writes the data directory of an old format under `parent`, syncs it, and returns a launch that uses it.
fn unpack(format: u32, parent: &Path) -> Launch {
    let path = format!("{}/tests/commands/old_data/format-{format}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let (mut archive, mut written) =
        (tar::Archive::new(GzDecoder::new(File::open(path).unwrap())), Vec::new());
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = parent.join(entry.path().unwrap());
        if entry.header().entry_type().is_dir() {
            fs::create_dir(&path).unwrap();
        } else {
            io::copy(&mut entry, &mut File::create(&path).unwrap()).unwrap();
        }
        written.push(path);
    }
    written.into_iter().chain([parent.into()]).for_each(|path| File::open(path).unwrap().sync_all().unwrap());
    Launch::on_free_port().storing_in(&parent.join("stompede-data"))
}

/// An export, without its first line, which has the epoch.
fn contents(broker: &Broker) -> String {
    ask(broker, &["export"]).succeeds().split_once('\n').unwrap().1.to_owned()
}

fn expected_contents(format: u32) -> String {
    let directory = TempDir::new().unwrap();
    let broker = unpack(format, directory.path()).start();
    contents(&broker)
}

fn cut_at_each_sync(format: u32) {
    let expected = expected_contents(format);
    for syncs in 0.. {
        println!("a cut before sync {syncs}");
        let (disk, mut random) = (Disk::mount(), Rng::with_seed(syncs as u64));
        let launch = unpack(format, disk.path());
        disk.cut_before_sync(syncs);
        let mut first = launch.spawn();
        let has_started = first.await_address().is_some();
        first.kill();
        if has_started {
            return assert!(syncs > 10, "the upgrade made only {syncs} syncs");
        }
        assert!(disk.is_cut(), "the broker stopped by itself");
        let share = random.choice([0.0, 0.5, 0.9]).unwrap();
        disk.restore(|| random.f64() < share);
        assert!(contents(&launch.start()) == expected);
    }
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_at_any_point_of_an_upgrade_from_format_2_loses_nothing() {
    cut_at_each_sync(2);
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_at_any_point_of_an_upgrade_from_format_4_loses_nothing() {
    cut_at_each_sync(4);
}

#[test]
#[ignore = "needs root, for FUSE"]
fn an_upgrade_that_lacks_room_says_how_much_and_changes_nothing() {
    let disk = Disk::mount();
    let launch = unpack(4, disk.path());
    let data_dir = launch.data_dir().to_owned();
    let files =
        || ["sled.0/db", "log.0", "log.1"].map(|name| fs::read(data_dir.join("db").join(name)).unwrap());
    let before = files();
    disk.report_free(4 << 20);
    let log = launch.failure();
    assert!(log.contains("its upgrade needs") && log.contains("more bytes"), "{log}");
    assert!(files() == before);

    disk.report_free(1 << 30);
    assert!(contents(&Launch::on_free_port().storing_in(&data_dir).start()) == expected_contents(4));
}
