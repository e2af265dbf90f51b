//! Keeps the store from running out of disk.
//!
//! Even removing a message takes space at first. So senders are stopped while some is left, and a
//! file holds a reserve in case another program takes the rest.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

/// What sled may grow by before it reuses the space of what has been removed.
const FOR_REMOVALS: u64 = 24 << 20;
/// What it may grow by as it takes in two full logs.
const FOR_LOGS: u64 = 36 << 20;
const RESERVE_STEP: u64 = 4 << 20;
/// What a written byte may take for a while: once in the log, and twice in sled.
const AMPLIFICATION: u64 = 3;

pub struct Space {
    reserve: File,
    reserved: AtomicU64,
}

impl Space {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let reserve =
            File::options().write(true).create(true).truncate(false).open(directory.join("reserve"))?;
        Ok(Self { reserved: reserve.metadata()?.len().into(), reserve })
    }

    pub fn free(&self) -> io::Result<u64> {
        let volume = fstatvfs(&self.reserve)?;
        // Some network file systems report no size at all.
        Ok(if volume.f_blocks == 0 { u64::MAX / 2 } else { volume.f_bavail.saturating_mul(volume.f_frsize) })
    }

    /// How many more bytes can be committed, when `logged` ones have yet to reach sled.
    pub fn room(&self, logged: u64) -> io::Result<i64> {
        let spoken_for = FOR_REMOVALS + (AMPLIFICATION - 1) * logged;
        let at_hand =
            i64::try_from(self.free()?.saturating_add(self.reserved.load(Relaxed))).unwrap_or(i64::MAX);
        Ok((at_hand - spoken_for as i64) / AMPLIFICATION as i64)
    }

    /// Gives up as much of the reserve as it takes for `bytes` to be free, and no more, since
    /// another program may take what is left over.
    pub fn claim(&self, bytes: u64) -> io::Result<()> {
        match bytes.saturating_sub(self.free()?) {
            0 => Ok(()),
            lack => self.shrink_to(self.reserved.load(Relaxed).saturating_sub(lack)),
        }
    }

    /// Makes the reserve fit a tree and logs of these sizes, if the disk can spare that.
    pub fn reserve_for(&self, tree: u64, log: u64) -> io::Result<()> {
        let wanted = (RESERVE_STEP + 2 * tree).min(FOR_REMOVALS) + (3 * log).min(FOR_LOGS);
        let wanted = wanted.next_multiple_of(RESERVE_STEP);
        let reserved = self.reserved.load(Relaxed);
        if wanted > reserved && self.free()? > wanted - reserved + FOR_REMOVALS / 2 {
            // A file system that cannot set space aside goes without.
            if fallocate(&self.reserve, FallocateFlags::empty(), 0, wanted).is_ok() {
                self.reserved.store(wanted, Relaxed);
            }
        } else if wanted + RESERVE_STEP < reserved {
            self.shrink_to(wanted)?;
        }
        Ok(())
    }

    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        if bytes < self.reserved.swap(bytes, Relaxed) { self.reserve.set_len(bytes) } else { Ok(()) }
    }
}
