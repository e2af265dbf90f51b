//! Checks that each message is acknowledged, dead-lettered, or removed for a reason that the manual
//! gives.

use anyhow::{Result, ensure};

use super::Facts;
use super::order::keeps_ahead_of;
use super::tracked_messages::{Target, TrackedMessage, destinations};
use crate::model::Overflow;
use crate::simulation::clock::Moment;
use crate::simulation::destinations::SHORT;
use crate::simulation::history::{Mode, Operation, Outcome, RequestId, Subscription};
use crate::simulation::plan::Feature;

impl Facts<'_> {
    /// Whether a request or a policy may have removed the message without making a dead letter.
    pub fn may_be_removed(&self, tracked: &TrackedMessage) -> bool {
        let TrackedMessage { message, target, .. } = *tracked;
        let expires_quietly = message.persistent != Some(true) || matches!(target, Target::Private(_));
        target != Target::DeadLetters && message.expires.is_some() && expires_quietly
            || self.may_be_displaced(tracked)
    }

    /// Whether a newer message, a purge or the deletion of its subscription may have removed the message.
    fn may_be_displaced(&self, tracked: &TrackedMessage) -> bool {
        let TrackedMessage { message, target, arrival, .. } = *tracked;
        let replaces = |other: &TrackedMessage| {
            (other.target, other.message.last_value) == (target, message.last_value)
                && other.id != tracked.id
                && !other.is_before(tracked)
        };
        let empties_target = |operation: &Operation| match *operation {
            Operation::Purge(queue) => target == Target::Queue(queue),
            Operation::DeleteDurable(name) => target == Target::Durable(name),
            _ => false,
        };
        self.history.plan.overflow() == Some(Overflow::DropOldest) && self.may_overflow(tracked)
            || matches!(target, Target::Queue(_))
                && message.last_value.is_some()
                && self.tracked_messages.iter().any(replaces)
            || self
                .effects
                .possible()
                .any(|(_, it, effect)| empties_target(&it.operation) && !effect.is_before(arrival))
    }

    /// Whether enough later messages may have come to push this one out of its queue.
    pub fn may_overflow(&self, tracked: &TrackedMessage) -> bool {
        let Some((limit, _)) =
            self.history.plan.length_limit.filter(|_| tracked.target == Target::Queue(SHORT))
        else {
            return false;
        };
        let later =
            self.tracked_messages.iter().filter(|it| it.target == tracked.target && !it.is_before(tracked));
        // A message that was requeued or parked is dropped first, whatever its age. A firing that is
        // dropped has no tracked message.
        later.count() as u64 > limit
            || !tracked.deliveries.is_empty()
            || tracked.message.group.is_some()
            || self.history.plan.is_ordered
            || self.history.messages.iter().any(|it| it.job.is_some() && destinations(it).contains(&SHORT))
    }

    /// Whether the message must be accounted for: it certainly arrived, and was not lost legitimately
    /// with the broker's process or with its subscription.
    fn must_be_accounted_for(&self, tracked: &TrackedMessage) -> bool {
        let last_seen = tracked.deliveries.last().map(|&id| self.history.deliveries[id].at);
        let is_in_last_incarnation =
            last_seen.unwrap_or(tracked.arrival.from).incarnation == self.history.quiesced.incarnation;
        let outlives = match tracked.target {
            Target::Private(subscription) => self.effects.survived(subscription),
            _ => tracked.must_survive_restart() || is_in_last_incarnation,
        };
        outlives
            && tracked.arrival.is_confirmed()
            && (tracked.target_existed || last_seen.is_some() && is_in_last_incarnation)
    }
}

pub fn all_is_accounted_for(facts: &Facts) -> Result<()> {
    for tracked in facts.tracked_messages.iter().filter(|tracked| facts.must_be_accounted_for(tracked)) {
        let is_settled =
            tracked.deliveries.last().is_some_and(|&last| facts.effects.may_be_acknowledged(last));
        ensure!(
            is_settled || tracked.dead_letter.is_some() || facts.may_be_removed(tracked),
            "{tracked} was lost"
        );
    }
    Ok(())
}

/// The COMMITs with no receipt whose ACK is the only way in which a message can have gone.
pub fn commits_shown_by_their_acks(facts: &Facts) -> Vec<(RequestId, Moment)> {
    let Facts { history, effects, tracked_messages } = facts;
    let doubtful = effects.possible().filter(|(.., effect)| !effect.is_confirmed());
    let proofs = doubtful.filter_map(|(_, request, _)| {
        let (commit, Operation::Settle(covered, Outcome::Ack)) =
            (effects.commit_of(request)?, &request.operation)
        else {
            return None;
        };
        let mut gone = tracked_messages
            .iter()
            .filter(|it| it.deliveries.last().is_some_and(|last| covered.contains(last)));
        gone.any(|tracked| {
            facts.must_be_accounted_for(tracked)
                && tracked.dead_letter.is_none()
                && !facts.may_be_removed(tracked)
        })
        .then_some((commit, history.connections[request.connection].closed.min(history.quiesced)))
    });
    proofs.collect()
}

/// Checks that no message is skipped while the broker is up, even one that need not survive a restart.
pub fn there_is_no_gap(facts: &Facts) -> Result<()> {
    let Facts { history, tracked_messages, .. } = facts;
    let unseen = tracked_messages.iter().filter(|tracked| {
        let has_arrived = tracked.target_existed
            && tracked.arrival.confirmed.incarnation == tracked.arrival.from.incarnation;
        has_arrived && tracked.deliveries.is_empty() && !facts.may_overflow(tracked)
    });
    for skipped in unseen {
        let passes = |other: &&TrackedMessage| {
            other.target == skipped.target
                && keeps_ahead_of(&history.plan, skipped, other)
                && other.deliveries.first().map(|&id| &history.deliveries[id]).is_some_and(|delivery| {
                    let latest = facts.effects.latest_time(skipped.arrival.from, delivery.at);
                    delivery.at.incarnation == skipped.arrival.from.incarnation
                        && skipped.message.expires.is_none_or(|expires| expires > latest)
                        && history.subscription(delivery.subscription).selects(skipped.message)
                })
        };
        if let Some(later) = tracked_messages.iter().find(passes) {
            ensure!(facts.may_be_displaced(skipped), "{skipped} never came, but {later} did");
        }
    }
    Ok(())
}

/// Checks that the last client finds no message that an earlier consumer should have got.
pub fn nothing_is_stuck(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    let survivors: Vec<_> = effects.subscriptions().filter(|&(id, ..)| effects.survived(id)).collect();
    for tracked in tracked_messages {
        let mut deliveries = tracked.deliveries.iter().map(|&id| &history.deliveries[id]);
        let Some(late) = deliveries.find(|delivery| delivery.at > history.quiesced) else { continue };
        let mode =
            if let Target::Durable(name) = tracked.target { Mode::Durable(name) } else { Mode::Consume };
        let readers = survivors
            .iter()
            .map(|&(_, it, _)| it)
            .filter(|it| it.mode == mode && it.covers(&late.destination));
        let (exclusive, others): (Vec<&Subscription>, Vec<_>) =
            readers.partition(|options| options.is_exclusive);
        let selects = |options: &&Subscription| options.selects(tracked.message);
        let was_wanted =
            if exclusive.is_empty() { others.iter().any(selects) } else { exclusive.iter().all(selects) };
        // In the ordered mode, messages with no group wait for each other, whatever their colour.
        let may_be_held = history.plan.is_ordered
            && history.plan.has(Feature::Selectors)
            && tracked.message.group.is_none();
        // A sweep for expired messages rests four times as long as it took.
        let may_rest = tracked.target == Target::DeadLetters
            && tracked.message.expires.is_some()
            && [Feature::SlowSyncs, Feature::ClockJumps].into_iter().any(|fault| history.plan.has(fault));
        ensure!(!was_wanted || may_be_held || may_rest, "{tracked} was kept from a consumer that wanted it");
    }
    Ok(())
}
