//! Recovery: rolls sled's tree back to its last [`Seal`], a commit record with a checksum of the tree.
//! Nothing is changed unless all the data that the seal covers is intact.
//!
//! A tree's directory has a name such as `index.7`. Of those with one stem, the lowest number is the one that
//! counts, so the step that makes a copy take over is one rename of the old directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tracing::warn;

use super::scan::{Extent, KeyFilter, SegmentScan};
use super::seal::{self, Seal};
use super::{Entries, Tree, open_file};
use crate::store::sled::if_exists;
use crate::store::sled::space::Space;
use crate::store::{Result, damaged};

/// The extension of a tree's directory once a copy has replaced it.
pub const RETIRED: &str = "old";
/// The extension of a new tree until it has its first seal.
const UNFINISHED: &str = "new";
const FAULTS_NAMED: usize = 5;

/// A tree whose contents match its seal.
pub struct Examined {
    seal: Seal,
    directory: PathBuf,
    file: File,
    scan: SegmentScan,
}

/// The directories in a store that have this stem, and a number or an extension that this module gives out.
pub fn trees(store: &Path, stem: &str) -> io::Result<Vec<PathBuf>> {
    let is_tree = |path: &PathBuf| {
        path.file_stem().is_some_and(|found| found == stem)
            && (number(path).is_some()
                || path.extension().is_some_and(|it| it == RETIRED || it == UNFINISHED))
    };
    fs::read_dir(store)?.map_ok(|entry| entry.path()).filter_ok(is_tree).collect()
}

fn number(tree: &Path) -> Option<u64> {
    tree.extension()?.to_str()?.parse().ok()
}

/// The directory of the tree that is in use, if the store has one with this stem.
pub fn current(store: &Path, stem: &str) -> io::Result<Option<PathBuf>> {
    Ok(trees(store, stem)?.into_iter().filter(|tree| number(tree).is_some()).min_by_key(|tree| number(tree)))
}

/// Removes the trees with this stem, except for `kept`.
pub fn remove_others(store: &Path, stem: &str, kept: Option<&Path>) -> io::Result<()> {
    trees(store, stem)?.into_iter().filter(|tree| Some(&**tree) != kept).try_for_each(fs::remove_dir_all)
}

/// Creates the empty tree into which `tree` is to be copied.
pub fn successor(tree: &Path) -> Result<Tree> {
    Tree::create(&tree.with_extension(number(tree).map_or(0, |old| old.saturating_add(1)).to_string()))
}

/// Makes a sealed tree with the contents that `fill` gives it, completely or not at all.
pub fn install(directory: &Path, fill: impl FnOnce(&Tree) -> Result<()>) -> Result<()> {
    let tree = Tree::create(&directory.with_extension(UNFINISHED))?;
    fill(&tree)?;
    tree.finish()?;
    fs::rename(&tree.directory, directory)?;
    Ok(tree.parent.sync_all()?)
}

pub fn remove_files(directory: &Path, is_named: impl Fn(&str) -> bool) -> io::Result<()> {
    let mut matching =
        fs::read_dir(directory)?.filter_ok(|entry| is_named(&entry.file_name().to_string_lossy()));
    matching.try_for_each(|entry| fs::remove_file(entry?.path()))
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
    /// Checks a tree against its last seal, without changing it. Also returns the entries that `wanted` selects.
    pub fn new(directory: PathBuf, wanted: KeyFilter) -> Result<(Self, Entries)> {
        let path = directory.join("db");
        let file = if_exists(open_file(&directory))?
            .ok_or_else(|| damaged(format_args!("{} is missing", path.display())))?;
        // sled's threads let go of its lock some time after it has been dropped.
        file.lock()?;
        let mut scan = SegmentScan::new(&file, Extent::ToSeal, wanted)?;
        let seal = scan.confirmed_seal().ok_or_else(|| damaged(describe_damage(&path, &scan)))?;
        let entries = scan.take_entries().into_iter().map(|(key, location)| Ok((key, location.read(&file)?)));
        let entries = entries.collect::<Result<_>>()?;
        Ok((Self { seal, directory, file, scan }, entries))
    }

    /// Opens the tree as it was at its seal, by rolling it back or by rebuilding it.
    pub fn open(self, space: &Space) -> Result<Tree> {
        let SegmentScan { faults, obsolete, .. } = &self.scan;
        let is_obsolete = |fault: &u64| obsolete.iter().any(|segment| segment.holds(*fault));
        let copy_bytes = self.seal.summary.bytes.saturating_mul(3);
        // A bad record may hide one of sled's own pages, which only a rebuild restores. The rebuild is
        // skipped only if the disk has no room for it, and all bad records are in segments that sled no
        // longer needs.
        if faults.is_empty() || faults.iter().all(is_obsolete) && space.free()? < copy_bytes {
            return self.roll_back();
        }
        space.claim(copy_bytes)?;
        self.rebuild()
    }

    /// Erases what follows the seal in sled's file, and opens it.
    fn roll_back(self) -> Result<Tree> {
        let Self { seal, directory, file, scan } = self;
        // sled makes these again. Its snapshot would hide damage, and may be ahead of the seal.
        remove_files(&directory, |name| name == "conf" || name.starts_with("snap."))?;
        let bad =
            scan.obsolete.iter().filter(|segment| scan.faults.iter().any(|&fault| segment.holds(fault)));
        scan.unsealed.iter().chain(bad).try_for_each(|segment| segment.rewrite(&file, segment.start))?;
        // Write the seal's segment again up to the seal, and the segment before it in full. After a failed
        // sync, Linux still returns the cached bytes to a read, but never writes them to the disk.
        let ends = scan.seal.map(|(_, end)| end).into_iter().chain([u64::MAX]);
        scan.newest.iter().zip(ends).try_for_each(|(segment, end)| segment.rewrite(&file, end))?;
        file.sync_data()?;
        drop((file, scan));
        Tree::open(&directory, seal)
    }

    /// Copies every entry into a new tree. The bad records have hit no key, but sled would lose what
    /// follows them.
    fn rebuild(self) -> Result<Tree> {
        let Self { directory, file, scan, .. } = self;
        warn!(
            reason = describe_damage(&directory.join("db"), &scan),
            "no data is lost; rebuilding the index"
        );
        let copy = successor(&directory)?;
        for (key, location) in SegmentScan::new(&file, Extent::ToSeal, |key| key != seal::KEY)?.take_entries()
        {
            copy.set(&key, Some(&location.read(&file)?))?;
        }
        copy.finish()?;
        // NFS cannot remove a directory in which a file is open.
        drop(file);
        fs::rename(&directory, directory.with_extension(RETIRED))?;
        copy.parent.sync_all()?;
        fs::remove_dir_all(directory.with_extension(RETIRED))?;
        Ok(copy)
    }
}
