//! Higher priorities first, and equals in the order sent.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Facts;
use super::effects::Step;
use super::tracked_messages::{Home, TrackedMessage};
use crate::simulation::history::{DeliveryId, RequestId};
use crate::simulation::plan::{Feature, Plan};

/// Messages that were in the same line have to leave it in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    /// What has not failed, and not yet been delivered in this run.
    Backlog { run: u32 },
    /// What a subscription held when it ended.
    LeftBy(RequestId),
}

/// Groups may pass each other, since each waits for its own consumer.
pub fn keeps_ahead_of(plan: &Plan, first: &TrackedMessage, second: &TrackedMessage) -> bool {
    // In the ordered mode, what a selector has picked out stays next, even for another consumer.
    let may_be_picked =
        plan.is_ordered && plan.has(Feature::Selectors) && first.letter.colour != second.letter.colour;
    let kind = |tracked: &TrackedMessage| (tracked.letter.priority, tracked.letter.group);
    kind(first) == kind(second) && !may_be_picked && first.is_before(second)
}

pub fn holds(facts: &Facts) -> Result<()> {
    let history = facts.history;
    let mut waited: Vec<_> =
        facts.tracked_messages.iter().flat_map(|tracked| lines(facts, tracked)).collect();
    waited.sort_by_key(|&(line, id, tracked)| (tracked.home, line, id));
    for same in waited.chunk_by(|one, other| (one.0, one.2.home) == (other.0, other.2.home)) {
        for (index, &(_, id, sooner)) in same.iter().enumerate() {
            let (at, interest) =
                (history.deliveries[id].at, history.interest(history.deliveries[id].subscription));
            for &(_, _, later) in
                same[index + 1..].iter().filter(|(.., later)| interest.selects(later.letter))
            {
                ensure!(!keeps_ahead_of(&history.plan, later, sooner), "in {id}, {sooner} passed {later}");
                let outranks = later.letter.priority > sooner.letter.priority
                    && later.is_lasting()
                    && later.arrival.confirmed < at
                    && sooner.deliveries[0] == id
                    && (later.letter.group, sooner.letter.group, history.plan.is_ordered)
                        == (None, None, false);
                ensure!(!outranks, "in {id}, {sooner} passed the higher priority of {later}");
            }
        }
    }
    Ok(())
}

fn lines<'p, 'h>(
    facts: &'p Facts,
    tracked: &'p TrackedMessage<'h>,
) -> impl Iterator<Item = (Line, DeliveryId, &'p TrackedMessage<'h>)> {
    let deliveries = &facts.history.deliveries;
    let before = [None].into_iter().chain(tracked.deliveries.iter().copied().map(Some));
    tracked.deliveries.iter().zip(before).filter(|_| tracked.home != Home::DeadLetters).filter_map(
        move |(&id, before)| {
            let run = deliveries[id].at.run;
            let line = match before.filter(|&before| deliveries[before].at.run == run) {
                None if deliveries[id].count == 1 => Line::Backlog { run },
                Some(before) if facts.effects.first_named[before] == Step::MAX => {
                    Line::LeftBy(deliveries[before].subscription)
                }
                _ => return None,
            };
            Some((line, id, tracked))
        },
    )
}

pub fn nothing_passes_a_retry(facts: &Facts) -> Result<()> {
    let Facts { history, tracked_messages, .. } = facts;
    for tracked in
        tracked_messages.iter().filter(|tracked| history.plan.is_ordered && tracked.home != Home::DeadLetters)
    {
        for (&failed, &retry) in tracked.deliveries.iter().tuple_windows() {
            let group = tracked_messages
                .iter()
                .filter(|it| (it.home, it.letter.group) == (tracked.home, tracked.letter.group));
            let passed = group.flat_map(|other| &other.deliveries).find(|&&id| failed < id && id < retry);
            let Some(&passed) = passed else { continue };
            let [failed, between, retry] = [failed, passed, retry].map(|id| &history.deliveries[id]);
            // A crash may have undone its removal.
            let may_have_left = between.at.run < retry.at.run
                && (facts.may_overflow(tracked)
                    || tracked.letter.expires.is_some()
                    || facts.may_be_removed(tracked));
            ensure!(retry.count <= failed.count || may_have_left, "delivery {passed} passed {tracked}");
        }
    }
    Ok(())
}
