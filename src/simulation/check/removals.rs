//! What has gone stays gone.

use anyhow::{Result, ensure};

use super::Facts;
use super::parcels::{Home, Parcel};
use crate::simulation::history::Act;

pub fn acknowledged_stay_gone(Facts { effects, parcels, .. }: &Facts) -> Result<()> {
    for parcel in parcels {
        let last = parcel.deliveries.last().copied();
        if let Some(&settled) = parcel.deliveries.iter().find(|&&id| effects.is_acknowledged(id)) {
            ensure!(Some(settled) == last, "{parcel} came back after the ACK of {settled}");
            ensure!(parcel.dead_letter.is_none(), "{parcel} was dead-lettered after its ACK");
        }
        ensure!(
            parcel.dead_letter.is_none_or(|dead| last < Some(dead)),
            "{parcel} came after its dead letter"
        );
    }
    Ok(())
}

pub fn removed_stay_gone(Facts { history, effects, parcels }: &Facts) -> Result<()> {
    let purges = effects.possible().filter_map(|(_, request, effect)| match request.act {
        Act::Purge(queue) => Some((Home::Queue(queue), effect)),
        Act::DeleteDurable(name) => Some((Home::Durable(name), effect)),
        _ => None,
    });
    let purges: Vec<_> = purges.collect();
    for parcel in parcels.iter().filter(|parcel| parcel.home != Home::DeadLetters) {
        let moments = || parcel.deliveries.iter().map(|&id| history.deliveries[id].at);
        let (Some(first), Some(last)) = (moments().next(), moments().next_back()) else { continue };
        let is_fresh = parcel.letter.expires.is_none_or(|expires| moments().all(|at| at.wall < expires));
        ensure!(is_fresh, "{parcel} had expired");

        for &(_, purge) in
            purges.iter().filter(|&&(home, purge)| home == parcel.home && parcel.arrival.is_before(purge))
        {
            // A purge spares what is out with a consumer, and a deletion does not.
            let seen = if matches!(parcel.home, Home::Queue(_)) { first } else { last };
            ensure!(seen <= purge.confirmed, "{parcel} came after it was purged");
        }

        let has_replaced = |newer: &Parcel| {
            (newer.home, newer.letter.last_value) == (parcel.home, parcel.letter.last_value)
                && newer.had_home
                && newer.letter.expires.is_none()
                && newer.arrival.confirmed < last
                && parcel.is_before(newer)
        };
        let has_name = parcel.letter.last_value.is_some() && matches!(parcel.home, Home::Queue(_));
        ensure!(!has_name || !parcels.iter().any(has_replaced), "{parcel} came after a newer last value");
    }
    Ok(())
}
