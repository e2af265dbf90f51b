//! Keeps the store from running out of disk.
//!
//! Even removing a message takes space at first. So senders are stopped while some is left, and a
//! file holds a reserve in case another program takes the rest.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

/// How much sled's file may grow before it reuses the space of what has been removed.
const FOR_REMOVALS: u64 = 24 << 20;
/// How much sled's file may grow as it takes in two full logs.
const FOR_LOGS: u64 = 36 << 20;
/// With less room than this, the logs are kept short, and space is given back as soon as it can be.
pub const SCARCE_ROOM: i64 = 16 << 20;
/// How many bytes sled may write as it opens.
pub const OPENING_BYTES: u64 = 4 << 20;
const RESERVE_STEP: u64 = 4 << 20;
/// How much of the reserve is written at a time, where it has to be written.
const NOISE_BYTES: usize = 1 << 20;
/// How many bytes of disk a written byte may take for a while: one in the log, and two in sled.
const AMPLIFICATION: u64 = 3;

/// The free space of the store's volume, and the file that reserves some of it.
pub struct Space {
    reserve: File,
    /// The length of the reserve file. [`Self::held`] tells how much of the disk it really takes.
    length: AtomicU64,
}

impl Space {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let reserve =
            File::options().write(true).create(true).truncate(false).open(directory.join("reserve"))?;
        let space = Self { length: reserve.metadata()?.len().into(), reserve };
        // Cut off any part that takes no blocks, so that it is reserved anew.
        space.shrink_to(space.held()?)?;
        Ok(space)
    }

    /// The bytes of the disk that the reserve takes, and so can give back.
    fn held(&self) -> io::Result<u64> {
        let file = self.reserve.metadata()?;
        Ok(file.len().min(file.blocks().saturating_mul(512)))
    }

    pub fn free(&self) -> io::Result<u64> {
        let volume = fstatvfs(&self.reserve)?;
        // Some network file systems report no size at all.
        Ok(if volume.f_blocks == 0 { u64::MAX / 2 } else { volume.f_bavail.saturating_mul(volume.f_frsize) })
    }

    /// How many more bytes can be committed, when `logged` ones have yet to reach sled.
    pub fn room(&self, logged: u64) -> io::Result<i64> {
        let spoken_for = FOR_REMOVALS + (AMPLIFICATION - 1) * logged;
        let at_hand = i64::try_from(self.free()?.saturating_add(self.held()?)).unwrap_or(i64::MAX);
        Ok((at_hand - spoken_for as i64) / AMPLIFICATION as i64)
    }

    /// Gives up as much of the reserve as it takes for `bytes` to be free, and no more, since
    /// another program may take what is left over.
    pub fn claim(&self, bytes: u64) -> io::Result<()> {
        match bytes.saturating_sub(self.free()?) {
            0 => Ok(()),
            lack => self.shrink_to(self.length.load(Relaxed).saturating_sub(lack)),
        }
    }

    /// Makes the reserve fit a tree and logs of these sizes, if the disk can spare that.
    pub fn reserve_for(&self, tree: u64, log: u64) -> io::Result<()> {
        let wanted = (RESERVE_STEP + 2 * tree).min(FOR_REMOVALS) + (3 * log).min(FOR_LOGS);
        let wanted = wanted.next_multiple_of(RESERVE_STEP);
        let length = self.length.load(Relaxed);
        if wanted > length && self.free()? > wanted - length + FOR_REMOVALS / 2 {
            match self.grow(length, wanted) {
                Ok(()) => self.length.store(wanted, Relaxed),
                // A quota forbids it, or another program has taken the space. The next commit tries again.
                Err(_) => self.reserve.set_len(length)?,
            }
        } else if wanted + RESERVE_STEP < length {
            self.shrink_to(wanted)?;
        }
        Ok(())
    }

    /// Makes the reserve take the disk's space from offset `start` to `end`.
    ///
    /// NFS before 4.2 has no `fallocate`, and on ZFS it succeeds without taking any blocks. There the
    /// space is taken by writing. The bytes are random, since ZFS would compress zeros to nothing.
    fn grow(&self, start: u64, end: u64) -> io::Result<()> {
        match fallocate(&self.reserve, FallocateFlags::empty(), start, end - start) {
            Ok(()) if self.held()? >= end => return Ok(()),
            Err(error @ (Errno::NOSPC | Errno::DQUOT)) => return Err(error.into()),
            _ => {}
        }
        let mut noise = vec![0; NOISE_BYTES];
        (start..end).step_by(NOISE_BYTES).try_for_each(|offset| {
            let piece = &mut noise[..(end - offset).min(NOISE_BYTES as u64) as usize];
            getrandom::fill(piece).map_err(io::Error::other)?;
            self.reserve.write_all_at(piece, offset)
        })
    }

    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        if bytes < self.length.swap(bytes, Relaxed) { self.reserve.set_len(bytes) } else { Ok(()) }
    }
}
