//! Checks that no more messages wait in a queue than its policy allows.

use anyhow::{Result, ensure};

use super::facts::Facts;
use super::tracked_messages::{Target, TrackedMessage};
use crate::model::Overflow;
use crate::simulation::destinations::SHORT;

pub fn are_kept(Facts { history, tracked_messages, .. }: &Facts) -> Result<()> {
    let Some((limit, overflow)) = history.plan.length_limit else { return Ok(()) };
    let queue = || tracked_messages.iter().filter(|tracked| tracked.target == Target::Queue(SHORT));
    // A firing goes in over the limit, and a last value may take the place of another.
    let is_bound = |new: &&TrackedMessage| new.message.job.is_none() && new.message.last_value.is_none();
    for new in queue().filter(is_bound).filter(|new| new.arrival.is_confirmed()) {
        let waiting = queue().filter(|old| old.waited(history, new.arrival.from, new.arrival.until));
        let length = waiting.count() as u64 + u64::from(overflow == Overflow::Refuse);
        ensure!(length <= limit, "{length} waited with {new}");
    }
    Ok(())
}
