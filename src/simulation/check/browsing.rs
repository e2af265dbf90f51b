//! Checks that a queue browser lists the waiting messages, and no acknowledged one.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::facts::Facts;
use super::tracked_messages::Target;
use crate::simulation::history::{DeliveryId, Mode, Outcome};

pub fn shows_what_waits(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    for (id, options, began) in effects.subscriptions().filter(|(_, options, _)| options.mode == Mode::Browse)
    {
        let own = history.deliveries.iter().filter(|delivery| delivery.subscription == id);
        let end = own.clone().find(|delivery| delivery.message.is_none()).map(|delivery| delivery.at);
        let shown: BTreeSet<_> = own.map(|it| (&*it.destination, &*it.message_id)).collect();
        ensure!(end.is_some() || !effects.survived(id), "browser {id} never came to its end");

        for tracked in tracked_messages
            .iter()
            .filter(|tracked| matches!(tracked.target, Target::Queue(name) if options.covers(name)))
        {
            let Some(first) = tracked.deliveries.first().map(|&id| &history.deliveries[id]) else { continue };
            if shown.contains(&(tracked.destination, &first.message_id)) {
                let is_gone = |&id: &DeliveryId| matches!(effects.settlement[id], Some((Outcome::Accept | Outcome::Expire, it)) if it.confirmed < began.from);
                ensure!(
                    !tracked.deliveries.iter().any(is_gone),
                    "browser {id} saw {tracked} after its removal"
                );
            } else {
                let waited = end.is_some_and(|end| tracked.waited(history, began.from, end.step));
                // A message that expires may have been expired for a while, before the clock was set
                // back.
                let is_due = options.selects(tracked.message) && tracked.message.expires.is_none();
                ensure!(!(waited && is_due), "browser {id} missed {tracked}");
            }
        }
    }
    Ok(())
}
