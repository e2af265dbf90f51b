//! Checks that higher priorities are delivered first, and equal ones in the order sent.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::effects::Step;
use super::facts::Facts;
use super::tracked_messages::{Target, TrackedMessage};
use crate::simulation::history::{DeliveryId, Outcome, RequestId};
use crate::simulation::plan::{Feature, Plan};

/// A set of waiting messages that have to be delivered in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderedSet {
    /// The messages that have never failed, and have not been delivered since the broker started.
    Backlog { incarnation: u32 },
    /// The messages that this subscription had not acknowledged when it ended.
    LeftBy(RequestId),
}

/// Whether `first` has to be delivered before `second`. Messages of different groups may pass each other,
/// since each group waits for its own consumer.
pub fn keeps_ahead_of(plan: &Plan, first: &TrackedMessage, second: &TrackedMessage) -> bool {
    // In the ordered mode, what a selector has picked out stays next, even for another consumer.
    let may_be_picked =
        plan.is_ordered && plan.has(Feature::Selectors) && first.message.colour != second.message.colour;
    let kind = |tracked: &TrackedMessage| (tracked.message.priority, tracked.message.group);
    kind(first) == kind(second) && !may_be_picked && first.is_before(second)
}

pub fn holds(facts: &Facts) -> Result<()> {
    let history = facts.history;
    let mut waited: Vec<_> =
        facts.tracked_messages.iter().flat_map(|tracked| ordered_deliveries(facts, tracked)).collect();
    waited.sort_by_key(|&(set, id, tracked)| (tracked.target, set, id));
    for same in waited.chunk_by(|one, other| (one.0, one.2.target) == (other.0, other.2.target)) {
        for (index, &(_, id, sooner)) in same.iter().enumerate() {
            let (at, options) =
                (history.deliveries[id].at, history.subscription(history.deliveries[id].subscription));
            for &(_, _, later) in
                same[index + 1..].iter().filter(|(.., later)| options.selects(later.message))
            {
                ensure!(!keeps_ahead_of(&history.plan, later, sooner), "in {id}, {sooner} passed {later}");
                let outranks = later.message.priority > sooner.message.priority
                    && later.must_survive_restart()
                    && later.arrival.confirmed < at
                    && sooner.deliveries[0] == id
                    && (later.message.group, sooner.message.group, history.plan.is_ordered)
                        == (None, None, false);
                ensure!(!outranks, "in {id}, {sooner} passed the higher priority of {later}");
            }
        }
    }
    Ok(())
}

/// The deliveries of a message whose order can be checked, each with the set that it waited in.
fn ordered_deliveries<'p, 'h>(
    facts: &'p Facts,
    tracked: &'p TrackedMessage<'h>,
) -> impl Iterator<Item = (OrderedSet, DeliveryId, &'p TrackedMessage<'h>)> {
    let deliveries = &facts.history.deliveries;
    let before = [None].into_iter().chain(tracked.deliveries.iter().copied().map(Some));
    tracked.deliveries.iter().zip(before).filter(|_| tracked.target != Target::DeadLetters).filter_map(
        move |(&id, before)| {
            let incarnation = deliveries[id].at.incarnation;
            let set = match before.filter(|&before| deliveries[before].at.incarnation == incarnation) {
                None if deliveries[id].count == 1 => OrderedSet::Backlog { incarnation },
                Some(before) if facts.effects.first_named[before] == Step::MAX => {
                    OrderedSet::LeftBy(deliveries[before].subscription)
                }
                _ => return None,
            };
            Some((set, id, tracked))
        },
    )
}

pub fn nothing_passes_a_retry(facts: &Facts) -> Result<()> {
    let Facts { history, tracked_messages, .. } = facts;
    for tracked in tracked_messages
        .iter()
        .filter(|tracked| history.plan.is_ordered && tracked.target != Target::DeadLetters)
    {
        for (&failed, &retry) in tracked.deliveries.iter().tuple_windows() {
            let group = tracked_messages
                .iter()
                .filter(|it| (it.target, it.message.group) == (tracked.target, tracked.message.group));
            let passed = group.flat_map(|other| &other.deliveries).find(|&&id| failed < id && id < retry);
            let Some(&passed) = passed else { continue };
            let [failed, between, retry] = [failed, passed, retry].map(|id| &history.deliveries[id]);
            // A crash may have undone its removal.
            let may_have_left = between.at.incarnation < retry.at.incarnation
                && (facts.may_overflow(tracked)
                    || tracked.message.expires.is_some()
                    || facts.may_be_removed(tracked));
            ensure!(retry.count <= failed.count || may_have_left, "delivery {passed} passed {tracked}");
        }
    }
    Ok(())
}

/// Checks that a released message goes out again before any that came after it and has yet to be delivered.
pub fn nothing_passes_a_release(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    // A message of a group waits for that group's consumer.
    let is_free = |it: &&TrackedMessage| it.target != Target::DeadLetters && it.message.group.is_none();
    for tracked in tracked_messages.iter().filter(is_free) {
        for (&id, &again) in tracked.deliveries.iter().tuple_windows() {
            let Some((Outcome::Release, release)) = effects.settlement[id] else { continue };
            if history.deliveries[again].at.incarnation != release.from.incarnation {
                continue;
            }
            let passes = |other: &&TrackedMessage| {
                other.target == tracked.target
                    && other.deliveries.first().is_some_and(|&first| {
                        let delivery = &history.deliveries[first];
                        first < again
                            && release.confirmed < delivery.at
                            && history.subscription(delivery.subscription).selects(tracked.message)
                    })
                    && keeps_ahead_of(&history.plan, tracked, other)
            };
            if let Some(later) = tracked_messages.iter().find(passes) {
                bail!("{later} passed {tracked} after the release of {id}");
            }
        }
    }
    Ok(())
}
