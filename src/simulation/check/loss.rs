//! Each message is acknowledged, dead-lettered, or removed for a reason that the manual gives.

use anyhow::{Result, ensure};

use super::Facts;
use super::order::keeps_ahead_of;
use super::tracked_messages::{Home, TrackedMessage, destinations};
use crate::model::Overflow;
use crate::simulation::clock::Moment;
use crate::simulation::history::{Act, Interest, Mode, Outcome, RequestId};
use crate::simulation::places::SHORT;
use crate::simulation::plan::Feature;

impl Facts<'_> {
    /// Whether a request or a policy may have taken it out, with no dead letter.
    pub fn may_be_removed(&self, tracked: &TrackedMessage) -> bool {
        let TrackedMessage { letter, home, .. } = *tracked;
        let expires_quietly = letter.persistent != Some(true) || matches!(home, Home::Private(_));
        home != Home::DeadLetters && letter.expires.is_some() && expires_quietly
            || self.may_be_ousted(tracked)
    }

    /// By a newer message, a purge, or the end of its subscription.
    fn may_be_ousted(&self, tracked: &TrackedMessage) -> bool {
        let TrackedMessage { letter, home, arrival, .. } = *tracked;
        let replaces = |other: &TrackedMessage| {
            (other.home, other.letter.last_value) == (home, letter.last_value)
                && other.id != tracked.id
                && !other.is_before(tracked)
        };
        let empties_home = |act: &Act| match *act {
            Act::Purge(queue) => home == Home::Queue(queue),
            Act::DeleteDurable(name) => home == Home::Durable(name),
            _ => false,
        };
        self.history.plan.overflow() == Some(Overflow::DropOldest) && self.may_overflow(tracked)
            || matches!(home, Home::Queue(_))
                && letter.last_value.is_some()
                && self.tracked_messages.iter().any(replaces)
            || self
                .effects
                .possible()
                .any(|(_, it, effect)| empties_home(&it.act) && !effect.is_before(arrival))
    }

    /// Whether enough others may have come after it to push it out of its queue.
    pub fn may_overflow(&self, tracked: &TrackedMessage) -> bool {
        let Some((limit, _)) = self.history.plan.length_limit.filter(|_| tracked.home == Home::Queue(SHORT))
        else {
            return false;
        };
        let later =
            self.tracked_messages.iter().filter(|it| it.home == tracked.home && !it.is_before(tracked));
        // What has been returned or set aside goes first, whatever its age. A firing that is dropped has no tracked message.
        later.count() as u64 > limit
            || !tracked.deliveries.is_empty()
            || tracked.letter.group.is_some()
            || self.history.plan.is_ordered
            || self.history.letters.iter().any(|it| it.job.is_some() && destinations(it).contains(&SHORT))
    }

    /// Whether it had certainly arrived, and no end of the broker or of its subscription took it along.
    fn is_owed(&self, tracked: &TrackedMessage) -> bool {
        let last_seen = tracked.deliveries.last().map(|&id| self.history.deliveries[id].at);
        let is_in_last_run = last_seen.unwrap_or(tracked.arrival.from).run == self.history.calm.run;
        let outlives = match tracked.home {
            Home::Private(subscription) => self.effects.survived(subscription),
            _ => tracked.is_lasting() || is_in_last_run,
        };
        outlives
            && tracked.arrival.is_confirmed()
            && (tracked.had_home || last_seen.is_some() && is_in_last_run)
    }
}

pub fn all_is_accounted_for(facts: &Facts) -> Result<()> {
    for tracked in facts.tracked_messages.iter().filter(|tracked| facts.is_owed(tracked)) {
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
        let (commit, Act::Settle(covered, Outcome::Ack)) = (effects.commit_of(request)?, &request.act) else {
            return None;
        };
        let mut gone = tracked_messages
            .iter()
            .filter(|it| it.deliveries.last().is_some_and(|last| covered.contains(last)));
        gone.any(|tracked| {
            facts.is_owed(tracked) && tracked.dead_letter.is_none() && !facts.may_be_removed(tracked)
        })
        .then_some((commit, history.links[request.link].closed.min(history.calm)))
    });
    proofs.collect()
}

/// What need not outlive the broker must still not be skipped while it runs.
pub fn there_is_no_gap(facts: &Facts) -> Result<()> {
    let Facts { history, tracked_messages, .. } = facts;
    let unseen = tracked_messages.iter().filter(|tracked| {
        let has_arrived = tracked.had_home && tracked.arrival.confirmed.run == tracked.arrival.from.run;
        has_arrived && tracked.deliveries.is_empty() && !facts.may_overflow(tracked)
    });
    for skipped in unseen {
        let passes = |other: &&TrackedMessage| {
            other.home == skipped.home
                && keeps_ahead_of(&history.plan, skipped, other)
                && other.deliveries.first().map(|&id| &history.deliveries[id]).is_some_and(|delivery| {
                    let latest = facts.effects.latest_time(skipped.arrival.from, delivery.at);
                    delivery.at.run == skipped.arrival.from.run
                        && skipped.letter.expires.is_none_or(|expires| expires > latest)
                        && history.interest(delivery.subscription).selects(skipped.letter)
                })
        };
        if let Some(later) = tracked_messages.iter().find(passes) {
            ensure!(facts.may_be_ousted(skipped), "{skipped} never came, but {later} did");
        }
    }
    Ok(())
}

/// The last client must find nothing that the consumers before it wanted.
pub fn nothing_is_stuck(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    let survivors: Vec<_> = effects.subscriptions().filter(|&(id, ..)| effects.survived(id)).collect();
    for tracked in tracked_messages {
        let mut deliveries = tracked.deliveries.iter().map(|&id| &history.deliveries[id]);
        let Some(late) = deliveries.find(|delivery| delivery.at > history.calm) else { continue };
        let mode = if let Home::Durable(name) = tracked.home { Mode::Durable(name) } else { Mode::Consume };
        let readers = survivors
            .iter()
            .map(|&(_, it, _)| it)
            .filter(|it| it.mode == mode && it.hears(&late.destination));
        let (exclusive, others): (Vec<&Interest>, Vec<_>) =
            readers.partition(|interest| interest.is_exclusive);
        let selects = |interest: &&Interest| interest.selects(tracked.letter);
        let was_wanted =
            if exclusive.is_empty() { others.iter().any(selects) } else { exclusive.iter().all(selects) };
        // In the ordered mode, all with no group wait for each other, whatever their colour.
        let may_be_held =
            history.plan.is_ordered && history.plan.has(Feature::Selectors) && tracked.letter.group.is_none();
        // A sweep for expired messages rests four times as long as it took.
        let may_rest = tracked.home == Home::DeadLetters
            && tracked.letter.expires.is_some()
            && [Feature::SlowSyncs, Feature::ClockJumps].into_iter().any(|fault| history.plan.has(fault));
        ensure!(!was_wanted || may_be_held || may_rest, "{tracked} was kept from a consumer that wanted it");
    }
    Ok(())
}
