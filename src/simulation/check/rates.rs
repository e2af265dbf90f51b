//! Checks that rate-limited deliveries are evenly spaced, and that no second has more than the rate.

use anyhow::{Context, Result, ensure};

use super::facts::Facts;
use crate::simulation::clock::{MILLISECOND, Micros, Moment, SECOND};
use crate::simulation::destinations::PACED;
use crate::simulation::history::Mode;

/// The broker catches up on a timer that was late by up to this, so an interval may be that much shorter.
const SLACK: Micros = 5 * MILLISECOND;

pub fn are_kept(Facts { history, effects, .. }: &Facts) -> Result<()> {
    for (id, rate) in effects.subscriptions().filter_map(|(id, options, _)| Some((id, options.rate?))) {
        let own = history.deliveries.iter().filter(|delivery| delivery.subscription == id);
        let moments: Vec<_> = own.map(|delivery| delivery.at).collect();
        is_kept(rate, &moments).with_context(|| format!("subscription {id}"))?;
    }
    let Some(rate) = history.plan.queue_rate else { return Ok(()) };
    let consumed = history.deliveries.iter().filter(|delivery| {
        delivery.destination == PACED && history.subscription(delivery.subscription).mode != Mode::Browse
    });
    let moments: Vec<_> = consumed.map(|delivery| delivery.at).collect();
    moments
        .chunk_by(|one, other| one.incarnation == other.incarnation)
        .try_for_each(|moments| is_kept(rate, moments))
        .context(PACED)
}

fn is_kept(rate: u32, moments: &[Moment]) -> Result<()> {
    for (index, first) in moments.iter().enumerate() {
        for (gaps, last) in (1..=rate).zip(&moments[index + 1..]) {
            let least = if gaps == rate {
                SECOND
            } else {
                (SECOND * u64::from(gaps) / u64::from(rate)).saturating_sub(SLACK)
            };
            let (count, steps) = (gaps + 1, first.step..=last.step);
            ensure!(
                last.elapsed - first.elapsed >= least,
                "{count} came in steps {steps:?}, at a rate of {rate}"
            );
        }
    }
    Ok(())
}
