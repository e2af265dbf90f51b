//! The steps that rearrange a whole store survive a power cut: an upgrade, and the copy that shrinks the index.

use std::fs::{self, File};
use std::path::Path;

use fastrand::Rng;
use flate2::read::GzDecoder;
use stomp_spec_tests::{Broker, Frame, Launch, poll};
use tempfile::TempDir;

use crate::disk::Disk;
use crate::run::{Run, ask};

const DATA: &str = "stompede-data";

/// A directory with the data directory of an old format in it.
fn unpack(format: u32) -> TempDir {
    let path = format!("{}/tests/commands/old_data/format-{format}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let directory = TempDir::new().unwrap();
    tar::Archive::new(GzDecoder::new(File::open(path).unwrap())).unpack(directory.path()).unwrap();
    directory
}

/// Copies the contents of a directory, and syncs the copy.
fn copy(from: &Path, to: &Path) {
    for entry in
        fs::read_dir(from).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "reserve")
    {
        let target = to.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            fs::create_dir(&target).unwrap();
            copy(&entry.path(), &target);
        } else if entry.file_type().unwrap().is_file() {
            fs::write(&target, fs::read(entry.path()).unwrap()).unwrap();
            File::open(target).unwrap().sync_all().unwrap();
        }
    }
    File::open(to).unwrap().sync_all().unwrap();
}

fn launch_in(parent: &Path) -> Launch {
    Launch::on_free_port().args(&["--log-level", "debug"]).storing_in(&parent.join(DATA))
}

/// An export, without its first line, which has the epoch.
fn contents(broker: &Broker) -> String {
    ask(broker, &["export"]).succeeds().split_once('\n').unwrap().1.to_owned()
}

fn expected_contents(original: &Path) -> String {
    let directory = TempDir::new().unwrap();
    copy(original, directory.path());
    let broker = launch_in(directory.path()).start();
    contents(&broker)
}

/// Starts a broker on copies of `original`, and cuts the power one sync later each time, until it logs `end`.
fn cut_at_each_sync(original: &Path, end: &str) {
    let expected = expected_contents(original);
    for syncs in 0.. {
        println!("a cut before sync {syncs}");
        let (disk, mut random) = (Disk::mount(), Rng::with_seed(syncs as u64));
        copy(original, disk.path());
        let launch = launch_in(disk.path());
        disk.cut_before_sync(syncs);
        let mut first = launch.spawn();
        poll(end, || (disk.is_cut() || first.log().contains(end)).then_some(()));
        first.kill();
        if !disk.is_cut() {
            return assert!(syncs > 5, "it made only {syncs} syncs");
        }
        let share = random.choice([0.0, 0.5, 0.9]).unwrap();
        disk.restore(|| random.f64() < share);
        assert!(contents(&launch.start()) == expected);
    }
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_at_any_point_of_an_upgrade_from_format_2_loses_nothing() {
    cut_at_each_sync(unpack(2).path(), "listening for STOMP");
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_at_any_point_of_an_upgrade_from_format_4_loses_nothing() {
    cut_at_each_sync(unpack(4).path(), "listening for STOMP");
}

#[test]
#[ignore = "needs root, for FUSE"]
fn an_upgrade_that_lacks_room_says_how_much_and_changes_nothing() {
    let (disk, original) = (Disk::mount(), unpack(4));
    copy(original.path(), disk.path());
    let store = disk.path().join(DATA).join("db");
    let files = || ["sled.0/db", "log.0", "log.1"].map(|name| fs::read(store.join(name)).unwrap());
    let before = files();
    disk.report_free(4 << 20);
    let log = launch_in(disk.path()).failure();
    assert!(log.contains("its upgrade needs") && log.contains("more bytes"), "{log}");
    assert!(files() == before);

    disk.report_free(1 << 30);
    assert!(contents(&launch_in(disk.path()).start()) == expected_contents(original.path()));
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_at_any_point_of_shrinking_the_index_loses_nothing() {
    let original = TempDir::new().unwrap();
    let mut broker = launch_in(original.path()).start();
    let job = |number: u32| {
        let send = Frame::send("/queue/later", "").with("AMQ_SCHEDULED_DELAY", "1h");
        send.with("schedule-id", format!("{number:05}").repeat(40))
    };
    broker.connect().request_all((0..20_000).map(job));
    broker.crash_and_restart();
    // A file in the place of the copy keeps this broker from shrinking the index.
    let obstacle = broker.data_dir().join("db/index.1");
    File::create(&obstacle).unwrap();
    let mut client = broker.connect();
    let removal = Frame::send("/topic/ActiveMQ.Scheduler.Management", "");
    client.request(removal.with("AMQ_SCHEDULER_ACTION", "REMOVEALL"));
    client.request_all((0..100).map(job).chain([Frame::send_bytes("/queue/a", &[b'x'; 100_000])]));
    broker.kill();
    fs::remove_file(obstacle).unwrap();
    cut_at_each_sync(original.path(), "shrinking finished");
}
