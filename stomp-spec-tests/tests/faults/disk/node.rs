//! A file or directory: as programs see it, and as it is on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

pub const PAGE_BYTES: usize = 4096;

pub type Inode = u64;

#[derive(Clone, Copy)]
pub enum Kind {
    File,
    Directory,
}

/// A file has only bytes, and a directory only entries.
#[derive(Clone, Default)]
pub struct Content {
    pub bytes: Vec<u8>,
    pub entries: BTreeMap<OsString, Inode>,
    /// The offsets of the pages that hold more than zeros.
    pub used_pages: BTreeSet<usize>,
}

/// What reaches the disk whole or not at all.
pub enum Change {
    /// All that a page holds after a write, with its offset.
    Page(usize, Vec<u8>),
    Length(usize),
    /// `None` removes a name. A rename is one change to two names.
    Names(Vec<(OsString, Option<Inode>)>),
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Page(offset, bytes) => self.write(*offset, bytes),
            Change::Length(length) => self.set_length(*length),
            Change::Names(names) => {
                for (name, node) in names {
                    match node {
                        Some(node) => self.entries.insert(name.clone(), *node),
                        None => self.entries.remove(name),
                    };
                }
            }
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.set_length(self.bytes.len().max(offset + bytes.len()));
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        for start in pages(offset, bytes.len()) {
            if is_zeros(&self.bytes[start..self.bytes.len().min(start + PAGE_BYTES)]) {
                self.used_pages.remove(&start);
            } else {
                self.used_pages.insert(start);
            }
        }
    }

    /// In a debug build, `resize` takes a step for each byte.
    fn set_length(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.used_pages.split_off(&length);
        self.bytes.extend_from_slice(&vec![0; length - self.bytes.len()]);
    }
}

/// The offsets of the pages that a write touches.
pub fn pages(offset: usize, length: usize) -> impl Iterator<Item = usize> {
    (offset - offset % PAGE_BYTES..offset + length).step_by(PAGE_BYTES)
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(PAGE_BYTES).all(|page| *page == [0; PAGE_BYTES][..page.len()])
}

pub struct Node {
    pub kind: Kind,
    visible: Content,
    synced: Content,
    unsynced: Vec<Change>,
}

impl Node {
    pub fn new(kind: Kind) -> Self {
        Self { kind, visible: Content::default(), synced: Content::default(), unsynced: Vec::new() }
    }

    pub fn content(&self) -> &Content {
        &self.visible
    }

    /// The space that it takes if pages of zeros take none.
    pub fn compressed_bytes(&self) -> usize {
        self.visible.used_pages.len() * PAGE_BYTES
    }

    pub fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    pub fn grow_to(&mut self, length: usize) {
        if length > self.visible.bytes.len() {
            self.change(Change::Length(length));
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.grow_to(end);
        self.visible.write(offset, bytes);
        for start in pages(offset, bytes.len()) {
            let rest = &self.visible.bytes[start..];
            self.unsynced.push(Change::Page(start, rest[..rest.len().min(PAGE_BYTES)].to_vec()));
        }
    }

    pub fn abandon_unsynced_pages(&mut self) {
        self.unsynced.retain(|change| !matches!(change, Change::Page(..)));
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.synced.apply(&change));
    }

    pub fn lose_unsynced(&mut self, mut survives: impl FnMut() -> bool) {
        self.unsynced.retain(|_| survives());
        self.sync();
        self.visible = self.synced.clone();
    }
}
