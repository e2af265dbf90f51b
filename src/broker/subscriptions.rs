//! Subscribing and unsubscribing: which queues a consumer reads, and who may have a durable subscription.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::Ending;
use super::sessions::PendingReply;
use super::{Broker, advisories};
use crate::model::{
    ConnectionId, ConsumerId, DurableName, ErrorKind, Kind, Mode, QueueId, Reply, RequestError,
    RequestResult, Role, Subscriber, Subscription, SubscriptionName, Unsubscribe,
};

impl Broker {
    /// Adds a consumer. It gets its first message behind the receipt.
    pub(super) fn subscribe(
        &mut self,
        id: ConnectionId,
        subscription: Arc<Subscription>,
        receipt: Option<Box<str>>,
    ) {
        match (self.add_consumer(id, subscription), receipt) {
            (Err(error), receipt) => self.conclude(id, receipt, Err(error)),
            (Ok(consumer), None) => self.sessions.wake(consumer),
            (Ok(consumer), receipt) => {
                self.conclude(id, receipt, Ok(RequestResult::Done));
                self.sessions.add_pending(id, PendingReply::Start(consumer), &mut self.cx);
            }
        }
    }

    fn add_consumer(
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
        self.sessions.check_new_subscription(id, &subscription.name(), &self.cx)?;
        let by_name = match &subscription.mode {
            Mode::Consume => self.open_sources(id, &subscription)?,
            Mode::Durable(name) => vec![self.open_durable(id, name, &subscription)?],
            Mode::Browse => {
                let permissions = self.sessions.permissions(id);
                vec![self.browsers.start(id, &subscription, &permissions, &mut self.queues, &self.cx)]
            }
            Mode::Link(_) | Mode::Proxy => unreachable!("the federation adds its consumers itself"),
        };
        if by_name.iter().filter_map(|&queue| self.queues.get(queue)).any(|queue| queue.is_pinned()) {
            // The receipt promises that the queue goes on collecting after a crash.
            self.sessions.wait_for_open_batch(id, &mut self.cx);
        }
        Ok(self.sessions.add_consumer(id, subscription, &by_name, &mut self.queues, &mut self.cx))
    }

    /// Opens the queues that a subscription names, and one of its own if it has topics.
    fn open_sources(
        &mut self,
        id: ConnectionId,
        subscription: &Subscription,
    ) -> Result<Vec<QueueId>, RequestError> {
        let named =
            subscription.sources.iter().filter(|source| source.is_one_queue()).map(|source| &source.0);
        self.queues.make_room_for(&named.clone().collect(), &mut self.cx)?;
        let mut queues: Vec<_> = named.map(|name| self.queues.open(name, &mut self.cx)).collect();
        if subscription.sources.iter().any(|source| source.0.kind == Kind::Topic) {
            queues.push(self.start_collecting(subscription, Subscriber::Connection(id)));
        }
        Ok(queues)
    }

    /// Finds or makes the queue of a durable subscription, and takes it over from another connection.
    fn open_durable(
        &mut self,
        id: ConnectionId,
        name: &DurableName,
        subscription: &Subscription,
    ) -> Result<QueueId, RequestError> {
        let user = self.sessions.connection(id).and_then(|connection| connection.peer.user.clone());
        let subscriber = Subscriber::Durable { name: name.clone(), user };
        let Some(queue) = self.queues.durable(self.stored_name(name, subscription.alias.as_ref())) else {
            check_new_selector(subscription)?;
            self.queues.make_room_for_one(name, &mut self.cx)?;
            return Ok(self.start_collecting(subscription, subscriber));
        };
        let role = self.permit_durable(id, queue)?;
        // A subscriber is not locked out of its backlog by a selector that an earlier release stored.
        if !matches!(role, Role::Subscription { filter, .. } if filter.selector == subscription.filter.selector)
        {
            check_new_selector(subscription)?;
        }
        // Under RabbitMQ's spelling, workers share a subscription as they would a queue.
        if name.client_id.is_some()
            && let Some(&(holder, _)) = self.attached_to(queue).first()
        {
            if holder == id {
                let problem = format!("{name} is attached to this connection already");
                return Err(RequestError::new(problem, "UNSUBSCRIBE first."));
            }
            self.evict(holder, name, "taken over");
        }
        self.queues.change_role(queue, subscription.collector(subscriber), &self.cx.rules.policies);
        Ok(queue)
    }

    /// Of a durable subscription's two names, the one by which to look it up.
    fn stored_name<'a>(&self, name: &'a DurableName, alias: Option<&'a DurableName>) -> &'a DurableName {
        alias.filter(|alias| self.queues.durable(alias).is_some()).unwrap_or(name)
    }

    /// Checks that the connection may use a durable subscription that exists, and returns its role.
    fn permit_durable(&self, id: ConnectionId, queue: QueueId) -> Result<&Role, RequestError> {
        let role = self.queues.get(queue).expect("it has just been looked up").role();
        self.sessions.permissions(id).check_durable(role, |user| self.cx.rules.users.contains_key(user))?;
        Ok(role)
    }

    /// Makes the queue behind a topic subscription. It starts with the advisories of what exists, and
    /// with the retained messages if it asks for those.
    fn start_collecting(&mut self, subscription: &Subscription, subscriber: Subscriber) -> QueueId {
        // It would otherwise hear twice of the queues that its own request has made.
        self.pass_on_events();
        let Self { cx, queues, sessions, router, .. } = self;
        let role = subscription.collector(subscriber);
        let (topics, queue) = (role.topics(), queues.create(role, &cx.rules.policies));
        let mut earlier =
            Vec::from_iter(advisories::replay(&topics, sessions, queues, cx).into_iter().map(|it| (it, 0)));
        if subscription.retroactive {
            earlier.extend(router.retained(&topics, cx.now));
        }
        earlier.retain(|(message, _)| subscription.filter.accepts(message, false, 0));
        earlier.into_iter().for_each(|(message, after)| queues.push(queue, message, after, cx));
        queue
    }

    fn attached_to(&self, durable: QueueId) -> BTreeSet<(ConnectionId, ConsumerId)> {
        let members = self.queues.get(durable).into_iter().flat_map(|queue| queue.members().ids());
        members.filter_map(|id| Some((self.sessions.consumer(id)?.connection, id))).collect()
    }

    /// Closes a connection whose durable subscription another has taken over or deleted. It may be half
    /// dead, so no message is left to wait for its socket.
    fn evict(&mut self, id: ConnectionId, name: &DurableName, deed: &str) {
        let advice = "Check that no other client uses the same name.";
        let error = RequestError::new(format_args!("{name} was {deed} by another connection"), advice);
        self.close(id, Ending::Orderly, Some(Reply::Error(error.with_kind(ErrorKind::State), None)));
        self.sessions.take_back_unwritten(id, &mut self.queues, &mut self.cx);
    }

    pub(super) fn unsubscribe(&mut self, id: ConnectionId, request: Unsubscribe) -> Result<(), RequestError> {
        let (name, deletes) = match request {
            Unsubscribe::End(name) => (name, false),
            Unsubscribe::DeleteAttached(name) => (name, true),
            Unsubscribe::Delete(name) => return self.delete_durable(id, &name),
            Unsubscribe::DeleteOrEnd { name, alias, or_end } => {
                let name = self.stored_name(&name, alias.as_ref());
                let is_plain = |other: &SubscriptionName| {
                    let consumers = self.sessions.consumers_called(id, other);
                    consumers.iter().any(|it| {
                        it.subscription.name() == *other && !matches!(it.subscription.mode, Mode::Durable(_))
                    })
                };
                match or_end.filter(|other| self.queues.durable(name).is_none() && is_plain(other)) {
                    Some(other) => (other, false),
                    None => return self.delete_durable(id, name),
                }
            }
        };
        let consumers = self.sessions.consumers_called(id, &name);
        if consumers.is_empty() {
            return Err(name.error("is not subscribed", "Name a subscription that this connection has made."));
        }
        for (consumer, subscription) in
            Vec::from_iter(consumers.iter().map(|it| (it.id, it.subscription.clone())))
        {
            match &subscription.mode {
                Mode::Durable(name) if deletes => self.delete_durable(id, name)?,
                _ => self.sessions.end_consumer(consumer, &mut self.queues, &mut self.cx),
            }
        }
        Ok(())
    }

    fn delete_durable(&mut self, id: ConnectionId, name: &DurableName) -> Result<(), RequestError> {
        let queue = self.queues.durable(name).ok_or_else(|| {
            let advice = "Give the client-id and the name that it was made with.";
            RequestError::new(format_args!("{name} does not exist"), advice).with_kind(ErrorKind::Missing)
        })?;
        self.permit_durable(id, queue)?;
        let attached = self.attached_to(queue);
        self.queues.discard(queue, &mut self.cx);
        // Even if it was never stored: a crash could undo the deletion of an earlier one with its name.
        self.sessions.wait_for_open_batch(id, &mut self.cx);
        for (holder, consumer) in attached {
            if holder == id {
                self.sessions.end_consumer(consumer, &mut self.queues, &mut self.cx);
            } else {
                self.evict(holder, name, "deleted");
            }
        }
        Ok(())
    }
}

/// Refuses a selector that has a likely mistake, which only a stored subscription may keep.
fn check_new_selector(subscription: &Subscription) -> Result<(), RequestError> {
    let Some(selector) = &subscription.filter.selector else { return Ok(()) };
    let advice = "Correct the selector. A subscription that exists keeps its backlog.";
    selector
        .mistake()
        .map_or(Ok(()), |mistake| Err(RequestError::header("selector", selector.text(), mistake, advice)))
}
