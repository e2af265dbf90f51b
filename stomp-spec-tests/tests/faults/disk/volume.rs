//! The files and directories of a disk, and its power.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use rustix::io::{Errno, Result};

use super::node::{Change, Inode, Kind, Node, PAGE_BYTES, is_zeros, pages};

const ROOT: Inode = 1;

#[derive(PartialEq)]
pub enum Power {
    On,
    Failing { syncs: usize, last: Option<Inode> },
    Off,
}

pub struct Volume {
    pub power: Power,
    pub ignores_syncs: bool,
    /// Only [`Self::set_aside`] takes from it, unless the volume is compressed.
    pub space: usize,
    /// Exactly the pages that hold more than zeros take space, and a write fails if there is none.
    pub is_compressed: bool,
    nodes: BTreeMap<Inode, Node>,
    /// No number is used twice, so the kernel cannot take a new file for one that a cut took.
    last_made: Inode,
    failed_syncs: Vec<Inode>,
    reserve: Option<Inode>,
}

impl Volume {
    pub fn new() -> Self {
        let nodes = BTreeMap::from([(ROOT, Node::new(Kind::Directory))]);
        Self {
            power: Power::On,
            ignores_syncs: false,
            space: 1 << 36,
            is_compressed: false,
            failed_syncs: Vec::new(),
            reserve: None,
            nodes,
            last_made: ROOT,
        }
    }

    pub fn node(&mut self, number: Inode) -> Result<&mut Node> {
        if self.power == Power::Off {
            return Err(Errno::IO);
        }
        self.nodes.get_mut(&number).ok_or(Errno::NOENT)
    }

    pub fn find(&mut self, directory: Inode, name: &OsStr) -> Result<Inode> {
        self.node(directory)?.content().entries.get(name).copied().ok_or(Errno::NOENT)
    }

    pub fn make(&mut self, directory: Inode, name: &OsStr, kind: Kind) -> Result<Inode> {
        let number = self.last_made + 1;
        self.node(directory)?.change(Change::Names(vec![(name.into(), Some(number))]));
        self.nodes.insert(number, Node::new(kind));
        self.last_made = number;
        Ok(number)
    }

    pub fn remove(&mut self, directory: Inode, name: &OsStr) -> Result<()> {
        self.check_removable(directory, name)?;
        self.node(directory)?.change(Change::Names(vec![(name.into(), None)]));
        Ok(())
    }

    pub fn rename(&mut self, directory: Inode, old: &OsStr, new: &OsStr) -> Result<()> {
        let number = self.find(directory, old)?;
        self.check_removable(directory, new)?;
        self.node(directory)?.change(Change::Names(vec![(old.into(), None), (new.into(), Some(number))]));
        Ok(())
    }

    fn check_removable(&mut self, directory: Inode, name: &OsStr) -> Result<()> {
        match self.find(directory, name) {
            Ok(number) if !self.node(number)?.content().entries.is_empty() => Err(Errno::NOTEMPTY),
            _ => Ok(()),
        }
    }

    pub fn set_aside(&mut self, file: Inode, length: usize) -> Result<()> {
        self.reserve = Some(file);
        self.node(file).map(|file| file.grow_to(length))
    }

    pub fn check_space(&mut self, file: Inode, offset: usize, bytes: &[u8]) -> Result<()> {
        if !self.is_compressed || is_zeros(bytes) {
            return Ok(());
        }
        let used = &self.node(file)?.content().used_pages;
        let needed = pages(offset, bytes.len()).filter(|page| !used.contains(page)).count() * PAGE_BYTES;
        if needed > self.free() { Err(Errno::NOSPC) } else { Ok(()) }
    }

    fn compressed_bytes_under(&self, number: Inode) -> usize {
        let node = &self.nodes[&number];
        let below = node.content().entries.values().map(|&entry| self.compressed_bytes_under(entry));
        node.compressed_bytes() + below.sum::<usize>()
    }

    pub fn free(&self) -> usize {
        if self.is_compressed {
            return self.space.saturating_sub(self.compressed_bytes_under(ROOT));
        }
        let reserve = self.reserve.and_then(|file| self.nodes.get(&file));
        self.space - reserve.map_or(0, |file| file.content().bytes.len())
    }

    pub fn sync(&mut self, number: Inode) -> Result<()> {
        if let Power::Failing { syncs, last } = self.power
            && last != Some(number)
        {
            self.power =
                syncs.checked_sub(1).map_or(Power::Off, |syncs| Power::Failing { syncs, last: Some(number) });
        }
        self.failed_syncs.extend((self.power == Power::Off).then_some(number));
        let ignores_syncs = self.ignores_syncs;
        let node = self.node(number)?;
        if !ignores_syncs {
            node.sync();
        }
        Ok(())
    }

    pub fn abandon_failed_syncs(&mut self) {
        for number in &self.failed_syncs {
            self.nodes.entry(*number).and_modify(Node::abandon_unsynced_pages);
        }
    }

    pub fn switch_on(&mut self) {
        self.power = Power::On;
        self.failed_syncs.clear();
    }

    /// What then has no name is gone too.
    pub fn lose_unsynced(&mut self, mut survives: impl FnMut() -> bool) {
        let (mut old, mut named) = (std::mem::take(&mut self.nodes), vec![ROOT]);
        while let Some(number) = named.pop() {
            if let Some(mut node) = old.remove(&number) {
                node.lose_unsynced(&mut survives);
                named.extend(node.content().entries.values());
                self.nodes.insert(number, node);
            }
        }
    }
}
