//! File systems that differ from ext4, as the FUSE disk imitates them.

use std::fs;

use stomp_spec_tests::{Frame, Launch};

use crate::disk::Disk;
use crate::full_disk::{body, drain, fill, take_all_space};
use crate::run::{Run, ask, import_into};

#[test]
#[ignore = "needs root, for FUSE"]
fn on_nfs_a_broker_starts_again_and_its_export_can_be_imported() {
    let disk = Disk::mount_like_nfs();
    let start = |name| Launch::on_free_port().storing_in(&disk.path().join(name)).start();
    let mut broker = start("first");
    broker.connect().request_all((0..3).map(|number| Frame::send("/queue/a", body(number))));
    broker.crash_and_restart();
    import_into(&disk.path().join("second"), ask(&broker, &["export"]).bytes()).succeeds();
    drain(&start("second"), "/queue/a", 0..3);
}

#[test]
#[ignore = "needs root, for FUSE"]
fn on_zfs_senders_are_refused_in_time_and_the_reserve_is_real() {
    let disk = Disk::mount_like_zfs(96 << 20);
    let mut broker = Launch::on_free_port().storing_in(&disk.path().join("data")).start();
    let sent = fill(&broker, |number| Frame::send("/queue/a", body(number)));
    assert!(sent > 100, "only {sent} messages fit");

    broker.kill();
    take_all_space(&disk.path().join("hog"));
    broker.start_again();
    drain(&broker, "/queue/a", 0..sent);
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_reserve_that_holds_no_blocks_is_not_counted() {
    // This is too little for the broker to take messages, unless it counts the file too.
    let disk = Disk::mount_like_zfs(24 << 20);
    fs::create_dir_all(disk.path().join("data/db")).unwrap();
    fs::File::create(disk.path().join("data/db/reserve")).unwrap().set_len(12 << 20).unwrap();
    let broker = Launch::on_free_port().storing_in(&disk.path().join("data")).start();
    // The receipt needs a commit, so the broker has heard from its store how much room there is.
    broker.connect().request(Frame::subscribe("/queue/Consumer.a.VirtualTopic.b"));
    assert_eq!(fill(&broker, |number| Frame::send("/queue/a", body(number))), 0);
}
