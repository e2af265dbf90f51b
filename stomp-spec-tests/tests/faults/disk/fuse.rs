//! Answers the kernel's calls from a volume, in version 7.31 of the protocol of `<linux/fuse.h>`.
//!
//! The kernel is told to cache nothing, so a cut needs no new mount. The `fuser` crate would save
//! few lines here, and add 14 crates to the build.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use rustix::io::{Errno, Result};

use super::nfs::Nfs;
use super::node::{Change, Inode, Kind, PAGE_BYTES};
use super::volume::Volume;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const MKNOD: u32 = 8;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const FSYNCDIR: u32 = 30;
const SETLK: u32 = 32;
const SETLKW: u32 = 33;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const FALLOCATE: u32 = 43;

const FATTR_SIZE: u32 = 1 << 3;
const FOPEN_DIRECT_IO: u32 = 1;
const FUSE_FLOCK_LOCKS: u32 = 1 << 10;
const F_WRLCK: u32 = 1;
const O_ACCMODE: u32 = 3;
const O_RDONLY: u32 = 0;
const LARGEST_WRITE: u32 = 128 << 10;

/// Returns once the disk is unmounted.
pub fn serve(mut device: File, volume: &Mutex<Volume>, mut nfs: Option<Nfs>) {
    let mut buffer = vec![0; LARGEST_WRITE as usize + PAGE_BYTES];
    while let Ok(length) = device.read(&mut buffer) {
        let (header, arguments) = (Fields(&buffer[..40]), Fields(&buffer[40..length]));
        let (call, id, node) = (header.u32(4), header.u64(8), header.u64(16));
        if matches!(call, FORGET | BATCH_FORGET | INTERRUPT) {
            continue;
        }
        let outcome = match &mut nfs {
            Some(nfs) => answer_like_nfs(nfs, &mut volume.lock().unwrap(), call, node, arguments),
            None => answer(&mut volume.lock().unwrap(), call, node, arguments),
        };
        let (error, body) = match outcome {
            Ok(body) => (0, body),
            Err(error) => (-error.raw_os_error(), Vec::new()),
        };
        // This fails if the caller has been killed meanwhile.
        _ = device.write(&[u32s(&[16 + body.len() as u32, error as u32]), u64s(&[id]), body].concat());
    }
}

/// A file's handle is its access mode. Any lock that is not refused is granted, even if another holds it.
fn answer_like_nfs(
    nfs: &mut Nfs,
    volume: &mut Volume,
    call: u32,
    node: Inode,
    arguments: Fields,
) -> Result<Vec<u8>> {
    match call {
        INIT => Ok(u32s(&[7, 31, 0, FUSE_FLOCK_LOCKS, 0, LARGEST_WRITE])),
        OPEN => {
            nfs.open(node);
            Ok(u32s(&[arguments.u32(0) & O_ACCMODE, 0, FOPEN_DIRECT_IO, 0]))
        }
        RELEASE => nfs.close(volume, node).map(|()| Vec::new()),
        UNLINK => nfs.remove(volume, node, arguments.name(0)).map(|()| Vec::new()),
        SETLK | SETLKW if arguments.u32(32) == F_WRLCK && arguments.u32(0) == O_RDONLY => Err(Errno::BADF),
        SETLK | SETLKW => Ok(Vec::new()),
        FALLOCATE => Err(Errno::OPNOTSUPP),
        _ => answer(volume, call, node, arguments),
    }
}

fn answer(volume: &mut Volume, call: u32, node: Inode, arguments: Fields) -> Result<Vec<u8>> {
    let nothing = |()| Vec::new();
    match call {
        INIT => Ok(u32s(&[7, 31, 0, 0, 0, LARGEST_WRITE])),
        STATFS => {
            let (pages, free) = (1 << 24, (volume.free() / PAGE_BYTES) as u64);
            Ok([u64s(&[pages, free, free, 0, 0]), u32s(&[PAGE_BYTES as u32; 3]), vec![0; 28]].concat())
        }
        OPEN | OPENDIR => Ok(u32s(&[0, 0, FOPEN_DIRECT_IO, 0])),
        LOOKUP | MKNOD | MKDIR => {
            let entry = match call {
                MKNOD => volume.make(node, arguments.name(16), Kind::File)?,
                MKDIR => volume.make(node, arguments.name(8), Kind::Directory)?,
                _ => volume.find(node, arguments.name(0))?,
            };
            Ok([u64s(&[entry, 0, 0, 0, 0]), attributes(volume, entry)?].concat())
        }
        GETATTR | SETATTR => {
            if call == SETATTR && arguments.u32(0) & FATTR_SIZE != 0 {
                volume.node(node)?.change(Change::Length(arguments.u64(16) as usize));
            }
            Ok([u64s(&[0, 0]), attributes(volume, node)?].concat())
        }
        READ => {
            let bytes = &volume.node(node)?.content().bytes;
            let rest = bytes.get(arguments.u64(8) as usize..).unwrap_or_default();
            Ok(rest[..rest.len().min(arguments.u32(16) as usize)].to_vec())
        }
        WRITE => {
            volume.check_space(node, arguments.u64(8) as usize, &arguments.0[40..])?;
            volume.node(node)?.write(arguments.u64(8) as usize, &arguments.0[40..]);
            Ok(u32s(&[arguments.u32(16), 0]))
        }
        READDIR => next_entry(volume, node, arguments.u64(8)),
        FALLOCATE => volume.set_aside(node, (arguments.u64(8) + arguments.u64(16)) as usize).map(nothing),
        UNLINK | RMDIR => volume.remove(node, arguments.name(0)).map(nothing),
        RENAME if arguments.u64(0) == node => {
            let old = arguments.name(8);
            volume.rename(node, old, arguments.name(8 + old.len() + 1)).map(nothing)
        }
        FSYNC | FSYNCDIR => volume.sync(node).map(nothing),
        // The kernel does without the other calls that the broker makes.
        _ => Err(Errno::NOSYS),
    }
}

fn attributes(volume: &mut Volume, number: Inode) -> Result<Vec<u8>> {
    let (is_compressed, node) = (volume.is_compressed, volume.node(number)?);
    let size = node.content().bytes.len() as u64;
    let taken = if is_compressed { node.compressed_bytes() as u64 } else { size };
    let mode = match node.kind {
        Kind::File => 0o100_600,
        Kind::Directory => 0o040_700,
    };
    Ok([u64s(&[number, size, taken.div_ceil(512), 0, 0, 0]), u32s(&[0, 0, 0, mode, 1, 0, 0, 0, 0, 0])]
        .concat())
}

/// An entry's inode is its position, which holds while others are removed.
fn next_entry(volume: &mut Volume, directory: Inode, after: Inode) -> Result<Vec<u8>> {
    let later = volume.node(directory)?.content().entries.iter().filter(|(_, number)| **number > after);
    let Some((name, &number)) = later.min_by_key(|(_, number)| **number) else { return Ok(Vec::new()) };
    let mut entry = [&u64s(&[number, number]), &u32s(&[name.len() as u32, 0]), name.as_bytes()].concat();
    entry.resize(entry.len().next_multiple_of(8), 0);
    Ok(entry)
}

/// A C struct, whose fields are read by their offsets.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn u32(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(*self.0[offset..].first_chunk().unwrap())
    }

    fn u64(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(*self.0[offset..].first_chunk().unwrap())
    }

    fn name(&self, offset: usize) -> &OsStr {
        OsStr::from_bytes(self.0[offset..].split(|byte| *byte == 0).next().unwrap())
    }
}

fn u32s(fields: &[u32]) -> Vec<u8> {
    fields.iter().map(|field| field.to_ne_bytes()).collect::<Vec<_>>().into_flattened()
}

fn u64s(fields: &[u64]) -> Vec<u8> {
    fields.iter().map(|field| field.to_ne_bytes()).collect::<Vec<_>>().into_flattened()
}
