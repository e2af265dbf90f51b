//! Checks that no message is delivered after it was acknowledged, expired, replaced or purged.

use anyhow::{Result, ensure};

use super::facts::Facts;
use super::tracked_messages::{Target, TrackedMessage};
use crate::simulation::history::Operation;

pub fn acknowledged_stay_gone(Facts { effects, tracked_messages, .. }: &Facts) -> Result<()> {
    for tracked in tracked_messages {
        let last = tracked.deliveries.last().copied();
        if let Some(&settled) = tracked.deliveries.iter().find(|&&id| effects.is_acknowledged(id)) {
            ensure!(Some(settled) == last, "{tracked} came back after {settled} was accepted");
            ensure!(tracked.dead_letter.is_none(), "{tracked} was dead-lettered after it was accepted");
        }
        ensure!(
            tracked.dead_letter.is_none_or(|dead| last < Some(dead)),
            "{tracked} came after its dead letter"
        );
    }
    Ok(())
}

pub fn removed_stay_gone(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    let purges = effects.possible().filter_map(|(_, request, effect)| match request.operation {
        Operation::Purge(queue) => Some((Target::Queue(queue), effect)),
        Operation::DeleteDurable(name) => Some((Target::Durable(name), effect)),
        _ => None,
    });
    let purges: Vec<_> = purges.collect();
    for tracked in tracked_messages.iter().filter(|tracked| tracked.target != Target::DeadLetters) {
        let moments = || tracked.deliveries.iter().map(|&id| history.deliveries[id].at);
        let (Some(first), Some(last)) = (moments().next(), moments().next_back()) else { continue };
        let is_fresh = tracked.message.expires.is_none_or(|expires| moments().all(|at| at.wall < expires));
        ensure!(is_fresh, "{tracked} had expired");

        for &(_, purge) in purges
            .iter()
            .filter(|&&(target, purge)| target == tracked.target && tracked.arrival.is_before(purge))
        {
            // A purge spares the messages in flight, but deleting a subscription does not.
            let seen = if matches!(tracked.target, Target::Queue(_)) { first } else { last };
            ensure!(seen <= purge.confirmed, "{tracked} came after it was purged");
        }

        let has_replaced = |newer: &TrackedMessage| {
            (newer.target, newer.message.last_value) == (tracked.target, tracked.message.last_value)
                && newer.target_existed
                && newer.message.expires.is_none()
                && newer.arrival.confirmed < last
                && tracked.is_before(newer)
        };
        let has_name = tracked.message.last_value.is_some() && matches!(tracked.target, Target::Queue(_));
        ensure!(
            !has_name || !tracked_messages.iter().any(has_replaced),
            "{tracked} came after a newer last value"
        );
    }
    Ok(())
}
