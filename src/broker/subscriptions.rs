//! SUBSCRIBE and UNSUBSCRIBE: which queues a consumer reads, and what is left when it ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::advisories::Event;
use super::consumer::{Consumer, ConsumerId, ConsumerState};
use super::{Broker, Timer};
use crate::model::{
    ConnectionId, DeliveryTag, DurableName, ErrorKind, Kind, Mode, Pattern, QueueId, RequestError, Role,
    Subscriber, Subscription, SubscriptionName, Unsubscribe, join,
};

impl Broker {
    /// The consumer gets nothing until it is woken.
    pub(super) fn subscribe(
        &mut self,
        id: ConnectionId,
        mut subscription: Arc<Subscription>,
    ) -> Result<ConsumerId, RequestError> {
        // A subscription that is stored under the alias is renamed, unless another one has the name.
        if let (Mode::Durable(name), Some(alias)) = (&subscription.mode, &subscription.alias)
            && self.queues.durable(name).and(self.queues.durable(alias)).is_some()
        {
            Arc::make_mut(&mut subscription).mode = Mode::Durable(alias.clone());
        }
        let (name, existing) = (subscription.name(), &self.connections[&id].consumers);
        if existing.contains_key(&name) {
            return Err(refuse(&name, "is already subscribed", "Give each subscription an id of its own."));
        }
        if existing.len() >= self.rules.limits.subscriptions {
            return Err(RequestError::limit(
                "this SUBSCRIBE is",
                "subscriptions",
                self.rules.limits.subscriptions,
            ));
        }
        let by_name = match &subscription.mode {
            Mode::Consume | Mode::Proxy => self.open_sources(id, &subscription)?,
            Mode::Durable(name) => vec![self.open_durable(id, name, &subscription)?],
            Mode::Browse => vec![self.start_browsing(id, &subscription)],
            Mode::Link(peer) => vec![self.open_outbox(*peer)?],
        };
        self.network.note_demand();

        self.tag += 1;
        let consumer = ConsumerId(self.tag);
        self.consumers.insert(consumer, Consumer::new(consumer, id, subscription.clone()));
        let connection = self.connections.get_mut(&id).expect("it has sent a request");
        connection.consumers.insert(name, consumer);
        if by_name.iter().filter_map(|&queue| self.queues.get(queue)).any(|queue| queue.is_pinned) {
            // The receipt promises that the queue goes on collecting after a crash.
            connection.needs = self.journal.hurry();
        }
        by_name.into_iter().for_each(|queue| self.join(consumer, queue, true));
        for pattern in subscription.queue_patterns() {
            self.wildcard_consumers.insert(pattern, consumer);
            self.queues.matching(pattern).into_iter().for_each(|queue| self.join(consumer, queue, false));
        }
        for source in subscription.consumed() {
            let count = self.consumer_counts.entry(source.clone()).or_default();
            *count += 1;
            if *count == 1 && source.is_one_topic() {
                self.advise(Event::Created(&source.0));
            }
            self.advise(Event::Subscribed(consumer, source));
        }
        Ok(consumer)
    }

    /// The queues that the subscription names, and one of its own if it has topics.
    fn open_sources(
        &mut self,
        id: ConnectionId,
        subscription: &Subscription,
    ) -> Result<Vec<QueueId>, RequestError> {
        let named =
            subscription.sources.iter().filter(|source| source.is_one_queue()).map(|source| &source.0);
        self.make_room_for(&named.clone().collect())?;
        let mut queues: Vec<_> = named.map(|name| self.open_queue(name)).collect();
        if subscription.sources.iter().any(|source| source.0.kind == Kind::Topic) {
            queues.push(self.start_collecting(subscription, Subscriber::Connection(id)));
        }
        Ok(queues)
    }

    fn open_durable(
        &mut self,
        id: ConnectionId,
        name: &DurableName,
        subscription: &Subscription,
    ) -> Result<QueueId, RequestError> {
        let subscriber =
            Subscriber::Durable { name: name.clone(), user: self.connections[&id].peer.user.clone() };
        let Some(queue) = self.queues.durable(self.stored_name(name, subscription.alias.as_ref())) else {
            check_new_selector(subscription)?;
            self.make_room_for_one(name)?;
            return Ok(self.start_collecting(subscription, subscriber));
        };
        self.permit_durable(id, queue)?;
        let has_same_selector = |role: &Role| matches!(role, Role::Subscription { filter, .. } if filter.selector == subscription.filter.selector);
        // A subscriber is not locked out of its backlog by a selector that an earlier release stored.
        if !self.queues.get(queue).is_some_and(|queue| has_same_selector(&queue.role)) {
            check_new_selector(subscription)?;
        }
        // Under RabbitMQ's spelling, workers share a subscription as they would a queue.
        if name.client_id.is_some()
            && let Some(&(holder, _)) = self.attached_to(queue).first()
        {
            if holder == id {
                return Err(RequestError::new(
                    format_args!("{name} is attached to this connection already"),
                    "UNSUBSCRIBE first.",
                ));
            }
            self.evict(holder, name, "taken over");
        }
        self.queues.change_role(queue, subscription.collector(subscriber), &self.rules.policies);
        Ok(queue)
    }

    /// Of a durable subscription's two names, the one by which to look it up.
    fn stored_name<'a>(&self, name: &'a DurableName, alias: Option<&'a DurableName>) -> &'a DurableName {
        alias.filter(|alias| self.queues.durable(alias).is_some()).unwrap_or(name)
    }

    /// Makes the queue behind a topic subscription, with whatever it is owed from before.
    fn start_collecting(&mut self, subscription: &Subscription, subscriber: Subscriber) -> QueueId {
        let role = subscription.collector(subscriber);
        let (topics, queue) = (role.topics(), self.queues.create(role, &self.rules.policies));
        let mut earlier = self.advisories_so_far(&topics);
        if subscription.retroactive {
            let retained = self.retained.iter().filter(|(message, _)| {
                !message.is_expired(self.now)
                    && topics.iter().any(|topic| topic.matches(&message.destination))
            });
            earlier.extend(retained.cloned());
        }
        earlier.retain(|(message, _)| subscription.filter.accepts(message, false, 0));
        earlier.into_iter().for_each(|(message, after)| self.push(queue, message, after));
        queue
    }

    fn attached_to(&self, durable: QueueId) -> BTreeSet<(ConnectionId, ConsumerId)> {
        let members = self.queues.get(durable).into_iter().flat_map(|queue| queue.members.ids());
        members.map(|consumer| (self.consumers[&consumer].connection, consumer)).collect()
    }

    /// The connection may be half dead, so nothing is left to wait for its socket.
    fn evict(&mut self, id: ConnectionId, name: &DurableName, deed: &str) {
        let advice = "Check that no other client uses the same name.";
        let error = RequestError::new(format_args!("{name} was {deed} by another connection"), advice);
        self.send_away(id, error.with_kind(ErrorKind::State));
        self.take_back_unwritten(id);
    }

    pub(super) fn unsubscribe(&mut self, id: ConnectionId, request: Unsubscribe) -> Result<(), RequestError> {
        let (name, deletes) = match request {
            Unsubscribe::End(name) => (name, false),
            Unsubscribe::DeleteAttached(name) => (name, true),
            Unsubscribe::Delete(name) => return self.delete_durable(id, &name),
            Unsubscribe::DeleteOrEnd { name, alias, or_end } => {
                let name = self.stored_name(&name, alias.as_ref());
                match or_end.filter(|other| {
                    self.queues.durable(name).is_none() && self.is_plain_subscription(id, other)
                }) {
                    Some(other) => (other, false),
                    None => return self.delete_durable(id, name),
                }
            }
        };
        for consumer in self.consumers_called(id, &name)? {
            match self.consumers[&consumer].subscription.mode.clone() {
                Mode::Durable(name) if deletes => self.delete_durable(id, &name)?,
                _ => self.end_consumer(consumer),
            }
        }
        Ok(())
    }

    /// Whether the connection has a subscription of this name that is not durable.
    fn is_plain_subscription(&self, id: ConnectionId, name: &SubscriptionName) -> bool {
        let consumer = self.connections[&id].consumers.get(name);
        consumer
            .is_some_and(|consumer| !matches!(self.consumers[consumer].subscription.mode, Mode::Durable(_)))
    }

    /// STOMP 1.0 may name a subscription by its destination even if it has an id.
    fn consumers_called(
        &self,
        id: ConnectionId,
        name: &SubscriptionName,
    ) -> Result<Vec<ConsumerId>, RequestError> {
        let own = &self.connections[&id].consumers;
        let mut found = Vec::from_iter(own.get(name).copied());
        if let (SubscriptionName::Sources(sources), []) = (name, found.as_slice()) {
            found.extend(
                own.values().filter(|consumer| self.consumers[consumer].subscription.sources == *sources),
            );
            found.sort();
        }
        if found.is_empty() {
            return Err(refuse(
                name,
                "is not subscribed",
                "Name a subscription that this connection has made.",
            ));
        }
        Ok(found)
    }

    fn delete_durable(&mut self, id: ConnectionId, name: &DurableName) -> Result<(), RequestError> {
        let queue = self.queues.durable(name).ok_or_else(|| {
            RequestError::new(
                format_args!("{name} does not exist"),
                "Give the client-id and the name that it was made with.",
            )
            .with_kind(ErrorKind::Missing)
        })?;
        self.permit_durable(id, queue)?;
        let attached = self.attached_to(queue);
        self.discard_queue(queue);
        // Even if it was never stored: a crash could undo the deletion of an earlier one with its name.
        self.wait_for_open_batch(id);
        for (holder, consumer) in attached {
            if holder == id { self.end_consumer(consumer) } else { self.evict(holder, name, "deleted") }
        }
        Ok(())
    }

    /// What the consumer had not acknowledged returns at once.
    pub(super) fn end_consumer(&mut self, id: ConsumerId) {
        let Some(mut consumer) = self.consumers.remove(&id) else { return };
        self.network.note_demand();
        let connection = self.connections.get_mut(&consumer.connection).expect("it outlives its consumers");
        connection.consumers.remove(&consumer.subscription.name());
        if connection.congested.len() > 2 * connection.consumers.len() {
            connection.congested.retain(|other| self.consumers.contains_key(other));
        }
        let claims = consumer.claim(0..=DeliveryTag::MAX, connection);
        self.relieve(consumer.connection);
        if let ConsumerState::RateLimited(until) | ConsumerState::Isolating(until) = consumer.state {
            self.timers.remove(&(until, Timer::Consumer(id)));
        }
        consumer
            .subscription
            .queue_patterns()
            .for_each(|pattern| self.wildcard_consumers.remove(pattern, id));
        for queue_id in consumer.queues {
            match self.queues.touch(queue_id) {
                Some(queue) if queue.outlives_consumers() => queue.remove_member(id),
                _ => self.discard_queue(queue_id),
            }
        }
        claims.into_iter().for_each(|claim| self.give_back(claim.queue, claim.entry));
        consumer.subscription.consumed().for_each(|source| self.count_out(id, source));
    }

    fn count_out(&mut self, id: ConsumerId, source: &Pattern) {
        let Some(count) = self.consumer_counts.get_mut(source) else { return };
        *count -= 1;
        if *count == 0 {
            self.consumer_counts.remove(source);
            if source.is_one_topic() {
                self.advise(Event::Removed(&source.0));
            }
        }
        self.advise(Event::Unsubscribed(id, source));
    }
}

fn check_new_selector(subscription: &Subscription) -> Result<(), RequestError> {
    let Some(selector) = &subscription.filter.selector else { return Ok(()) };
    let advice = "Correct the selector. A subscription that exists keeps its backlog.";
    selector
        .mistake()
        .map_or(Ok(()), |mistake| Err(RequestError::header("selector", selector.text(), mistake, advice)))
}

fn refuse(name: &SubscriptionName, problem: &str, advice: &str) -> RequestError {
    match name {
        SubscriptionName::Id(id) => RequestError::header("id", id, problem, advice),
        SubscriptionName::Sources(sources) => RequestError::header(
            "destination",
            &join(sources.iter().map(|source| &source.0)),
            problem,
            advice,
        ),
    }
}
