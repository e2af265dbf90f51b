//! Returns consumers to the ready lists when what they have waited for has come: room on their connection or in
//! the budget, or the end of a suspect's isolation.

use std::collections::BTreeSet;

use super::budget::OVERDRAFT_TIME;
use super::consumer::Source;
use super::isolation::Stage;
use super::{ConsumerState, Sessions};
use crate::broker::context::{Context, Timer};
use crate::broker::queues::Queues;
use crate::model::{ConnectionId, ConsumerId, QueueId, Seq};

impl Sessions {
    /// Call it when what a consumer has waited for has come. Its next queue works out its state afresh.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.consumers.get_mut(&id) {
            consumer.state = ConsumerState::Ready;
            self.woken.push_back(id);
            self.with_more_room.iter_mut().for_each(|consumers| _ = consumers.insert(id));
        }
    }

    /// Returns each consumer that has been woken to a queue. Call it before any queue runs, so that a
    /// consumer of a lower priority does not take their messages.
    #[inline]
    pub fn return_woken(&mut self, queues: &mut Queues) {
        while let Some(id) = self.woken.pop_front() {
            self.return_to_ready_list(id, queues);
        }
    }

    /// Takes one more step for a consumer or connection that is only partly back at work. Call it when
    /// no queue has anything to do. Returns false if there is none.
    #[inline]
    pub fn resume_next(&mut self, queues: &mut Queues, cx: &mut Context) -> bool {
        if let Some(consumer) = self.partly_ready.pop_front() {
            self.return_to_ready_list(consumer, queues);
        } else if self.pools.has_resuming() {
            self.pools.resume_next(queues);
        } else if let Some(connection) = self.partly_relieved.pop_front() {
            self.end_admission(connection, cx);
            self.relieve(connection, cx);
        } else {
            return false;
        }
        true
    }

    /// Returns a ready consumer to the ready list of one queue. The others follow only if it has room
    /// left after that, so that settling costs the same however many queues it reads.
    pub(super) fn return_to_ready_list(&mut self, id: ConsumerId, queues: &mut Queues) {
        let Some(consumer) = self.consumers.get_mut(&id).filter(|it| it.state == ConsumerState::Ready) else {
            return;
        };
        match consumer.idle_sources.pop_front() {
            Some(Source::Queue(queue)) => {
                queues.touch(queue).into_iter().for_each(|queue| queue.mark_ready(id))
            }
            Some(Source::Pool) => {
                consumer.pool.into_iter().for_each(|pool| self.pools.mark_ready(pool, id, queues))
            }
            None => {}
        }
        if !consumer.idle_sources.is_empty() {
            self.partly_ready.push_back(id);
        }
    }

    /// Wakes the consumer that has waited longest for room on the connection, if there is some now.
    /// The next follows only if room is left after that, so that a busy one cannot starve the others.
    pub(super) fn relieve(&mut self, id: ConnectionId, cx: &Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if !connection.over_budget.is_empty() {
            if self.budget.admits(id, connection.unacknowledged_memory)
                && let Some(consumer) = connection.over_budget.pop_front()
            {
                connection.congested.push_front(consumer);
            }
            connection.update_waiting(id, &mut self.budget);
        }
        if connection.has_room(&cx.rules.limits, &self.budget)
            && let Some(consumer) = connection.congested.pop_front()
        {
            if !connection.congested.is_empty() || !connection.over_budget.is_empty() {
                self.partly_relieved.push_back(id);
            }
            self.wake(consumer);
        }
    }

    /// Whether a connection that waits for the budget can go on.
    pub fn has_freed_memory(&self) -> bool {
        self.budget.next_with_room().or_else(|| self.budget.next_to_overdraw()).is_some()
    }

    /// Lets the waiting connection that holds least go on, if others have freed enough of the budget. Otherwise it
    /// lets one use the overdraft.
    pub fn share_freed_memory(&mut self, cx: &mut Context) {
        if let Some(id) = self.budget.next_with_room() {
            self.relieve(id, cx);
        } else if let Some(id) = self.budget.next_to_overdraw() {
            self.budget.overdrawing = Some(id);
            cx.timers.insert((cx.now + OVERDRAFT_TIME, Timer::Overdraft));
            self.relieve(id, cx);
        }
    }

    /// Takes the overdraft from the connection that has it, so that the next one can get it.
    pub fn end_overdraft(&mut self) {
        self.budget.overdrawing = None;
    }

    /// Leaves the pools that have more queues to return to for a later turn.
    pub fn postpone(&mut self) {
        self.pools.postpone();
    }

    /// Whether a consumer, a connection or a pool has work left for a later turn.
    pub fn has_postponed(&self, cx: &Context) -> bool {
        !self.partly_ready.is_empty() || !self.partly_relieved.is_empty() || self.pools.has_postponed(cx)
    }

    /// Lets the pools that have waited for a later turn go on.
    pub fn continue_pools(&mut self) {
        self.pools.continue_postponed();
        self.pools.continue_reading();
    }

    /// Call it after a sync. It lets the pools that have waited for the store ask further queues.
    pub fn continue_reading(&mut self) {
        self.pools.continue_reading();
    }

    /// Gives a suspect's consumer a turn before the others, if the connection no longer holds any of what
    /// the suspect has waited for.
    pub(super) fn admit_suspect(&mut self, id: ConnectionId, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(isolation) = &mut connection.isolation
            && let Stage::Draining(consumer) = isolation.stage
            && connection.deliveries.is_empty()
        {
            isolation.stage = Stage::Admitting(consumer);
            self.wake_if_isolating(consumer, cx);
            self.partly_relieved.push_back(id);
        }
    }

    /// Ends an isolation whose consumer has had its turn without getting the suspect, which another
    /// connection may have taken.
    fn end_admission(&mut self, id: ConnectionId, cx: &mut Context) {
        if let Some(isolation) =
            self.connections.get(&id).and_then(|connection| connection.isolation.as_ref())
            && matches!(isolation.stage, Stage::Admitting(_))
        {
            self.end_isolation(id, isolation.suspect(), cx);
        }
    }

    /// Lets a connection's consumers go on, if this is the suspect that they wait for.
    pub fn end_isolation(&mut self, id: ConnectionId, suspect: (QueueId, Seq), cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.isolation.take_if(|isolation| isolation.suspect() == suspect).is_some() {
            let consumers = BTreeSet::from_iter(connection.consumers());
            consumers.into_iter().for_each(|consumer| self.wake_if_isolating(consumer, cx));
        }
    }

    fn wake_if_isolating(&mut self, id: ConsumerId, cx: &mut Context) {
        if let Some(ConsumerState::Isolating(end)) = self.consumers.get(&id).map(|consumer| consumer.state) {
            cx.timers.remove(&(end, Timer::Consumer(id)));
            self.wake(id);
        }
    }
}
