//! The data directory: the store, and the password that the broker may generate.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::model::Recovered;
use crate::store::{self, Database, SledStore};

/// Holds messages and a password, so only its owner may look in.
const PRIVATE: u32 = 0o700;

pub struct DataDir(pub PathBuf);

impl DataDir {
    /// Makes it if need be. It stays locked for as long as the database lives.
    pub fn open(&self) -> Result<(Database, Recovered), store::Error> {
        let directory = self.0.join("store");
        create_durably(&directory)?;
        Database::open(Box::new(SledStore::open(&directory)?))
    }

    pub fn password(&self) -> io::Result<String> {
        let password = fs::read_to_string(self.0.join("password"))?.trim().to_owned();
        if password.is_empty() { Err(io::Error::other("the file `password` is empty")) } else { Ok(password) }
    }

    /// The stored password, which the first call makes.
    pub fn generate_password(&self) -> io::Result<String> {
        if !self.0.join("password").try_exists()? {
            let mut random = [0; 16];
            getrandom::fill(&mut random).map_err(io::Error::other)?;
            // Renamed once it is whole, so that a crash cannot leave a short one.
            let draft = self.0.join("password.new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            writeln!(file, "{:032x}", u128::from_ne_bytes(random))?;
            file.sync_all()?;
            fs::rename(draft, self.0.join("password"))?;
            File::open(&self.0)?.sync_all()?;
        }
        self.password()
    }
}

/// A new directory survives a power cut only once its parent is synced.
fn create_durably(directory: &Path) -> io::Result<()> {
    match directory.parent() {
        Some(parent) if !directory.try_exists()? => {
            create_durably(parent)?;
            DirBuilder::new().recursive(true).mode(PRIVATE).create(directory)?;
            File::open(parent)?.sync_all()
        }
        _ => Ok(()),
    }
}
