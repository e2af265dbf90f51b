//! Runs the queues that have something to do, and spreads that over turns when there is much of it.
//!
//! An input's own consequences come first. What exceeds the bounds in `work` is postponed, and each tick does
//! a bounded part of that.

use super::Broker;
use super::inboxes::Pause;
use super::queues::Postponed;
use super::sessions::{Consumer, ConsumerState};
use super::work::{Claimant, RUN_STEPS};
use crate::model::{ConnectionId, QueueId, SubscriptionName};

impl Broker {
    /// Runs each queue that something has happened to, until none is left or the turn's work is spent.
    pub(super) fn run_queues(&mut self) {
        loop {
            self.pass_on_events();
            let Self { cx, queues, sessions, stopping, .. } = self;
            sessions.return_woken(queues);
            if cx.work.is_spent() {
                sessions.postpone();
                return queues.postpone_runnable(cx);
            }
            if let Some(id) = queues.next_runnable() {
                cx.work.spend(RUN_STEPS);
                queues.run(id, |queue| match *stopping {
                    // The upkeep of a deep queue would hold up a shutdown.
                    true => queue.take_back_all(cx),
                    false => queue.run(cx, |queue, member, cx| sessions.offer(queue, member, cx)),
                });
            } else if sessions.resume_next(queues, cx) {
                cx.work.spend(1);
            } else if queues.has_to_page_out(&cx.journal) && !*stopping {
                queues.page_out_next(cx);
            } else {
                let Some(surplus) = queues.next_surplus() else { return };
                queues.discard(surplus, cx);
            }
        }
    }

    /// Gives the work that follows its own share of the turn. A shutdown is not bounded, since no client is
    /// left to wait for it.
    pub(super) fn renew_work(&mut self) {
        if self.stopping { self.cx.work.lift() } else { self.cx.work.renew() }
    }

    /// Whether work has been left for a later turn, and can be done now.
    pub(super) fn has_postponed(&self) -> bool {
        !self.stopping
            && (self.queues.has_postponed(&self.cx)
                || self.sessions.has_postponed(&self.cx)
                || self.replays.has_work(&self.cx.journal))
    }

    /// Does a turn's worth of each kind of postponed work.
    pub(super) fn continue_postponed(&mut self) {
        self.renew_work();
        self.run_postponed_queues();

        self.renew_work();
        self.cx.work.set_claimant(Claimant::Waiting);
        while !self.cx.work.is_spent()
            && self.cx.work.has_batch_room(&self.cx.journal)
            && self.queues.admit_to_batch()
        {
            self.run_queues();
        }
        self.cx.work.set_claimant(Claimant::New);

        self.queues.apply_policies(&mut self.cx);
        self.sessions.update_memberships(&mut self.queues, &mut self.cx);

        if self.replays.has_work(&self.cx.journal) {
            self.replays.advance(&mut self.queues, &mut self.cx);
        }

        self.renew_work();
        self.sessions.continue_pools();
        self.run_queues();
        // Drains and subscriptions to advisories pause with `Pause::Sync` for this work, which need not cause a sync.
        self.inboxes.resume_after_sync();
    }

    /// Does a turn's worth of the reports that look at every queue.
    pub(super) fn continue_reports(&mut self) {
        self.renew_work();
        while !self.cx.work.is_spent() {
            let mut admin = std::mem::take(&mut self.admin);
            let scanned = admin.scan_next(&self.inspect());
            self.admin = admin;
            let Some((steps, finished)) = scanned else { break };
            self.cx.work.spend(steps);
            finished.into_iter().for_each(|(requester, result)| self.finish(requester, Ok(result)));
        }
        self.renew_work();
        while !self.cx.work.is_spent()
            && !self.cx.journal.is_full()
            && let Some(finished) = self.admin.answer_next(&mut self.cx)
        {
            self.run_queues();
            finished.into_iter().for_each(|(requester, result)| self.finish(requester, Ok(result)));
        }
    }

    fn run_postponed_queues(&mut self) {
        // A queue that has to wait for another turn is listed again, and is not to be run again in this one.
        for _ in 0..self.queues.postponed_count() {
            if self.cx.work.is_spent() || !self.cx.work.may_evaluate() {
                return;
            }
            self.cx.work.spend(1);
            match self.queues.next_postponed() {
                Some(Postponed::Run(id)) if self.queues.is_postponed(id) => {
                    self.queues.touch(id);
                    self.run_queues();
                }
                Some(Postponed::Requests(id)) => self.inboxes.resume(id),
                Some(Postponed::Run(_)) | None => {}
            }
        }
    }

    /// Has a connection whose requests have used up the turn go on later, and returns the pause for it.
    ///
    /// If they have left many queues to run, it waits for those, so that a sender cannot outrun its deliveries.
    pub(super) fn yield_turn(&mut self, id: ConnectionId) -> Pause {
        self.run_queues();
        if self.cx.work.has_postponed_much() {
            self.queues.postpone_requests(id);
            return Pause::Resume;
        }
        Pause::Room
    }

    /// The pause for a request to drain a subscription, if that may still get messages.
    pub(super) fn pause_for_drain(&mut self, id: ConnectionId, name: &SubscriptionName) -> Option<Pause> {
        if !self.is_draining(id, name) {
            return None;
        }
        // Any input may finish the postponed work that the drain waits for, and need not cause a sync.
        if self.has_postponed() {
            self.cx.journal.hurry();
        }
        Some(Pause::Sync)
    }

    /// Whether a subscription has room for a message, and may get one when the store has answered, or in a
    /// later turn.
    fn is_draining(&self, id: ConnectionId, name: &SubscriptionName) -> bool {
        let is_working_for = |(id, member): (QueueId, _)| {
            self.queues.get(id).is_some_and(|queue| queue.is_reading_for(member))
                || self.queues.is_postponed(id)
                || self.browsers.is_browsing(id)
        };
        let may_get_more = |consumer: &Consumer| {
            self.sessions.has_queues_to_ask(consumer)
                || self.sessions.memberships(consumer).any(is_working_for)
        };
        self.sessions.consumers_called(id, name).into_iter().any(|consumer| match consumer.state() {
            ConsumerState::Starting => true,
            ConsumerState::Ready => may_get_more(consumer),
            _ => false,
        })
    }
}
