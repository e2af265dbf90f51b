//! How front ends move the bytes of large bodies between their sockets and the store.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::Event;
use super::turn::StoreTask;
use crate::model::{BodyPool, BrokerError, Content, DiskUse, Limits, Piece, Pieces};
use crate::store::{BodyRequest, Done, Spilled};

/// How many pieces [`BodyHandle::read_start`] asks for at a time.
const PIECES_PER_READ: usize = 16;

/// A front end's access to large bodies.
#[derive(Clone)]
pub struct BodyHandle {
    events: UnboundedSender<Event>,
    pool: Arc<BodyPool>,
    /// By how many bytes the pool may exceed its limit while the disk is full. A body that is kept to its end
    /// can be refused in the usual way, or can wait for room.
    overdraft: usize,
}

/// An answer that the store has yet to give. It is an error if the broker stops first.
pub type Pending<T> = oneshot::Receiver<T>;

impl BodyHandle {
    pub(super) fn new(events: UnboundedSender<Event>, pool: Arc<BodyPool>, limits: &Limits) -> Self {
        pool.set_limit(limits.budget().unstored_bodies);
        Self { events, pool, overdraft: limits.memory / 2 }
    }

    /// Has the pool count a body, which may still be arriving. Call it before the body reaches the broker.
    pub fn register(&self, body: &Arc<Pieces>) {
        body.register(&self.pool);
    }

    /// Whether a sender has to [`Self::spill`] before it adds much more to this body, or sends another.
    pub fn needs_spill(&self, body: &Pieces) -> bool {
        body.unstored_bytes() >= BodyRequest::SPILLED_FROM || self.pool.excess() > 0
    }

    /// Whether a sender whose spill is under way has to wait for its end.
    pub fn is_far_behind(&self, body: &Pieces) -> bool {
        body.unstored_bytes() >= 2 * BodyRequest::SPILLED_FROM || self.pool.excess() > 0
    }

    /// Asks the store to take pieces out of memory. Give the answer to [`Self::check_spilled`].
    pub fn spill(&self, body: Arc<Pieces>) -> Pending<Spilled> {
        self.ask(|done| BodyRequest::Spill(body, done))
    }

    /// Refuses to go on with a body for which neither the disk nor memory has room.
    pub fn check_spilled(&self, spilled: Spilled) -> Result<(), BrokerError> {
        match spilled {
            Spilled::NoRoom if self.pool.excess() > self.overdraft => {
                Err(BrokerError::DiskFull(DiskUse::AnyMessage))
            }
            Spilled::NoRoom | Spilled::Done => Ok(()),
        }
    }

    /// Registers a body, and waits until its sender may go on.
    pub async fn make_room(&self, body: &Arc<Pieces>) -> Result<(), BrokerError> {
        self.register(body);
        if !self.needs_spill(body) {
            return Ok(());
        }
        self.check_spilled(self.spill(body.clone()).await.map_err(|_| BrokerError::ShuttingDown)?)
    }

    /// Has the store read pieces, of which some are no longer in memory.
    pub fn read_stored(&self, pieces: Vec<Piece>) -> Pending<Vec<Bytes>> {
        self.ask(|done| BodyRequest::Read(pieces, done))
    }

    /// Reads pieces from wherever they are.
    pub async fn read(&self, pieces: Vec<Piece>) -> Result<Vec<Bytes>, BrokerError> {
        match pieces.iter().map(Piece::in_memory).collect() {
            Some(all) => Ok(all),
            None => self.read_stored(pieces).await.map_err(|_| BrokerError::ShuttingDown),
        }
    }

    /// Reads the first `bytes` of a body, or all of a shorter one.
    pub async fn read_start(&self, content: &Content, bytes: usize) -> Result<Bytes, BrokerError> {
        let body = match content {
            Content::Small(whole) => return Ok(whole.slice(..bytes.min(whole.len()))),
            Content::Large(body) => body,
        };
        let (mut pieces, mut start) = (body.pieces_of(..bytes).peekable(), Vec::new());
        while pieces.peek().is_some() {
            let read = self.read(pieces.by_ref().take(PIECES_PER_READ).collect()).await?;
            read.iter()
                .for_each(|piece| start.extend_from_slice(&piece[..piece.len().min(bytes - start.len())]));
        }
        Ok(start.into())
    }

    fn ask<T: Send + 'static>(&self, request: impl FnOnce(Done<T>) -> BodyRequest) -> Pending<T> {
        let (sender, answer) = oneshot::channel();
        let request = request(Box::new(|result| _ = sender.send(result)));
        _ = self.events.send(Event::ForStore(StoreTask::Body(request)));
        answer
    }
}
