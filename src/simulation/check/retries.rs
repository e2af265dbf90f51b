//! When a message may come again, and when it may become a dead letter.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Facts;
use super::parcels::Home;
use crate::model::Overflow;
use crate::simulation::history::Outcome;
use crate::simulation::places::SHORT;
use crate::simulation::plan::RETRY_DELAY;

pub fn are_marked_and_wait(Facts { history, effects, parcels }: &Facts) -> Result<()> {
    for parcel in parcels {
        let is_dead = parcel.home == Home::DeadLetters;
        let first = parcel.deliveries.first().map(|&id| &history.deliveries[id]);
        ensure!(first.is_none_or(|first| first.count == 1), "{parcel} had failed before it first came");
        for (&id, &next) in parcel.deliveries.iter().tuple_windows() {
            let (before, again) = (&history.deliveries[id], &history.deliveries[next]);
            let is_same_run = before.at.run == again.at.run;
            ensure!(again.is_redelivered, "{parcel} was not marked in {next}");
            ensure!(again.at.step >= effects.out_until(id), "{parcel} was out twice with {next}");
            ensure!(again.count >= before.count || !is_same_run, "{parcel} forgot a failure in {next}");
            ensure!(again.count <= before.count + 1, "{parcel} was charged twice before {next}");
            ensure!(is_dead || again.count <= history.plan.retry_limit + 1, "{parcel} passed its limit");

            let Some((outcome, nack)) = effects.settlement[id].filter(|(_, it)| it.is_confirmed()) else {
                continue;
            };
            ensure!(is_dead || outcome != Outcome::Reject, "{parcel} came back after requeue:false");
            ensure!(again.count == before.count + 1, "{parcel} forgot the NACK of {id}");
            let delay = match outcome {
                Outcome::Nack { delay: Some(delay) } => delay,
                _ if before.count == 1 => RETRY_DELAY,
                _ => 0,
            };
            let due = effects.earliest_time(nack) + delay;
            ensure!(effects.latest_time(nack.from, again.at) >= due, "{parcel} came early in {next}");
        }
    }
    Ok(())
}

pub fn dead_letters_have_reasons(Facts { history, effects, parcels }: &Facts) -> Result<()> {
    for parcel in parcels {
        let Some(dead) = parcel.dead_letter else { continue };
        let latest = effects.latest_time(parcel.arrival.from, history.deliveries[dead].at);
        let has_expired =
            parcel.letter.persistent == Some(true) && parcel.letter.expires.is_some_and(|at| at <= latest);
        let has_overflowed =
            parcel.home == Home::Queue(SHORT) && history.plan.overflow() == Some(Overflow::DeadLetterOldest);
        let has_failed = parcel.deliveries.last().is_some_and(|&last| {
            history.deliveries[last].count > history.plan.retry_limit
                || matches!(effects.settlement[last], Some((Outcome::Reject, _)))
        });
        ensure!(has_expired || has_overflowed || has_failed, "{parcel} was dead-lettered for nothing");
    }
    Ok(())
}
