//! A bridge is an ordinary client of both brokers. What one delivers is sent to the other, and is
//! acknowledged when that one's receipt comes.
//!
//! Each destination has a connection of its own, since an error may end it.

use std::sync::Arc;

use bytes::Bytes;
use tracing::warn;

use super::dialect::Dialect;
use super::output::Output;
use crate::engine;
use crate::model::{
    AckMode, Action, CAUSE_HEADER, Count, Delivery, DeliveryRef, Destination, DurableName, Filter, Kind,
    Message, Mode, ORIGIN_HEADER, Outcome, Pattern, Persistence, Redelivery, Reply, Request, RequestError,
    Step, Subscription, Timestamp,
};
use crate::protocol::stomp::{
    Codec, Command, FRAME_END, Fields, Frame, HeadWriter, Translator, Version, Welcome, confirmed_by,
    delivery_ref_in, reason_of, write_foreign_headers,
};
use crate::selector::Selector;

const PREFETCH: usize = 1000;
/// After a failure, so many messages cross one at a time. One that keeps ending the connection then
/// takes no others with it, to be doubled or charged an attempt.
const CAREFUL_MESSAGES: u64 = 100;

/// One destination of a `[[bridge]]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Bridge {
    pub direction: Direction,
    pub destination: Destination,
    /// What the other broker is to call it.
    pub name_there: String,
    /// Names a topic's durable subscription.
    pub client_id: String,
    /// The topic has been taken off the list, and only its backlog is still to cross.
    pub is_retired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Pull,
    Push,
}

impl Direction {
    /// How the client id starts of a bridged topic's durable subscription on this broker.
    pub fn client_id_prefix(self) -> &'static str {
        match self {
            Self::Pull => "pulling bridge ",
            Self::Push => "bridge ",
        }
    }
}

impl Bridge {
    /// What the log and the admin API call it, given the URL of the other broker.
    pub fn name_at(&self, url: &str) -> String {
        let direction = if self.direction == Direction::Pull { "pull" } else { "push" };
        format!("{url} {direction} {}", self.destination)
    }

    /// Unless it pulls a topic, it needs none. ActiveMQ lets only one connection have each.
    pub fn client_id_there(&self) -> Option<String> {
        self.is_topic(Direction::Pull).then(|| self.subscription_id())
    }

    pub fn is_topic(&self, direction: Direction) -> bool {
        self.direction == direction && self.destination.kind == Kind::Topic
    }

    pub fn is_retired_pull(&self) -> bool {
        self.is_retired && self.direction == Direction::Pull
    }

    /// For the other broker. A topic's is durable in ActiveMQ's spelling, and in RabbitMQ's.
    pub fn subscribe_frame(&self, is_careful: bool) -> Option<Frame> {
        let prefetch = if is_careful { 1 } else { PREFETCH }.to_string();
        let frame = Frame::new(Command::Subscribe)
            .with("id", &self.subscription_id())
            .with("destination", &self.name_there)
            .with("ack", "client-individual")
            .with("activemq.prefetchSize", &prefetch)
            .with("prefetch-count", &prefetch);
        (self.direction == Direction::Pull).then(|| match self.destination.kind {
            Kind::Queue => frame,
            Kind::Topic => frame
                .with("activemq.subscriptionName", &self.destination.name)
                .with("durable", "true")
                .with("auto-delete", "false"),
        })
    }

    /// The frames that delete a pulled topic's durable subscription at the other broker. The last one
    /// asks for the receipt `receipt`.
    pub fn delete_frames(&self, there: &Welcome, receipt: &str) -> Vec<Frame> {
        let unsubscribe = Frame::new(Command::Unsubscribe).with("id", &self.subscription_id());
        let delete = unsubscribe.clone().with("receipt", receipt);
        if there.is_rabbitmq {
            vec![delete.with("durable", "true").with("auto-delete", "false")]
        } else {
            // ActiveMQ deletes only a subscription that is not attached.
            vec![unsubscribe, delete.with("activemq.subscriptionName", &self.destination.name)]
        }
    }

    /// What a new connection asks of this broker.
    pub fn subscribe_requests(&self, is_careful: bool) -> Vec<Request> {
        let subscribe = || Action::Subscribe(self.subscription_here(is_careful.then_some(CAREFUL_MESSAGES)));
        let action = (self.direction == Direction::Push).then(subscribe);
        Vec::from_iter(action.map(|action| Request { action, receipt: None }))
    }

    /// Makes or updates a topic's durable subscription on this broker, and takes nothing from it.
    pub fn register(&self) -> Action {
        Action::Subscribe(self.subscription_here(Some(0)))
    }

    pub fn durable_name(&self) -> DurableName {
        let client_id = format!("{}{}", self.direction.client_id_prefix(), self.client_id);
        DurableName { client_id: Some(client_id.into()), name: self.destination.name.clone() }
    }

    /// The subscription on this broker that a bridge pushes from. A pulled topic has one too, which
    /// collects nothing: it records that the other broker has a subscription that must be deleted one day.
    pub fn subscription_here(&self, quota: Option<u64>) -> Arc<Subscription> {
        let mode = match self.destination.kind {
            Kind::Topic => Mode::Durable(self.durable_name()),
            Kind::Queue => Mode::Consume,
        };
        let collects = self.direction == Direction::Push && !self.is_retired;
        let selector = (!collects).then(|| Selector::parse("FALSE").expect("it is a selector").into());
        Arc::new(Subscription {
            ack: AckMode::Individual,
            prefetch: if quota.is_some() { 1 } else { PREFETCH },
            quota,
            filter: Filter { selector, ..Filter::default() },
            // an error is seldom the message's fault: the other broker is full, say.
            redelivery: Redelivery { limit: Some(Count::Unlimited), ..Redelivery::default() },
            ..Subscription::new(mode, vec![Pattern(self.destination.clone())])
        })
    }

    fn subscription_id(&self) -> String {
        format!("{}{}", self.client_id, self.destination)
    }
}

pub struct BridgeDialect<'a> {
    bridge: &'a Bridge,
    translator: Translator,
    welcome: Welcome,
    /// If it is careful: how many more messages have to cross.
    on_probation_for: Option<u64>,
    /// If it is careful: the message that has been pushed and not confirmed.
    unconfirmed: Option<DeliveryRef>,
    /// What either broker has said in an ERROR.
    failure: Option<String>,
}

impl<'a> BridgeDialect<'a> {
    pub fn new(bridge: &'a Bridge, translator: Translator, welcome: Welcome, is_careful: bool) -> Self {
        let on_probation_for = is_careful.then_some(CAREFUL_MESSAGES);
        Self { bridge, translator, welcome, on_probation_for, unconfirmed: None, failure: None }
    }

    /// Why it has ended, or `None` if that was to go on at full speed.
    pub fn into_failure(self) -> Option<String> {
        let lost = || match self.unconfirmed {
            Some(DeliveryRef::Delivery(id, _)) => {
                format!("the connection was lost while it pushed message {}", id.0)
            }
            _ => "the connection was lost".into(),
        };
        (self.on_probation_for != Some(0)).then(|| self.failure.clone().unwrap_or_else(lost))
    }

    /// The request's receipt is the id that its ACK needs.
    fn pull(&self, mut fields: Fields, body: Bytes, now: Timestamp) -> Result<Request, RequestError> {
        let id = fields.required("message-id")?.value;
        let ack = if self.welcome.version == Version::V1_2 { fields.required("ack")?.value } else { id };
        let mut message =
            self.translator.foreign_message(self.bridge.destination.clone(), id, fields, body, now);
        if is_dead_letter(&message) {
            let persistence = Persistence::Requested;
            message = Message { dead_letter: true, persistence, expires: None, last_value: None, ..message };
        }
        Ok(Request { action: Action::Step(Step::Send(Arc::new(message)), None), receipt: Some(ack.into()) })
    }

    fn count_one(&mut self) {
        self.on_probation_for = self.on_probation_for.map(|left| left.saturating_sub(1));
        self.unconfirmed = None;
    }

    /// A pushed message that is refused waits for a retry, and the connection lasts if the other broker lets it.
    fn take_error(&mut self, mut fields: Fields) -> Action {
        let (delivery_ref, reason) =
            (delivery_ref_in(&mut fields).or(self.unconfirmed.take()), reason_of(fields));
        let is_news = self.failure.replace(reason.clone()).is_none_or(|last| last != reason);
        let Some(delivery_ref @ DeliveryRef::Delivery(id, _)) = delivery_ref else {
            return Action::Disconnect;
        };
        if is_news {
            warn!(reason, message_id = %id.0, "a pushed message was refused, and will be retried");
        }
        self.count_one();
        Action::Step(Step::Settle(delivery_ref, Outcome::Nack(Arc::default())), None)
    }

    fn acknowledge(&self, id: &str) -> Frame {
        match self.welcome.version {
            Version::V1_2 => Frame::new(Command::Ack).with("id", id),
            _ => Frame::new(Command::Ack)
                .with("message-id", id)
                .with("subscription", &self.bridge.subscription_id()),
        }
    }

    fn push(&mut self, delivery: &Delivery, output: &mut Output) {
        let (start, message) = (output.end(), &delivery.message);
        let mut head = HeadWriter::new(output.buffer(), Command::Send, self.welcome.version);
        head.header("destination", &self.bridge.name_there);
        head.raw("receipt:").delivery_ref(delivery).end_line();
        write_foreign_headers(message, &self.welcome, engine::now(), &mut head);
        head.end_line();
        output.push_body(&message.body);
        output.buffer().extend_from_slice(FRAME_END);
        output.end_message(start);
        self.unconfirmed = self.on_probation_for.map(|_| DeliveryRef::Delivery(message.id, delivery.tag));
    }
}

/// Whether a pulled message is one of the other broker's dead letters. `original-destination` alone does
/// not show that, since copies for composite destinations and virtual topics have it too.
fn is_dead_letter(Message { destination, headers, .. }: &Message) -> bool {
    let origin = headers.get(ORIGIN_HEADER).and_then(|origin| Destination::parse(origin, None).ok());
    // ActiveMQ gives no cause after a NACK, but always records the expiry.
    let is_marked = [CAUSE_HEADER, "originalExpiration"].iter().any(|name| headers.get(name).is_some());
    destination.kind == Kind::Queue
        && origin.is_some_and(|origin| origin != *destination)
        && (is_marked || destination.name.split('.').any(|segment| segment == "DLQ"))
}

impl Dialect for BridgeDialect<'_> {
    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request {
        let action = match (command, self.bridge.direction) {
            (Command::Message, Direction::Pull) => match self.pull(fields, body, now) {
                Ok(request) => {
                    self.count_one();
                    return request;
                }
                Err(error) => Action::Refuse(error),
            },
            (Command::Receipt, Direction::Push) => {
                self.count_one();
                confirmed_by(fields)
            }
            (Command::Error, _) => self.take_error(fields),
            _ => Action::Refuse(RequestError::header("command", command.name(), "was not asked for", "")),
        };
        Request { action, receipt: None }
    }

    fn is_done(&self) -> bool {
        self.on_probation_for == Some(0)
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        for reply in replies {
            match reply {
                Reply::Message(delivery) => self.push(delivery, output),
                Reply::Receipt(id, _) => codec.write(&self.acknowledge(id), output.buffer()),
                Reply::Error(error, _) => {
                    (self.failure, self.on_probation_for) = (Some(error.message.to_string()), None);
                }
                Reply::Close => codec.write(&Frame::new(Command::Disconnect), output.buffer()),
                Reply::Signal(_) | Reply::Processed(_) => {}
            }
        }
    }
}
