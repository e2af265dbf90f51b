//! A file system in memory, mounted through FUSE, whose power a test can cut.
//!
//! It promises only what POSIX does. A file's content and length are safe once the file is synced, and a
//! name once its directory is. `sync_file_range` never reaches it, and so counts for nothing.

mod fuse;
mod nfs;
mod node;
mod volume;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use self::nfs::Nfs;
use self::volume::{Power, Volume};

pub struct Disk {
    volume: Arc<Mutex<Volume>>,
    mount_point: TempDir,
}

impl Disk {
    pub fn mount() -> Self {
        Self::mount_volume(Volume::new(), None)
    }

    fn mount_volume(volume: Volume, nfs: Option<Nfs>) -> Self {
        let (volume, mount_point) = (Arc::new(Mutex::new(volume)), TempDir::new().unwrap());
        let device = File::options().read(true).write(true).open("/dev/fuse").expect("cannot open /dev/fuse");
        let mounted = Command::new("mount")
            .args(["--internal-only", "--types=fuse", "--options=fd=0,rootmode=40000,user_id=0,group_id=0"])
            .args([Path::new("power-cuts"), mount_point.path()])
            .stdin(device.try_clone().unwrap())
            .status();
        assert!(mounted.unwrap().success(), "cannot mount a FUSE file system");
        let served = volume.clone();
        thread::spawn(move || fuse::serve(device, &served, nfs));
        Self { volume, mount_point }
    }

    /// A disk that refuses what NFS version 3 refuses, as [`nfs`] describes.
    pub fn mount_like_nfs() -> Self {
        Self::mount_volume(Volume::new(), Some(Nfs::default()))
    }

    /// A disk of this size that takes space as ZFS does: `fallocate` succeeds and takes none, and pages of
    /// zeros are compressed to nothing. Unlike ZFS, it overwrites in place and frees space at once.
    pub fn mount_like_zfs(bytes: usize) -> Self {
        let mut volume = Volume::new();
        (volume.is_compressed, volume.space) = (true, bytes);
        Self::mount_volume(volume, None)
    }

    pub fn path(&self) -> &Path {
        self.mount_point.path()
    }

    /// From now on every call fails, and changes nothing.
    pub fn cut(&self) {
        self.volume().power = Power::Off;
    }

    /// Lets this many syncs pass first. A run of syncs of one file counts once, or the log's would be all.
    pub fn cut_before_sync(&self, syncs: usize) {
        self.volume().power = Power::Failing { syncs, last: None };
    }

    pub fn is_cut(&self) -> bool {
        self.volume().power == Power::Off
    }

    pub fn await_cut(&self, longest: Duration) {
        let deadline = Instant::now() + longest;
        while !self.is_cut() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Brings the power back. Each unsynced change to a page, a length or a directory is lost unless it
    /// `survives`. No file may be open.
    pub fn restore(&self, survives: impl FnMut() -> bool) {
        self.volume().lose_unsynced(survives);
        self.resume();
    }

    /// Goes on as if only the program had died: what was not synced is still there, and still not synced.
    pub fn resume(&self) {
        self.volume().switch_on();
    }

    /// Goes on as Linux does after a sync has failed: the pages can still be read, and no later sync
    /// writes them unless they change again.
    pub fn resume_after_errors(&self) {
        self.volume().abandon_failed_syncs();
        self.resume();
    }

    /// It stays this nearly full whatever is written, and takes it all.
    pub fn report_free(&self, bytes: usize) {
        self.volume().space = bytes;
    }

    pub fn ignore_syncs(&self) {
        self.volume().ignores_syncs = true;
    }

    fn volume(&self) -> MutexGuard<'_, Volume> {
        self.volume.lock().unwrap()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}

#[test]
#[ignore = "needs root, for FUSE"]
fn a_cut_takes_exactly_what_was_not_synced() {
    let disk = Disk::mount();
    let path = |name| disk.path().join(name);
    let sync = |name| File::open(path(name)).unwrap().sync_all().unwrap();
    let list = || Vec::from_iter(fs::read_dir(disk.path()).unwrap().map(|entry| entry.unwrap().file_name()));
    let names = ["overwritten", "truncated", "renamed", "removed"];
    for name in names {
        fs::write(path(name), "old").unwrap();
        sync(name);
    }
    fs::write(path("unsynced"), "new").unwrap();
    sync(".");
    let synced_names = list();

    fs::write(path("overwritten"), "new and longer").unwrap();
    File::create(path("truncated")).unwrap();
    fs::rename(path("renamed"), path("new name")).unwrap();
    fs::remove_file(path("removed")).unwrap();
    fs::write(path("unnamed"), "new").unwrap();
    sync("unnamed");
    assert_ne!(list(), synced_names);
    disk.restore(|| false);

    assert_eq!(names.map(|name| fs::read_to_string(path(name)).unwrap()), ["old"; 4]);
    assert_eq!(fs::read(path("unsynced")).unwrap(), b"");
    assert_eq!(list(), synced_names);
}
