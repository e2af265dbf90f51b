//! Reads values from the log, and checks each against its checksum.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;

use super::{LogDir, SegmentId};
use crate::store::sled::encoding::Pointer;
use crate::store::sled::{if_exists, is_out_of_descriptors};
use crate::store::{Result, damaged};

/// The most segments that one reader keeps open.
const OPEN_FILES: usize = 6;
/// A length above this is compared with the file's before memory is allocated for it.
const TRUSTED_LENGTH: u64 = 1 << 20;

/// Reads values, and keeps the files that it used last open.
pub struct Reader {
    log: LogDir,
    /// The open segments, with the one used last at the end.
    files: RefCell<Vec<(SegmentId, File)>>,
}

impl Reader {
    pub fn new(log: LogDir) -> Self {
        Self { log, files: RefCell::default() }
    }

    pub fn read(&self, pointer: Pointer) -> Result<Vec<u8>> {
        let mut files = self.files.borrow_mut();
        let file = match files.iter().position(|(segment, _)| *segment == pointer.segment) {
            Some(index) => files.remove(index).1,
            None => {
                if files.len() == OPEN_FILES {
                    files.remove(0);
                }
                let path = self.log.path(pointer.segment);
                let opened = File::open(&path).or_else(|error| {
                    if !is_out_of_descriptors(&error) {
                        return Err(error);
                    }
                    files.clear();
                    File::open(&path)
                });
                if_exists(opened)?.ok_or_else(|| damaged(self.log.describe_missing(pointer.segment)))?
            }
        };
        let value = self.read_from(&file, pointer);
        files.push((pointer.segment, file));
        value
    }

    /// Reads a value from a segment that the caller has open.
    pub fn read_from(&self, file: &File, pointer: Pointer) -> Result<Vec<u8>> {
        let short =
            || Ok::<_, io::Error>(damaged(self.log.describe_short(pointer.segment, file.metadata()?.len())));
        if pointer.length > TRUSTED_LENGTH && pointer.end() > file.metadata()?.len() {
            return Err(short()?);
        }
        let mut value = vec![0; pointer.length as usize];
        match file.read_exact_at(&mut value, pointer.offset) {
            Ok(()) if crc32fast::hash(&value) == pointer.checksum => Ok(value),
            Ok(()) => Err(damaged(self.log.describe_bad_value(pointer.segment, pointer.offset))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(short()?),
            // The disk cannot read a sector, which loses this value and no other.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => Err(damaged(format_args!(
                "{}: {error}",
                self.log.describe_bad_value(pointer.segment, pointer.offset)
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// Closes all files. A deleted segment keeps its disk space for as long as it is open.
    pub fn close_files(&mut self) {
        self.files.get_mut().clear();
    }
}
