//! Collects the references to bodies that one commit gives up, by deleting the records that hold them.

use super::bodies::Bodies;
use super::pack::ReleasedPacks;
use super::record::{BodyLocation, MessageRecord};
use super::{Key, Result, Store, Writes};

/// Finds the message in the value of a retry or a job.
pub type FindMessage = for<'a> fn(&'a [u8]) -> Result<MessageRecord<'a>>;

#[derive(Default)]
pub struct Released {
    locations: Vec<BodyLocation>,
    /// The deleted records that have yet to be read. They are read together, to save round trips.
    unread: Vec<(Key, FindMessage)>,
}

impl Released {
    /// Releases the body of a message that is being deleted, if that is stored apart.
    pub fn add(&mut self, message: &MessageRecord) {
        self.locations.extend(message.body_location());
    }

    /// How many references have been given up so far, which tells how much work [`Self::apply`] has.
    pub fn weight(&self) -> usize {
        self.locations.len()
    }

    /// Deletes a retry or a job that has a key of its own, and releases its body.
    pub fn delete(&mut self, key: Key, find: FindMessage, writes: &mut Writes) -> Result<()> {
        match writes.insert(key.clone(), None) {
            Some(Some(uncommitted)) => self.add(&find(&uncommitted)?),
            Some(None) => {}
            None => self.unread.push((key, find)),
        }
        Ok(())
    }

    /// Lowers the reference counts. Call it before `writes` are committed.
    pub fn apply(mut self, store: &dyn Store, bodies: &mut Bodies, writes: &mut Writes) -> Result<()> {
        let (keys, finders): (Vec<_>, Vec<_>) = std::mem::take(&mut self.unread).into_iter().unzip();
        for (value, find) in store.get_many(&keys)?.into_iter().zip(finders) {
            value.iter().try_for_each(|value| find(value).map(|message| self.add(&message)))?;
        }
        let mut packs = ReleasedPacks::default();
        for location in self.locations {
            match location {
                BodyLocation::Packed(packed) => packs.add(packed),
                BodyLocation::Large(body) => bodies.release(body),
            }
        }
        packs.apply(store, writes)
    }
}
