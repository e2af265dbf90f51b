//! Keeps the store from running out of disk.
//!
//! Even removing a message takes space at first. So senders are stopped while some is left, and a
//! file holds a reserve in case another program takes the rest.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

/// How much the store may grow before removals give space back: the rest of a segment, the output of a
/// compaction, and [`HEADROOM`].
pub const FOR_REMOVALS: u64 = 24 << 20;
/// How much sled may write from one seal to the next, or as it opens. Every claim leaves this much free.
pub const HEADROOM: u64 = 8 << 20;
/// The most that the reserve holds for the index to grow.
const MOST_FOR_INDEX: u64 = 36 << 20;
/// With less room than this, checkpoints are frequent, and space is given back as soon as it can be.
pub const SCARCE_ROOM: i64 = 16 << 20;
const RESERVE_STEP: u64 = 4 << 20;
/// How much of the reserve is written at a time, where it has to be written.
const NOISE_BYTES: usize = 1 << 20;

/// The free space of the store's volume, and the file that reserves some of it.
pub struct Space {
    reserve: File,
    /// The length of the reserve file. [`Self::held`] tells how much of the disk it really takes.
    length: Mutex<u64>,
    /// The bytes that the index holds. Its file may grow by as much while they are removed.
    index_bytes: AtomicU64,
}

impl Space {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let reserve =
            File::options().write(true).create(true).truncate(false).open(directory.join("reserve"))?;
        let space = Self { length: reserve.metadata()?.len().into(), reserve, index_bytes: 0.into() };
        // Cut off any part that takes no blocks, so that it is reserved anew.
        space.shrink(&mut space.length(), space.held()?)?;
        Ok(space)
    }

    fn length(&self) -> MutexGuard<'_, u64> {
        self.length.lock().expect("nothing panics with the lock")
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

    /// The free space and the reserve together.
    pub fn available(&self) -> io::Result<u64> {
        Ok(self.free()?.saturating_add(self.held()?))
    }

    /// How many more bytes can be committed, when changes that take `pending` bytes of memory have yet to
    /// reach the index.
    pub fn room(&self, pending: u64) -> io::Result<i64> {
        let set_aside = FOR_REMOVALS + self.index_bytes.load(Relaxed) + 2 * pending;
        Ok(i64::try_from(self.available()?).unwrap_or(i64::MAX) - set_aside as i64)
    }

    /// Gives up as much of the reserve as it takes for `bytes` and [`HEADROOM`] to be free, and no more,
    /// since another program may take what is left over. It does not fail if the reserve is too small.
    pub fn claim(&self, bytes: u64) -> io::Result<()> {
        let lack = bytes.saturating_add(HEADROOM).saturating_sub(self.free()?);
        if lack == 0 {
            return Ok(());
        }
        let mut length = self.length();
        let rest = length.saturating_sub(lack);
        self.shrink(&mut length, rest)
    }

    /// Makes the reserve fit an index and a log of these sizes, if the disk can spare that.
    pub fn reserve_for(&self, index_bytes: u64, log_bytes: u64) -> io::Result<()> {
        self.index_bytes.store(index_bytes, Relaxed);
        let wanted = (HEADROOM + log_bytes).min(FOR_REMOVALS) + index_bytes.min(MOST_FOR_INDEX);
        let (wanted, mut length) = (wanted - wanted % RESERVE_STEP, self.length());
        if wanted > *length && self.free()? > wanted - *length + FOR_REMOVALS / 2 {
            match self.grow(*length, wanted) {
                Ok(()) => *length = wanted,
                // A quota forbids it, or another program has taken the space. The next call tries again.
                Err(_) => self.reserve.set_len(*length)?,
            }
        } else if wanted + 2 * RESERVE_STEP < *length {
            self.shrink(&mut length, wanted)?;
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

    /// Cuts the reserve, whose locked length is given, down to `bytes`.
    fn shrink(&self, length: &mut u64, bytes: u64) -> io::Result<()> {
        if bytes < std::mem::replace(length, bytes) { self.reserve.set_len(bytes) } else { Ok(()) }
    }
}
