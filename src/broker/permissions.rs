//! Holds each request against its user's rights, whichever front end it came by.

use std::sync::Arc;

use super::Broker;
use crate::model::{
    ADVISORY_PREFIX, Action, AdminRequest, ConnectionId, Destination, ErrorKind, JobFilter, Message,
    MessageAction, Outcome, Pattern, Permit, QueueId, Redelivery, RequestError, Rights, Role, Rules,
    STATISTICS_PREFIX, Step, Subscriber, Subscription, Verb,
};

/// A connection's user and rights.
pub struct Permissions {
    connection: ConnectionId,
    user: Option<Arc<str>>,
    rights: Arc<Rights>,
}

impl Permissions {
    pub fn allows(&self, verb: Verb, destination: &Destination) -> bool {
        self.rights.allow(verb, &Pattern(destination.clone()))
    }

    /// Whether the user may see the queue's messages.
    pub fn may_read(&self, role: &Role) -> bool {
        self.rights.lists.is_none() || self.check_role(role).is_ok()
    }

    pub fn check_role(&self, role: &Role) -> Result<(), RequestError> {
        match role {
            Role::Named(name) if name.owner.is_some() && self.rights.lists.is_some() => {
                Err(self.refuse(format_args!("may not read {name}"), "It is another connection's."))
            }
            Role::Outbox(_) if self.rights.lists.is_some() => {
                Err(self
                    .refuse(format_args!("may not read {role}"), "It holds messages for any destination."))
            }
            Role::Named(name) => self.check(Verb::Subscribe, name),
            _ => role.topics().iter().try_for_each(|topic| self.check(Verb::Subscribe, &topic.0)),
        }
    }

    fn check(&self, verb: Verb, destination: &Destination) -> Result<(), RequestError> {
        if self.allows(verb, destination) {
            return Ok(());
        }
        let advice =
            format!("Add a pattern that covers it to the user's {verb} list in the broker's configuration.");
        Err(self.refuse(format_args!("may not {verb} to {destination}"), advice))
    }

    fn refuse(&self, problem: impl std::fmt::Display, advice: impl std::fmt::Display) -> RequestError {
        RequestError::header("user", self.user.as_deref().unwrap_or_default(), problem, advice)
            .with_kind(ErrorKind::Rights)
    }

    fn check_message(&self, message: &mut Message) -> Result<(), RequestError> {
        message.destinations().try_for_each(|destination| self.check(Verb::Send, destination))?;
        if let (Some(redelivery), true) = (&mut message.redelivery, message.dead_letter_queue_is_optional) {
            self.drop_forbidden_dead_letter_queue(Arc::make_mut(redelivery));
        }
        message.redelivery.iter().try_for_each(|redelivery| self.check_dead_letters(redelivery))
    }

    /// A dead-letter queue that is closed to the link is left to the policy, since an error would
    /// hold up all that follows.
    pub fn check_forwarded(&self, message: &mut Message) -> Result<(), RequestError> {
        if let Some(redelivery) = &mut message.redelivery {
            self.drop_forbidden_dead_letter_queue(Arc::make_mut(redelivery));
        }
        self.check(Verb::Send, &message.destination)
    }

    /// Leaves the dead letters to the policy if the user may not send to the queue that was named.
    fn drop_forbidden_dead_letter_queue(&self, redelivery: &mut Redelivery) {
        if self.check_dead_letters(redelivery).is_err() {
            redelivery.dead_letter = None;
        }
    }

    pub fn check_link(&self) -> Result<(), RequestError> {
        let advice = "Set link = true for the user in the broker's configuration.";
        if self.rights.link { Ok(()) } else { Err(self.refuse("may not open a link", advice)) }
    }

    fn check_dead_letters(&self, redelivery: &Redelivery) -> Result<(), RequestError> {
        redelivery.dead_letter.iter().try_for_each(|queue| self.check(Verb::Send, &queue.reach().0))
    }

    fn check_subscription(&self, subscription: &Subscription) -> Result<(), RequestError> {
        subscription.sources.iter().try_for_each(|source| self.check(Verb::Subscribe, &source.0))?;
        self.check_dead_letters(&subscription.redelivery)
    }

    /// Whether a wildcard of the subscription would let in advisories that the user has no right to.
    fn must_hide_advisories(&self, subscription: &Subscription) -> bool {
        subscription.sources.iter().any(|source| source.may_match_advisories() && !source.0.is_advisory())
            && !self.allows(Verb::Subscribe, &Destination::topic(&format!("{ADVISORY_PREFIX}>")))
    }

    fn check_statistics(&self, subject: &str) -> Result<(), RequestError> {
        self.check(Verb::Send, &Destination::queue(&format!("{STATISTICS_PREFIX}{subject}")))
    }

    /// Jobs that the user has no right to are as if they did not exist.
    pub fn narrow(&self, filter: &mut JobFilter, verb: Verb) {
        filter.permit = self.rights.lists.is_some().then(|| Permit {
            rights: self.rights.clone(),
            verb,
            connection: self.connection,
        });
    }

    /// What depends on a queue or a job is checked when that has been found.
    fn check_admin_request(&self, admin: &AdminRequest) -> Result<(), RequestError> {
        match admin {
            AdminRequest::Metrics(_) => self.check_statistics(">"),
            _ if !self.rights.admin => {
                Err(self
                    .refuse("is no admin", "Set admin = true for the user in the broker's configuration."))
            }
            AdminRequest::Dispose(_, _, MessageAction::MoveTo(target)) => self.check(Verb::Send, target),
            AdminRequest::PermitBackup if self.rights.lists.is_some() => Err(self.refuse(
                "may not read every destination",
                "Export as an admin who has no send or subscribe list.",
            )),
            _ => Ok(()),
        }
    }

    fn check_action(&self, action: &mut Action) -> Result<(), RequestError> {
        match action {
            Action::Step(Step::Send(message), _) => return self.check_message(Arc::make_mut(message)),
            Action::Step(Step::Schedule(job), _) => return self.check_message(&mut job.message),
            Action::Step(Step::Settle(_, Outcome::Nack(nack)), _) => {
                return self.check_dead_letters(&nack.redelivery);
            }
            Action::Step(Step::RemoveJob(_, filter), _) | Action::RemoveJobs(filter) => {
                self.narrow(filter, Verb::Send)
            }
            Action::BrowseJobs(filter, listing) => {
                self.check(Verb::Send, &listing.reply_to)?;
                self.narrow(filter, Verb::Subscribe);
            }
            Action::Subscribe(subscription) => {
                if subscription.dead_letter_queue_is_optional {
                    self.drop_forbidden_dead_letter_queue(&mut Arc::make_mut(subscription).redelivery);
                }
                self.check_subscription(subscription)?;
                if self.must_hide_advisories(subscription) {
                    Arc::make_mut(subscription).filter.hides_advisories = true;
                }
            }
            Action::Statistics(request) => {
                self.check_statistics(
                    &request.names.as_ref().map_or("Broker".into(), |names| format!("Destination.{names}")),
                )?;
                self.check(Verb::Send, &request.reply_to)?;
            }
            Action::Admin(admin) => return self.check_admin_request(admin),
            Action::Step(Step::Settle(_, Outcome::Ack), _)
            | Action::Unsubscribe(_)
            | Action::Drain
            | Action::Begin(_)
            | Action::Commit(_)
            | Action::Abort(_)
            | Action::Signal(_)
            | Action::Forwarded(_)
            | Action::Disconnect
            | Action::Refuse(_)
            | Action::Hangup => {}
        }
        Ok(())
    }
}

impl Broker {
    pub(super) fn grant(&self, id: ConnectionId) -> Permissions {
        let connection = &self.connections[&id];
        Permissions { connection: id, user: connection.peer.user.clone(), rights: connection.rights.clone() }
    }

    /// Also narrows the action to what the user may see.
    pub(super) fn permit(&self, id: ConnectionId, action: &mut Action) -> Result<(), RequestError> {
        if self.rules.users.is_empty()
            || self.connections[&id].rights.lists.is_none() && !matches!(action, Action::Admin(_))
        {
            return Ok(());
        }
        self.grant(id).check_action(action)
    }

    /// A wildcard passes over the queue of a virtual topic that its user has no right to.
    pub(super) fn may_match(&self, id: ConnectionId, queue: QueueId) -> bool {
        self.queues.get(queue).is_none_or(|queue| !queue.is_pinned || self.grant(id).may_read(&queue.role))
    }

    /// Whether the connection may attach to a durable subscription, or delete it. One whose user has
    /// gone is open to whoever may read its topics.
    pub(super) fn permit_durable(&self, id: ConnectionId, queue: QueueId) -> Result<(), RequestError> {
        let (Some(queue), grant) = (self.queues.get(queue), self.grant(id)) else { return Ok(()) };
        if let Role::Subscription { subscriber: Subscriber::Durable { name, user: Some(owner) }, .. } =
            &queue.role
            && self.rules.users.contains_key(owner)
            && grant.user.as_ref() != Some(owner)
        {
            return Err(grant.refuse(
                format_args!("may not use {name}, which is another user's"),
                "Choose another client-id or name.",
            ));
        }
        grant.check_role(&queue.role)
    }

    /// Takes new policies, routes and users. Only a connection that has lost the right to one of its
    /// subscriptions is closed.
    pub(super) fn reload(&mut self, rules: Rules) {
        self.rules = Rules { limits: self.rules.limits, ..rules };
        self.queues.apply(&self.rules.policies);
        self.connections
            .values_mut()
            .for_each(|connection| connection.rights = self.rules.rights_of(&connection.peer));
        self.review_links();
        let mut revoked = Vec::new();
        for consumer in self.consumers.values().filter(|consumer| consumer.duty.is_none()) {
            let (grant, subscription) = (self.grant(consumer.connection), &consumer.subscription);
            let mut pinned = consumer
                .queues
                .iter()
                .filter_map(|&queue| self.queues.get(queue))
                .filter(|queue| queue.is_pinned);
            let checked = grant
                .check_subscription(subscription)
                .and_then(|()| pinned.try_for_each(|queue| grant.check_role(&queue.role)));
            let error = checked.err().or_else(|| {
                let leaks = grant.must_hide_advisories(subscription) && !subscription.filter.hides_advisories;
                leaks.then(|| grant.refuse("may no longer hear advisories", "Subscribe again."))
            });
            revoked.extend(error.map(|error| (consumer.id, consumer.connection, error)));
        }
        revoked.sort_by_key(|(consumer, ..)| *consumer);
        revoked.into_iter().for_each(|(_, connection, error)| self.send_away(connection, error));
    }
}
