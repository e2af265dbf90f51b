//! The stored large bodies. Each is written once, in pieces, and messages, retries and jobs refer to it.
//!
//! A body is deleted when no stored record refers to it, and the process has no handle on it. One with only
//! handles is *unreferenced*: it may be arriving, in an open transaction, transient, or on its way to a socket
//! after its message was removed. A key marks it, so that a restart deletes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;

use super::key::{self, Fields};
use super::record::{self, BodyReference};
use super::{Error, Result, Store, Writes, damaged};
use crate::model::{BodyPool, Content, Message, Piece, Pieces, Serial};

/// About how many pieces one commit deletes at most. Any more are left to later commits.
const DELETIONS_PER_COMMIT: usize = 4096;

/// Writes large bodies, counts the references to them, and deletes them.
pub struct Bodies {
    pool: Arc<BodyPool>,
    /// The last id given to a body.
    serial: Serial,
    /// The bodies that have handles and no references.
    unreferenced: HashSet<Serial>,
    /// The bodies that have neither. Each commit deletes a few.
    garbage: Vec<Serial>,
    /// What the commit that is being prepared does to each body.
    changes: BTreeMap<Serial, Change>,
    /// The bodies of which that commit writes pieces.
    committing: Vec<Arc<Pieces>>,
}

#[derive(Default)]
struct Change {
    /// Whether the commit writes the body's first piece.
    is_new: bool,
    added: u64,
    released: u64,
    /// How many pieces the body has. It is known only if a reference is released.
    pieces: usize,
}

impl Bodies {
    /// Finds the bodies that the last run has left unreferenced. New bodies get ids after `serial`.
    pub fn recover(store: &dyn Store, serial: Serial) -> Result<Self> {
        let marks = store.keys(key::under(key::UNREFERENCED_BODIES), usize::MAX)?;
        let id_in = |mark| Fields(mark).serial().ok().filter(|&id| key::unreferenced_body(id) == mark);
        let garbage = marks.iter().map(|mark| id_in(mark).ok_or_else(|| damaged("a body's key is wrong")));
        Ok(Self {
            pool: Arc::default(),
            serial,
            unreferenced: HashSet::default(),
            garbage: garbage.collect::<Result<_>>()?,
            changes: BTreeMap::new(),
            committing: Vec::new(),
        })
    }

    pub fn pool(&self) -> &Arc<BodyPool> {
        &self.pool
    }

    /// Whether a commit may find bodies to delete.
    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty() || !self.unreferenced.is_empty() && self.pool.has_released()
    }

    /// Writes a body's next unstored pieces, and stops once they have `bytes`. Returns how many bytes that is.
    pub fn write(&mut self, body: &Arc<Pieces>, bytes: usize, writes: &mut Writes) -> usize {
        body.register(&self.pool);
        let taken = body.take(bytes, || self.serial.advance());
        if taken.is_new {
            self.changes.entry(taken.id).or_default().is_new = true;
        }
        if !taken.pieces.is_empty() {
            self.committing.push(body.clone());
        }
        let keys = (taken.first_index..).map(|index| key::body_piece(taken.id, index));
        writes.extend(keys.zip(&taken.pieces).map(|(key, piece)| (key, Some(piece.to_vec()))));
        taken.pieces.iter().map(Bytes::len).sum()
    }

    /// If the message has a large body, writes what is left of it, and counts one more reference to it. Call
    /// it for each record of the message, before that is encoded.
    #[inline]
    pub fn add_reference(&mut self, message: &Message, writes: &mut Writes) {
        if let Some(body) = message.large_body() {
            self.write(body.pieces(), usize::MAX, writes);
            self.changes.entry(BodyReference::to(body).id).or_default().added += 1;
        }
    }

    /// Counts one reference less.
    pub fn release(&mut self, body: BodyReference) {
        let change = self.changes.entry(body.id).or_default();
        (change.released, change.pieces) = (change.released + 1, body.summary.piece_count());
    }

    /// Ends a commit: stores the new counts, and deletes the bodies that are no longer needed.
    pub fn settle(&mut self, store: &dyn Store, writes: &mut Writes) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        let referenced =
            changes.iter().filter(|(id, change)| !change.is_new && !self.unreferenced.contains(id));
        let keys = Vec::from_iter(referenced.map(|(&id, _)| key::body_references(id)));
        let (mut counts, mut deleted) = (store.get_many(&keys)?.into_iter(), 0);
        for (id, change) in changes {
            let was_marked = self.unreferenced.remove(&id);
            let before: u64 = match change.is_new || was_marked {
                true => 0,
                false => counts.next().flatten().map_or(Ok(1), |count| record::take(&mut &*count))?,
            };
            let after =
                before.saturating_add(change.added).checked_sub(change.released).ok_or_else(missing)?;
            if before != after && before.max(after) > 1 {
                writes.insert(key::body_references(id), (after > 1).then(|| record::encode(&after)));
            }
            let is_marked = if after > 0 {
                false
            } else if self.pool.is_in_use(id) {
                self.unreferenced.insert(id)
            } else if change.pieces > 0 && deleted + change.pieces <= DELETIONS_PER_COMMIT {
                deleted += change.pieces;
                writes.extend((0..change.pieces).map(|index| (key::body_piece(id, index), None)));
                false
            } else {
                self.garbage.push(id);
                true
            };
            if is_marked != was_marked {
                writes.insert(key::unreferenced_body(id), is_marked.then(Vec::new));
            }
        }
        let released = self.pool.take_released().into_iter();
        self.garbage.extend(released.filter(|&id| !self.pool.is_in_use(id) && self.unreferenced.remove(&id)));
        Ok(())
    }

    /// Frees the memory of the pieces that a commit has written. Call it when that is synced.
    pub fn confirm(&mut self) {
        self.committing.drain(..).for_each(|body| body.confirm());
    }

    /// Does one commit's share of deleting the bodies that have neither references nor handles. Finding a
    /// body's pieces takes a read, so it stops after `most` bodies.
    pub fn sweep(&mut self, store: &dyn Store, most: usize, writes: &mut Writes) -> Result<()> {
        let mut room = DELETIONS_PER_COMMIT;
        for _ in 0..most {
            let Some(&id) = self.garbage.last().filter(|_| room > 0) else { break };
            let pieces = store.keys(key::under(&key::body(id)), room)?;
            if pieces.len() < room {
                self.garbage.pop();
                writes.insert(key::unreferenced_body(id), None);
            }
            room -= pieces.len();
            writes.extend(pieces.into_iter().map(|piece| (piece, None)));
        }
        Ok(())
    }
}

/// Reads pieces, from memory where they still are, and otherwise from the store.
pub fn read_pieces(store: &dyn Store, pieces: &[Piece]) -> Result<Vec<Bytes>> {
    let in_memory = Vec::from_iter(pieces.iter().map(Piece::in_memory));
    let stored = pieces.iter().zip(&in_memory).filter(|(_, bytes)| bytes.is_none());
    let keys = stored.map(|(piece, _)| key::body_piece(BodyReference::to(&piece.body).id, piece.index));
    let mut values = store.get_many(&Vec::from_iter(keys))?.into_iter();
    let complete = |(piece, bytes): (&Piece, Option<Bytes>)| {
        let bytes = bytes.or_else(|| values.next().flatten().map(Bytes::from));
        bytes.filter(|bytes| bytes.len() == piece.len()).ok_or_else(missing)
    };
    pieces.iter().zip(in_memory).map(complete).collect()
}

/// Reads all the bytes of a body.
pub fn read_body(store: &dyn Store, content: &Content) -> Result<Bytes> {
    let body = match content {
        Content::Small(bytes) => return Ok(bytes.clone()),
        Content::Large(body) => body,
    };
    let mut whole = Vec::new();
    for piece in body.pieces_of(..body.len()) {
        read_pieces(store, &[piece])?.iter().for_each(|bytes| whole.extend_from_slice(bytes));
    }
    Ok(whole.into())
}

fn missing() -> Error {
    damaged("a message's body is missing")
}
