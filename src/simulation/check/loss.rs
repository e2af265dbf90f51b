//! Each message is acknowledged, dead-lettered, or removed for a reason that the manual gives.

use anyhow::{Result, ensure};

use super::Facts;
use super::order::keeps_ahead_of;
use super::parcels::{Home, Parcel, destinations};
use crate::model::Overflow;
use crate::simulation::clock::Moment;
use crate::simulation::history::{Act, Interest, Mode, Outcome, RequestId};
use crate::simulation::places::SHORT;
use crate::simulation::plan::Feature;

impl Facts<'_> {
    /// Whether a request or a policy may have taken it out, with no dead letter.
    pub fn may_be_removed(&self, parcel: &Parcel) -> bool {
        let Parcel { letter, home, .. } = *parcel;
        let expires_quietly = letter.persistent != Some(true) || matches!(home, Home::Private(_));
        home != Home::DeadLetters && letter.expires.is_some() && expires_quietly || self.may_be_ousted(parcel)
    }

    /// By a newer message, a purge, or the end of its subscription.
    fn may_be_ousted(&self, parcel: &Parcel) -> bool {
        let Parcel { letter, home, arrival, .. } = *parcel;
        let replaces = |other: &Parcel| {
            (other.home, other.letter.last_value) == (home, letter.last_value)
                && other.id != parcel.id
                && !other.is_before(parcel)
        };
        let empties_home = |act: &Act| match *act {
            Act::Purge(queue) => home == Home::Queue(queue),
            Act::DeleteDurable(name) => home == Home::Durable(name),
            _ => false,
        };
        self.history.plan.overflow() == Some(Overflow::DropOldest) && self.may_overflow(parcel)
            || matches!(home, Home::Queue(_))
                && letter.last_value.is_some()
                && self.parcels.iter().any(replaces)
            || self
                .effects
                .possible()
                .any(|(_, it, effect)| empties_home(&it.act) && !effect.is_before(arrival))
    }

    /// Whether enough others may have come after it to push it out of its queue.
    pub fn may_overflow(&self, parcel: &Parcel) -> bool {
        let Some((limit, _)) = self.history.plan.length_limit.filter(|_| parcel.home == Home::Queue(SHORT))
        else {
            return false;
        };
        let later = self.parcels.iter().filter(|it| it.home == parcel.home && !it.is_before(parcel));
        // What has been returned or set aside goes first, whatever its age. A firing that is dropped has no parcel.
        later.count() as u64 > limit
            || !parcel.deliveries.is_empty()
            || parcel.letter.group.is_some()
            || self.history.plan.is_ordered
            || self.history.letters.iter().any(|it| it.job.is_some() && destinations(it).contains(&SHORT))
    }

    /// Whether it had certainly arrived, and no end of the broker or of its subscription took it along.
    fn is_owed(&self, parcel: &Parcel) -> bool {
        let last_seen = parcel.deliveries.last().map(|&id| self.history.deliveries[id].at);
        let is_in_last_run = last_seen.unwrap_or(parcel.arrival.from).run == self.history.calm.run;
        let outlives = match parcel.home {
            Home::Private(subscription) => self.effects.survived(subscription),
            _ => parcel.is_lasting() || is_in_last_run,
        };
        outlives
            && parcel.arrival.is_confirmed()
            && (parcel.had_home || last_seen.is_some() && is_in_last_run)
    }
}

pub fn all_is_accounted_for(facts: &Facts) -> Result<()> {
    for parcel in facts.parcels.iter().filter(|parcel| facts.is_owed(parcel)) {
        let is_settled =
            parcel.deliveries.last().is_some_and(|&last| facts.effects.may_be_acknowledged(last));
        ensure!(
            is_settled || parcel.dead_letter.is_some() || facts.may_be_removed(parcel),
            "{parcel} was lost"
        );
    }
    Ok(())
}

/// The COMMITs with no receipt whose ACK is the only way in which a message can have gone.
pub fn commits_shown_by_their_acks(facts: &Facts) -> Vec<(RequestId, Moment)> {
    let Facts { history, effects, parcels } = facts;
    let doubtful = effects.possible().filter(|(.., effect)| !effect.is_confirmed());
    let proofs = doubtful.filter_map(|(_, request, _)| {
        let (commit, Act::Settle(covered, Outcome::Ack)) = (effects.commit_of(request)?, &request.act) else {
            return None;
        };
        let mut gone =
            parcels.iter().filter(|it| it.deliveries.last().is_some_and(|last| covered.contains(last)));
        gone.any(|parcel| {
            facts.is_owed(parcel) && parcel.dead_letter.is_none() && !facts.may_be_removed(parcel)
        })
        .then_some((commit, history.links[request.link].closed.min(history.calm)))
    });
    proofs.collect()
}

/// What need not outlive the broker must still not be skipped while it runs.
pub fn there_is_no_gap(facts: &Facts) -> Result<()> {
    let Facts { history, parcels, .. } = facts;
    let unseen = parcels.iter().filter(|parcel| {
        let has_arrived = parcel.had_home && parcel.arrival.confirmed.run == parcel.arrival.from.run;
        has_arrived && parcel.deliveries.is_empty() && !facts.may_overflow(parcel)
    });
    for skipped in unseen {
        let passes = |other: &&Parcel| {
            other.home == skipped.home
                && keeps_ahead_of(&history.plan, skipped, other)
                && other.deliveries.first().map(|&id| &history.deliveries[id]).is_some_and(|delivery| {
                    let latest = facts.effects.latest_time(skipped.arrival.from, delivery.at);
                    delivery.at.run == skipped.arrival.from.run
                        && skipped.letter.expires.is_none_or(|expires| expires > latest)
                        && history.interest(delivery.subscription).selects(skipped.letter)
                })
        };
        if let Some(later) = parcels.iter().find(passes) {
            ensure!(facts.may_be_ousted(skipped), "{skipped} never came, but {later} did");
        }
    }
    Ok(())
}

/// The last client must find nothing that the consumers before it wanted.
pub fn nothing_is_stuck(Facts { history, effects, parcels }: &Facts) -> Result<()> {
    let survivors: Vec<_> = effects.subscriptions().filter(|&(id, ..)| effects.survived(id)).collect();
    for parcel in parcels {
        let mut deliveries = parcel.deliveries.iter().map(|&id| &history.deliveries[id]);
        let Some(late) = deliveries.find(|delivery| delivery.at > history.calm) else { continue };
        let mode = if let Home::Durable(name) = parcel.home { Mode::Durable(name) } else { Mode::Consume };
        let readers = survivors
            .iter()
            .map(|&(_, it, _)| it)
            .filter(|it| it.mode == mode && it.hears(&late.destination));
        let (exclusive, others): (Vec<&Interest>, Vec<_>) =
            readers.partition(|interest| interest.is_exclusive);
        let selects = |interest: &&Interest| interest.selects(parcel.letter);
        let was_wanted =
            if exclusive.is_empty() { others.iter().any(selects) } else { exclusive.iter().all(selects) };
        // In the ordered mode, all with no group wait for each other, whatever their colour.
        let may_be_held =
            history.plan.is_ordered && history.plan.has(Feature::Selectors) && parcel.letter.group.is_none();
        // A sweep for expired messages rests four times as long as it took.
        let may_rest = parcel.home == Home::DeadLetters
            && parcel.letter.expires.is_some()
            && [Feature::SlowSyncs, Feature::ClockJumps].into_iter().any(|fault| history.plan.has(fault));
        ensure!(!was_wanted || may_be_held || may_rest, "{parcel} was kept from a consumer that wanted it");
    }
    Ok(())
}
