//! Checks that a subscription gets no more than its credit allows, and nothing after its end.

use anyhow::{Result, ensure};

use super::effects::Step;
use super::facts::Facts;
use crate::model::{CreditChange, RequestResult};
use crate::simulation::history::{Answer, History, Operation, RequestId};

/// Checks the deliveries after each request that has fixed a subscription's credit. They may use that credit, and
/// all that the client has given since. A drain fixes the credit at zero.
pub fn credit_is_kept(Facts { history, effects, .. }: &Facts) -> Result<()> {
    let changes = effects.possible().filter_map(|(id, request, effect)| {
        let (subscription, change, confirmed) = match request.operation {
            Operation::Subscribe(ref options) => (id, CreditChange::Set(options.credit?), 0),
            Operation::Credit(subscription, change) => (subscription, change, effect.confirmed.step),
            // Any other result says that the credit is kept.
            Operation::Drain(subscription)
                if matches!(request.answer, Some((_, Answer::Result(RequestResult::Done)))) =>
            {
                (subscription, CreditChange::Set(0), effect.confirmed.step)
            }
            _ => return None,
        };
        Some((id, subscription, change, confirmed))
    });
    let changes: Vec<_> = changes.collect();
    for (index, &(id, subscription, change, confirmed)) in changes.iter().enumerate() {
        let CreditChange::Set(mut allowed) = change else { continue };
        let mut later =
            changes[index + 1..].iter().filter(|(_, other, ..)| *other == subscription).peekable();
        for (count, step) in (1..).zip(deliveries_after(history, subscription, confirmed)) {
            while let Some((_, _, CreditChange::Add(more) | CreditChange::Set(more), _)) =
                later.next_if(|&&(request, ..)| history.requests[request].sent.step <= step)
            {
                allowed += more;
            }
            ensure!(
                count <= allowed,
                "subscription {subscription} got {count} after request {id}, on a credit of {allowed}"
            );
        }
    }
    Ok(())
}

/// Checks that a subscription gets nothing once it has been ended, by itself or with its session.
pub fn ended_ones_get_nothing(Facts { history, effects, .. }: &Facts) -> Result<()> {
    for (id, delivery) in history.deliveries.iter().enumerate() {
        let end = effects.ending[delivery.subscription].and_then(|end| effects.confirmed(end));
        ensure!(
            end.is_none_or(|end| delivery.at <= end.confirmed),
            "delivery {id} came after its subscription's end"
        );
    }
    Ok(())
}

/// The steps of a subscription's deliveries that are later than `step`.
fn deliveries_after(history: &History, subscription: RequestId, step: Step) -> impl Iterator<Item = Step> {
    let later =
        &history.deliveries[history.deliveries.partition_point(|delivery| delivery.at.step <= step)..];
    later
        .iter()
        .filter(move |delivery| delivery.subscription == subscription)
        .map(|delivery| delivery.at.step)
}
