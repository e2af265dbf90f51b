//! What NFS version 3 does differently from a local file system.
//!
//! An exclusive lock needs a file that is open for writing, as `flock(2)` says, and there is no `fallocate`.
//! A file that is removed while it is open lives on under a name such as `.nfs7`, which cannot be removed
//! and keeps its directory from being empty.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use rustix::io::{Errno, Result};

use super::node::Inode;
use super::volume::Volume;

#[derive(Default)]
pub struct Nfs {
    /// How often each file is open.
    handles: BTreeMap<Inode, usize>,
    /// The directory of each file that has been removed while it was open.
    removed: BTreeMap<Inode, Inode>,
}

fn hidden_name(file: Inode) -> OsString {
    format!(".nfs{file}").into()
}

impl Nfs {
    pub fn open(&mut self, file: Inode) {
        *self.handles.entry(file).or_default() += 1;
    }

    pub fn close(&mut self, volume: &mut Volume, file: Inode) -> Result<()> {
        self.handles.entry(file).and_modify(|count| *count -= 1);
        if self.handles[&file] == 0
            && let Some(directory) = self.removed.remove(&file)
        {
            volume.remove(directory, &hidden_name(file))?;
        }
        Ok(())
    }

    pub fn remove(&mut self, volume: &mut Volume, directory: Inode, name: &OsStr) -> Result<()> {
        let file = volume.find(directory, name)?;
        if self.handles.get(&file).is_none_or(|&count| count == 0) {
            volume.remove(directory, name)
        } else if self.removed.insert(file, directory).is_some() {
            Err(Errno::BUSY)
        } else {
            volume.rename(directory, name, &hidden_name(file))
        }
    }
}
