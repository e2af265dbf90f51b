//! What a client asks of the broker, whatever protocol it came by.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{
    AdminRequest, ConnectionId, DeliveryTag, Destination, DurableName, Headers, JobId, JobKey, Message,
    MessageId, Pattern, Redelivery, RequestError, Rights, Signal, Subscription, SubscriptionName, Timestamp,
    Timing, Verb,
};

#[derive(Debug)]
pub struct Request {
    pub action: Action,
    pub receipt: Option<Box<str>>,
}

#[derive(Debug)]
pub enum Action {
    /// Takes effect now, or when the named transaction commits.
    Step(Step, Option<TransactionName>),
    Subscribe(Arc<Subscription>),
    Unsubscribe(Unsubscribe),
    /// Its receipt comes once the connection's consumers have been given all that is there for them
    /// and that they have room for, however deep in a queue it lies.
    Drain,
    Begin(TransactionName),
    Commit(TransactionName),
    Abort(TransactionName),
    BrowseJobs(Box<JobFilter>, Box<Listing>),
    RemoveJobs(Box<JobFilter>),
    Statistics(Box<StatisticsRequest>),
    Admin(Box<AdminRequest>),
    /// This and the next come from a linked broker.
    Signal(Box<Signal>),
    Forwarded(Box<Message>),
    Disconnect,
    /// The client sent something unusable. The ERROR follows the replies to what came before.
    Refuse(RequestError),
    /// The client has gone without DISCONNECT.
    Hangup,
}

/// What can be part of a transaction.
#[derive(Debug)]
pub enum Step {
    Send(Arc<Message>),
    Schedule(Box<NewJob>),
    RemoveJob(JobId, Box<JobFilter>),
    Settle(DeliveryRef, Outcome),
}

pub type TransactionName = Box<str>;

#[derive(Debug)]
pub struct NewJob {
    pub id: Option<JobId>,
    pub timing: Timing,
    pub message: Message,
    /// The scheduling headers as they were sent.
    pub headers: Headers,
}

#[derive(Debug, PartialEq)]
pub enum Unsubscribe {
    /// A durable subscription goes on collecting.
    End(SubscriptionName),
    /// Deletes a durable subscription, whether or not it is attached.
    Delete(DurableName),
    /// Deletes the durable subscription that is stored under `alias`, or else under `name`. If there is
    /// none, it ends the subscription `or_end`, unless that is a durable one with another name.
    DeleteOrEnd { name: DurableName, alias: Option<DurableName>, or_end: Option<SubscriptionName> },
    /// Deletes the durable subscription that is attached under this name.
    DeleteAttached(SubscriptionName),
}

#[derive(Debug, PartialEq)]
pub struct StatisticsRequest {
    /// A pattern for the names of queues and topics alike. `None` asks for the broker's totals.
    pub names: Option<Arc<str>>,
    pub reply_to: Destination,
    pub correlation_id: Option<Box<str>>,
}

/// How an ACK or NACK names its delivery.
#[derive(Clone, Debug, PartialEq)]
pub enum DeliveryRef {
    /// The `ack` header's value.
    Delivery(MessageId, DeliveryTag),
    /// A `message-id`, and perhaps the id of the subscription that got it.
    Message(MessageId, Option<Box<str>>),
    /// Not an id of this broker's.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ack,
    Nack(Arc<Nack>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Nack {
    /// `requeue:false`.
    pub give_up: bool,
    pub reason: Option<Box<str>>,
    pub redelivery: Redelivery,
}

/// Selects the jobs that match all of it.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFilter {
    pub id: Option<JobId>,
    pub due: RangeInclusive<Timestamp>,
    pub destination: Option<Pattern>,
    pub permit: Option<Permit>,
}

/// The jobs of a user who may not use every destination.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    pub rights: Arc<Rights>,
    pub verb: Verb,
    pub connection: ConnectionId,
}

impl Permit {
    fn allows(&self, destination: &Destination) -> bool {
        destination.owner.is_none_or(|owner| owner == self.connection)
            && self.rights.allow(self.verb, &Pattern(destination.clone()))
    }
}

impl JobFilter {
    pub fn matches<'a>(
        &self,
        id: &JobId,
        key: JobKey,
        destinations: impl IntoIterator<Item = &'a Destination> + Clone,
    ) -> bool {
        self.id.as_ref().is_none_or(|wanted| wanted == id)
            && self.due.contains(&key.due)
            && self
                .permit
                .as_ref()
                .is_none_or(|permit| destinations.clone().into_iter().all(|member| permit.allows(member)))
            && self
                .destination
                .as_ref()
                .is_none_or(|pattern| destinations.into_iter().any(|member| pattern.matches(member)))
    }
}

impl Default for JobFilter {
    fn default() -> Self {
        Self { id: None, due: Timestamp::ZERO..=Timestamp::MAX, destination: None, permit: None }
    }
}

/// Where and how BROWSE reports.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub reply_to: Destination,
    pub after: Option<JobKey>,
    pub limit: Option<u64>,
    pub end_marker: bool,
}
