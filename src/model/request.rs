//! What a client asks of the broker, whatever protocol it came by.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{
    AdminRequest, ConnectionId, DeliveryTag, Destination, DurableName, Headers, JobId, JobKey, Message,
    MessageId, Pattern, Redelivery, RequestError, Rights, Signal, Subscription, SubscriptionName, Timestamp,
    Timing, Verb,
};

/// One request of a client, with the id of the receipt that it asks for.
#[derive(Debug)]
pub struct Request {
    pub action: Action,
    pub receipt: Option<Box<str>>,
}

#[derive(Debug)]
pub enum Action {
    /// A step that takes effect now, or when the named transaction commits.
    Step(Step, Option<TransactionName>),
    Subscribe(Arc<Subscription>),
    Unsubscribe(Unsubscribe),
    /// Waits until the connection's consumers have been given every message that they match and have room
    /// for, however deep in a queue it lies. The receipt comes then.
    Drain,
    Begin(TransactionName),
    Commit(TransactionName),
    Abort(TransactionName),
    BrowseJobs(Box<JobFilter>, Box<Listing>),
    RemoveJobs(Box<JobFilter>),
    Statistics(Box<StatisticsRequest>),
    Admin(Box<AdminRequest>),
    /// A control frame from a linked broker.
    Signal(Box<Signal>),
    /// A message from a linked broker.
    Forwarded(Box<Message>),
    Disconnect,
    /// The client sent something unusable. The ERROR follows the replies to what came before.
    Refuse(RequestError),
    /// The client has gone without DISCONNECT.
    Hangup,
}

/// A request that can be part of a transaction.
#[derive(Debug)]
pub enum Step {
    Send(Arc<Message>),
    Schedule(Box<NewJob>),
    RemoveJob(JobId, Box<JobFilter>),
    Settle(DeliveryRef, Outcome),
}

pub type TransactionName = Box<str>;

/// A SEND that asks to be scheduled.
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
    /// Ends a subscription. A durable one goes on collecting messages.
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
    /// The message and the attempt, as the `ack` header gives them.
    Delivery(MessageId, DeliveryTag),
    /// A `message-id`, and perhaps the id of the subscription that got it.
    Message(MessageId, Option<Box<str>>),
    /// An id that this broker cannot have issued.
    Unknown,
}

/// How a consumer settles a delivery.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ack,
    Nack(Arc<Nack>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Nack {
    /// Whether the consumer wants no further attempt, as `requeue:false` says.
    pub give_up: bool,
    pub reason: Option<Box<str>>,
    pub redelivery: Redelivery,
}

/// Selects the jobs that meet all of these conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFilter {
    pub id: Option<JobId>,
    pub due: RangeInclusive<Timestamp>,
    pub destination: Option<Pattern>,
    pub permit: Option<Permit>,
}

/// Limits a [`JobFilter`] to the jobs whose destinations a user may use.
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

/// Where the jobs that a BROWSE lists are sent, and which page of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub reply_to: Destination,
    pub after: Option<JobKey>,
    pub limit: Option<u64>,
    pub end_marker: bool,
}
