//! Recovery: rolls sled's tree back to its last [`Seal`], a commit record with a checksum of the tree.
//! Nothing is changed unless all the data that the seal covers is intact.
//!
//! Trees are in directories `sled.N`. The lowest number is the one that counts, so the step that
//! makes a copy take over is one rename of the old directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tracing::warn;

use super::scan::{Extent, SegmentScan};
use super::seal::Seal;
use super::space::{OPENING_BYTES, Space};
use super::tree::{self, Tree};
use super::{log, segments};
use crate::store::{Result, damaged};

/// The extension of a tree's directory once a copy has replaced it.
pub const RETIRED: &str = "old";
/// The extension of a new store's tree until it has its first seal.
const UNFINISHED: &str = "new";
const FAULTS_NAMED: usize = 5;

/// A tree whose contents match its seal.
pub struct Examined {
    pub seal: Seal,
    directory: PathBuf,
    file: File,
    scan: SegmentScan,
}

fn trees(store: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(store)?.map_ok(|entry| entry.path());
    paths.filter_ok(|path| path.file_stem().is_some_and(|stem| stem == "sled")).collect()
}

fn number(tree: &Path) -> Option<u64> {
    tree.extension()?.to_str()?.parse().ok()
}

/// The directory of the tree that is in use, if the store has one.
pub fn current(store: &Path) -> io::Result<Option<PathBuf>> {
    Ok(trees(store)?.into_iter().filter(|tree| number(tree).is_some()).min_by_key(|tree| number(tree)))
}

/// Creates the empty tree into which `tree` is to be copied.
pub fn successor(tree: &Path) -> Result<Tree> {
    create(&tree.with_extension(number(tree).map_or(0, |old| old + 1).to_string()))
}

fn create(directory: &Path) -> Result<Tree> {
    if directory.try_exists()? {
        fs::remove_dir_all(directory)?;
    }
    Tree::open(directory, None)
}

fn remove_files(directory: &Path, is_named: impl Fn(&str) -> bool) -> io::Result<()> {
    let mut matching =
        fs::read_dir(directory)?.filter_ok(|entry| is_named(&entry.file_name().to_string_lossy()));
    matching.try_for_each(|entry| fs::remove_file(entry?.path()))
}

/// Checks the store's tree against its last seal. It first creates the tree if the store is new.
pub fn examine(store: &Path) -> Result<Examined> {
    let directory = match current(store)? {
        Some(directory) => directory,
        None => {
            let (first_log, directory) = (log::first_tag(store)?, store.join("sled.0"));
            create(&directory.with_extension(UNFINISHED))?.finish(first_log)?;
            fs::rename(directory.with_extension(UNFINISHED), &directory)?;
            File::open(store)?.sync_all()?;
            directory
        }
    };
    if !tree::is_sealed(&directory)? {
        // Formats 1 and 2 have no seals. sled cannot open them while a crash has left half a snapshot.
        remove_files(&directory, |name| name.ends_with(".generating"))?;
        let tree = Tree::open(&directory, None)?;
        tree.finish(tree.next_log()?.map_or_else(|| log::first_tag(store), Ok)?)?;
    }
    let path = directory.join("db");
    let file = tree::open_file(&directory).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => damaged(format_args!("{} is missing", path.display())),
        _ => error.into(),
    })?;
    // sled's threads let go of its lock some time after it has been dropped.
    file.lock()?;
    let scan = SegmentScan::of(&file)?;
    let seal = scan.confirmed_seal().ok_or_else(|| damaged(describe_damage(&path, &scan)))?;
    Ok(Examined { seal, directory, file, scan })
}

/// Describes the damage in a file that has bad records or does not match its seal.
pub fn describe_damage(path: &Path, scan: &SegmentScan) -> String {
    let mut offsets = scan.faults.iter().sorted().take(FAULTS_NAMED).join(", ");
    if scan.faults.len() > FAULTS_NAMED {
        offsets += &format!(" and {} more", scan.faults.len() - FAULTS_NAMED);
    }
    match scan.faults.len() {
        0 => format!("{} lacks data that was synced to it", path.display()),
        _ => format!("{} has a bad record at byte {offsets}", path.display()),
    }
}

impl Examined {
    /// Opens the tree as it was at its seal, by rolling it back or by rebuilding it.
    pub fn open(self, store: &Path, space: &Space) -> Result<Tree> {
        // Remove the trees that an interrupted copy has left.
        let is_leftover = |tree: &PathBuf| {
            number(tree).is_some() || tree.extension().is_some_and(|it| it == RETIRED || it == UNFINISHED)
        };
        let others = trees(store)?.into_iter().filter(|tree| *tree != self.directory);
        others.filter(is_leftover).try_for_each(fs::remove_dir_all)?;
        let SegmentScan { faults, obsolete, .. } = &self.scan;
        let is_obsolete = |fault: &u64| obsolete.iter().any(|segment| segment.holds(*fault));
        let copy_bytes = self.seal.summary.bytes + self.seal.summary.bytes / 4;
        // A bad record may hide one of sled's own pages, which only a rebuild restores. The rebuild is
        // skipped only if the disk has no room for it, and all bad records are in segments that sled no
        // longer needs.
        if faults.is_empty() || faults.iter().all(is_obsolete) && space.free()? < copy_bytes {
            return self.roll_back();
        }
        space.claim(OPENING_BYTES + copy_bytes)?;
        self.rebuild(store)
    }

    /// Erases what follows the seal in sled's file, and opens it.
    fn roll_back(self) -> Result<Tree> {
        let Self { seal, directory, file, scan } = self;
        // sled makes these again. Its snapshot would hide damage, and may be ahead of the seal.
        remove_files(&directory, |name| name == "conf" || name.starts_with("snap."))?;
        scan.unsealed.iter().try_for_each(|segment| segment.rewrite(&file, segment.start))?;
        // Write the seal's segment again up to the seal, and the segment before it in full. After a failed
        // sync, Linux still returns the cached bytes to a read, but never writes them to the disk.
        let ends = scan.seal.map(|(_, end)| end).into_iter().chain([u64::MAX]);
        scan.newest.iter().zip(ends).try_for_each(|(segment, end)| segment.rewrite(&file, end))?;
        file.sync_data()?;
        segments::pack(&file, &scan.needed)?;
        drop((file, scan));
        Tree::open(&directory, Some(seal))
    }

    /// Copies every entry into a new tree. The bad records have hit no key, but sled would lose what
    /// follows them.
    fn rebuild(self, store: &Path) -> Result<Tree> {
        let Self { seal, directory, file, scan } = self;
        warn!(
            reason = describe_damage(&directory.join("db"), &scan),
            "no data is lost; rebuilding the store"
        );
        let copy = successor(&directory)?;
        for (key, location) in SegmentScan::with_entries(&file, Extent::ToSeal)?.into_entries() {
            copy.restore(&key, &location.read(&file)?)?;
        }
        copy.finish(seal.next_log)?;
        // NFS cannot remove a directory in which a file is open.
        drop(file);
        fs::rename(&directory, directory.with_extension(RETIRED))?;
        File::open(store)?.sync_all()?;
        fs::remove_dir_all(directory.with_extension(RETIRED))?;
        Ok(copy)
    }
}
