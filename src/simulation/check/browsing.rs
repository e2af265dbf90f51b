//! What a queue browser lists.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::Facts;
use super::tracked_messages::Home;
use crate::simulation::history::{DeliveryId, Mode, Outcome};

pub fn shows_what_waits(Facts { history, effects, tracked_messages }: &Facts) -> Result<()> {
    for (id, interest, began) in
        effects.subscriptions().filter(|(_, interest, _)| interest.mode == Mode::Browse)
    {
        let frames = history.deliveries.iter().filter(|delivery| delivery.subscription == id);
        let end = frames.clone().find(|delivery| delivery.letter.is_none()).map(|delivery| delivery.at);
        let shown: BTreeSet<_> = frames.map(|it| (&*it.destination, &*it.message_id)).collect();
        ensure!(end.is_some() || !effects.survived(id), "browser {id} never came to its end");

        for tracked in tracked_messages
            .iter()
            .filter(|tracked| matches!(tracked.home, Home::Queue(name) if interest.hears(name)))
        {
            let Some(first) = tracked.deliveries.first().map(|&id| &history.deliveries[id]) else { continue };
            if shown.contains(&(tracked.destination, &first.message_id)) {
                let is_gone = |&id: &DeliveryId| matches!(effects.settlement[id], Some((Outcome::Ack, ack)) if ack.confirmed < began.from);
                ensure!(!tracked.deliveries.iter().any(is_gone), "browser {id} saw {tracked} after its ACK");
            } else {
                let waited = end.is_some_and(|end| tracked.waited(history, began.from, end.step));
                // With the clock set back, it may have been expired for a while.
                let is_due = interest.selects(tracked.letter) && tracked.letter.expires.is_none();
                ensure!(!(waited && is_due), "browser {id} missed {tracked}");
            }
        }
    }
    Ok(())
}
