//! The record that says which format a store has.
//!
//! Format 5 grows without a new version. A release may add a kind of key, a variant at the end of an enum, or
//! fields at the end of a value (see `record`). If an earlier release would misread the addition, it is an
//! *extension*: the commit that first writes it also adds its name to this record, and a release refuses a
//! store that names an extension which it does not know.

use super::{Error, Result, Store, Writes, key, record};

/// The version of the stored format. The records of earlier formats are valid in this one, although they hold
/// even a large body inside its message. So an upgrade changes no record, but only this number.
const VERSION: u32 = 5;
/// The first version whose record lists extensions.
const FIRST_WITH_EXTENSIONS: u32 = 5;
/// The extensions that this release can read.
const KNOWN_EXTENSIONS: &[&str] = &[];

/// Returns the store's format, or `None` if the store is new. Fails if this release cannot read the store.
pub fn check(store: &dyn Store) -> Result<Option<u32>> {
    let Some(value) = store.get(key::FORMAT)? else { return Ok(None) };
    let mut rest = value.as_slice();
    let version = record::take(&mut rest)?;
    if version > VERSION {
        return Err(Error::NewerFormat(version));
    }
    let extensions: Vec<&str> =
        if version >= FIRST_WITH_EXTENSIONS { record::take(&mut rest)? } else { Vec::new() };
    match extensions.into_iter().find(|name| !KNOWN_EXTENSIONS.contains(name)) {
        Some(unknown) => Err(Error::UnknownExtension(unknown.escape_debug().to_string())),
        None => Ok(Some(version)),
    }
}

/// Gives a new or older store the present format.
pub fn upgrade(store: &mut dyn Store) -> Result<()> {
    if check(store)? == Some(VERSION) {
        return Ok(());
    }
    let value = record::encode(&(VERSION, Vec::<&str>::new()));
    store.commit(Writes::from([(key::FORMAT.into(), Some(value))]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::memory::MemoryStore;

    #[test]
    fn a_store_with_an_unknown_extension_is_refused_by_its_name_and_left_alone() {
        let (mut store, value) = (MemoryStore::default(), record::encode(&(VERSION, vec!["later"])));
        store.disk().data.insert(key::FORMAT.into(), value.clone());
        assert!(matches!(upgrade(&mut store), Err(Error::UnknownExtension(name)) if name == "later"));
        assert_eq!(store.get(key::FORMAT).unwrap(), Some(value));
    }
}
