//! Slows a sender of large bodies to the pace at which the store takes them out of memory.

use std::sync::Arc;

use crate::engine::{BodyHandle, Pending};
use crate::model::{BrokerError, Pieces};
use crate::store::Spilled;

/// One connection's request to the store to spill bodies, while there is one.
pub struct Spill<'a> {
    bodies: &'a BodyHandle,
    pending: Option<Pending<Spilled>>,
    /// Whether reading has to pause until the store has answered.
    is_blocking: bool,
}

impl<'a> Spill<'a> {
    pub fn new(bodies: &'a BodyHandle) -> Self {
        Self { bodies, pending: None, is_blocking: false }
    }

    /// Counts a body that has just arrived or grown, and starts a spill if one is needed.
    pub fn add(&mut self, body: &Arc<Pieces>) {
        self.bodies.register(body);
        if self.bodies.needs_spill(body) {
            self.pending.get_or_insert_with(|| self.bodies.spill(body.clone()));
            self.is_blocking |= self.bodies.is_far_behind(body);
        }
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_blocking(&self) -> bool {
        self.is_blocking
    }

    /// Waits for the spill that is pending. Cancelling the wait loses nothing.
    pub async fn finish(&mut self) -> Result<(), BrokerError> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        let answer = pending.await;
        (self.pending, self.is_blocking) = (None, false);
        self.bodies.check_spilled(answer.map_err(|_| BrokerError::ShuttingDown)?)
    }
}
