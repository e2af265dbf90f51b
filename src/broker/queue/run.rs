//! One run of a queue: it offers its messages to the ready consumers in turn, and then does its upkeep.

use super::{Member, Queue};
use crate::broker::context::{Context, Ending, Event, Timer};
use crate::model::{BrokerError, Limit, Role, Subscriber, Timestamp};

/// What has come of offering the queue's next message to a consumer.
pub enum Turn {
    /// The consumer has taken a message, and goes behind the others of its priority.
    Taken,
    /// The consumer has not been given this message, so it keeps its turn and gets another offer.
    Again,
    /// The queue has nothing for the consumer.
    Nothing,
    /// The consumer has to wait or has ended, and leaves the ready list.
    NotReady,
}

impl Queue {
    /// Calls `offer` for each ready consumer in turn, until none can take anything.
    pub fn run(&mut self, cx: &mut Context, mut offer: impl FnMut(&mut Self, Member, &mut Context) -> Turn) {
        let next_run = loop {
            if self.finish_trimming(cx) {
                self.deliver(cx, &mut offer);
            }
            self.has_new_offers = false;
            let next_run = self.keep_up(cx);
            if !self.has_new_offers {
                break next_run;
            }
        };
        self.set_timer(next_run, cx);

        let limit = cx.rules.limits.subscriber_backlog;
        match self.role {
            Role::Browser(_) => cx.emit(Event::BrowserRan(self.id)),
            Role::Subscription { subscriber: Subscriber::Connection(id), .. }
                if self.stored.bytes() > limit as u64 =>
            {
                let error =
                    BrokerError::from(Limit::SubscriberBacklog { queue: self.role.clone(), bytes: limit });
                cx.emit(Event::Close(id, Ending::Lost, error.into()));
            }
            _ if self.idle_deadline().is_some_and(|end| end <= cx.now) => cx.emit(Event::QueueIdle(self.id)),
            _ => {}
        }
    }

    fn deliver(&mut self, cx: &mut Context, offer: &mut impl FnMut(&mut Self, Member, &mut Context) -> Turn) {
        // The members before this index have found nothing, and keep their turn.
        let mut index = 0;
        while let Some(member) = self.members.ready_at(index)
            && self.rate_limited_until(cx.now).is_none()
        {
            let is_shut_out = self.members.shuts_out(member.consumer) && self.members.has(member.consumer);
            match (!is_shut_out).then(|| offer(self, member, cx)) {
                Some(Turn::Taken) => self.members.end_turn(index),
                Some(Turn::Again) => {}
                Some(Turn::NotReady) => self.members.remove_ready_at(index),
                Some(Turn::Nothing) if self.is_same_for_all() => return,
                Some(Turn::Nothing) | None => index += 1,
            }
            if std::mem::take(&mut self.has_new_offers) {
                index = 0;
            }
        }
    }

    pub(super) fn set_timer(&mut self, due: Option<Timestamp>, cx: &mut Context) {
        if due != self.timer {
            if let Some(old) = std::mem::replace(&mut self.timer, due) {
                cx.timers.remove(&(old, Timer::Queue(self.id)));
            }
            cx.timers.extend(due.map(|due| (due, Timer::Queue(self.id))));
        }
    }

    /// Call it when the queue's timer has been taken from the list, so that the next run sets a new one.
    pub fn timer_fired(&mut self) {
        self.timer = None;
    }

    /// Returns whether the queue has to run again when the store has answered, and clears that flag.
    pub fn take_awaits_sync(&mut self) -> bool {
        std::mem::take(&mut self.awaits_sync)
    }
}
