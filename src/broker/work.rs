//! Bounds the work of one turn and of one batch, so that no client's load holds up another's receipt.
//!
//! Work is counted and not timed, which keeps the broker deterministic. A *step* is about as much as one plain
//! delivery. What does not fit is postponed to a later turn.

use super::journal::{BatchNumber, Journal};
use crate::model::Read;

// Tests use low values, so that the simulation's small loads are split over turns too.
/// The steps for a turn's inputs together, and again for each phase of its tick.
const STEPS_PER_TURN: isize = if cfg!(test) { 256 } else { 16_384 };
/// The steps that an input may take even if earlier ones have used up the turn's.
const STEPS_PER_INPUT: isize = if cfg!(test) { 128 } else { 512 };
/// How many times a turn may test a waiting message against a filter.
const EVALUATIONS_PER_TURN: isize = if cfg!(test) { 2048 } else { 32_768 };
/// A connection whose requests leave this many queues for later waits until those have run.
const MANY_QUEUES: usize = if cfg!(test) { 8 } else { 64 };

/// How many queues a report or a replay of advisories looks at in one turn.
pub const QUEUES_PER_SCAN: usize = STEPS_PER_TURN.cast_unsigned() / RUN_STEPS;

/// The bytes that queues may read with one batch. Those that have had to wait get as much again.
const BATCH_BYTES: usize = 2 << 20;
/// What the smallest read counts for, which bounds the number of reads in a batch.
const LEAST_READ: usize = 16 << 10;
/// A byte that is written counts for this many that are read.
const WRITE_WEIGHT: usize = 2;

/// The steps that it takes to run a queue that has little to do.
pub const RUN_STEPS: usize = 4;
/// The steps that it takes to remove a message or to take it back, or to add or remove a queue's member.
pub const CHANGE_STEPS: usize = 8;

/// What is left of the current turn and of the open batch.
pub struct Work {
    steps: isize,
    evaluations: isize,
    postponed_queues: usize,
    /// The batch that `batch_bytes` is about.
    batch: BatchNumber,
    /// What each [`Claimant`] has used of that batch.
    batch_bytes: [usize; 3],
    claimant: Claimant,
    is_lifted: bool,
    /// All steps so far.
    #[cfg(test)]
    pub total: usize,
}

/// Who uses room in a batch. Each kind has its own, so that none starves another.
#[derive(Clone, Copy)]
pub enum Claimant {
    /// A queue that something has just happened to.
    New,
    /// A queue that has found no room in an earlier batch.
    Waiting,
    /// The queues that an ended pool of wildcard consumers leaves.
    Leaving,
}

impl Default for Work {
    fn default() -> Self {
        Self {
            steps: STEPS_PER_TURN,
            evaluations: EVALUATIONS_PER_TURN,
            postponed_queues: 0,
            batch: 0,
            batch_bytes: [0; 3],
            claimant: Claimant::New,
            is_lifted: false,
            #[cfg(test)]
            total: 0,
        }
    }
}

impl Work {
    /// Starts a turn, or a phase of a tick.
    pub fn renew(&mut self) {
        (self.steps, self.evaluations, self.postponed_queues) = (STEPS_PER_TURN, EVALUATIONS_PER_TURN, 0);
    }

    /// Leaves an input enough steps for a few requests, whatever those before it have taken.
    pub fn start_input(&mut self) {
        (self.steps, self.postponed_queues) = (self.steps.max(STEPS_PER_INPUT), 0);
    }

    /// Lifts all bounds, for a shutdown.
    pub fn lift(&mut self) {
        (self.steps, self.evaluations, self.is_lifted) = (isize::MAX, isize::MAX, true);
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) {
        self.steps -= steps.cast_signed();
        #[cfg(test)]
        (self.total += steps);
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.steps <= 0
    }

    /// Whether so much more than the turn's work has been done that even a queue's deliveries are broken off.
    pub fn is_overdrawn(&self) -> bool {
        self.steps <= -STEPS_PER_TURN / 2
    }

    /// Counts the tests of a search through waiting messages. They have a bound of their own, so that
    /// requests go on while searches wait, and the searches of many new consumers are then made as one.
    pub fn spend_evaluations(&mut self, count: usize) {
        self.evaluations -= count.cast_signed();
    }

    pub fn may_evaluate(&self) -> bool {
        self.evaluations > 0
    }

    pub fn note_postponed(&mut self, queues: usize) {
        self.postponed_queues += queues;
    }

    /// Whether the current input has left so much for later that its connection has to wait for that.
    pub fn has_postponed_much(&self) -> bool {
        self.postponed_queues >= MANY_QUEUES
    }

    /// Says whose room in the batch the queues use from now on.
    pub fn set_claimant(&mut self, claimant: Claimant) {
        self.claimant = claimant;
    }

    /// Whether queues may add reads, or writes that no request has asked for, to the open batch.
    pub fn has_batch_room(&self, journal: &Journal) -> bool {
        self.has_batch_room_for(self.claimant, journal)
    }

    pub fn has_batch_room_for(&self, claimant: Claimant, journal: &Journal) -> bool {
        self.batch != journal.open() || self.batch_bytes[claimant as usize] < BATCH_BYTES || self.is_lifted
    }

    /// Adds a read of about `bytes` to the open batch.
    pub fn read(&mut self, read: Read, bytes: usize, journal: &mut Journal) {
        self.use_batch(self.claimant, bytes.max(LEAST_READ), journal);
        journal.read(read);
    }

    /// Counts a change that a queue makes by itself, and for which the store writes about `bytes`.
    pub fn note_change(&mut self, bytes: usize, journal: &mut Journal) {
        self.spend(CHANGE_STEPS);
        self.use_batch(self.claimant, bytes * WRITE_WEIGHT, journal);
    }

    /// Counts `bytes` against a claimant's room in the open batch, which is sent soon if that is used up.
    pub fn use_batch(&mut self, claimant: Claimant, bytes: usize, journal: &mut Journal) {
        if std::mem::replace(&mut self.batch, journal.open()) != journal.open() {
            self.batch_bytes = [0; 3];
        }
        self.batch_bytes[claimant as usize] += bytes;
        if !self.has_batch_room_for(claimant, journal) {
            journal.hurry();
        }
    }
}
