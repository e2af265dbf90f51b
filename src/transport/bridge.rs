//! A bridge is an ordinary client of both brokers. What one delivers is sent to the other, and is
//! acknowledged when that one's receipt comes.

use std::sync::Arc;

use bytes::Bytes;

use super::dialect::Dialect;
use super::output::Output;
use crate::model::{
    AckMode, Action, Count, Delivery, Destination, DurableName, Kind, Message, Mode, Pattern, Redelivery,
    Refusal, Reply, Request, Step, Subscription, Timestamp,
};
use crate::stomp::{
    Codec, Command, FRAME_END, Fields, Frame, HeadWriter, Translator, Version, confirmed_by, reason_of,
};

const PREFETCH: &str = "1000";

/// What a bridge carries.
#[derive(Clone, Debug, PartialEq)]
pub struct Bridge {
    pub pull: Vec<Destination>,
    pub push: Vec<Destination>,
    /// Names its durable subscriptions at the other broker.
    pub client_id: String,
}

impl Bridge {
    /// For the other broker. A topic's is durable in ActiveMQ's spelling, and in RabbitMQ's.
    pub fn subscribe_frames(&self) -> impl Iterator<Item = Frame> {
        self.pull.iter().map(|source| {
            let frame = Frame::new(Command::Subscribe)
                .with("id", &self.subscription_id(source))
                .with("destination", &source.to_string())
                .with("ack", "client-individual")
                .with("activemq.prefetchSize", PREFETCH)
                .with("prefetch-count", PREFETCH);
            match source.kind {
                Kind::Queue => frame,
                Kind::Topic => frame
                    .with("activemq.subscriptionName", &source.name)
                    .with("durable", "true")
                    .with("auto-delete", "false"),
            }
        })
    }

    /// For this broker.
    pub fn subscribe_requests(&self, url: &str) -> Vec<Request> {
        let subscribe = |source: &Destination| {
            let durable = || DurableName { client_id: Some(url.into()), name: source.name.clone() };
            let mode = if source.kind == Kind::Topic { Mode::Durable(durable()) } else { Mode::Consume };
            let subscription = Subscription {
                ack: AckMode::Individual,
                // A broken connection is no fault of a message's.
                redelivery: Redelivery { limit: Some(Count::Unlimited), ..Redelivery::default() },
                ..Subscription::new(mode, vec![Pattern(source.clone())])
            };
            Request { action: Action::Subscribe(Arc::new(subscription)), receipt: None }
        };
        self.push.iter().map(subscribe).collect()
    }

    fn subscription_id(&self, source: &Destination) -> String {
        format!("{}{source}", self.client_id)
    }
}

pub struct BridgeDialect {
    /// What is pulled, by the id of its subscription.
    sources: foldhash::HashMap<String, Destination>,
    translator: Translator,
    version: Version,
    /// What either broker has said in an ERROR.
    pub failure: Option<String>,
}

impl BridgeDialect {
    pub fn new(bridge: &Bridge, translator: Translator, version: Version) -> Self {
        let sources =
            bridge.pull.iter().map(|source| (bridge.subscription_id(source), source.clone())).collect();
        Self { sources, translator, version, failure: None }
    }

    /// The request's receipt is what its ACK needs: the subscription and the id, with a NUL between them.
    fn pull(&self, mut fields: Fields, body: Bytes, now: Timestamp) -> Result<Request, Refusal> {
        let subscription = fields.required("subscription")?;
        let destination = self.sources.get(subscription.value);
        let destination = destination.ok_or_else(|| subscription.refuse("is not the bridge's", ""))?;
        let id = fields.required("message-id")?.value;
        let ack = if self.version == Version::V1_2 { fields.required("ack")?.value } else { id };
        let message = self.translator.foreign_message(destination.clone(), id, fields, body, now);
        let receipt = Some([subscription.value, ack].join("\0").into());
        Ok(Request { action: Action::Step(Step::Send(Arc::new(message)), None), receipt })
    }
}

impl Dialect for BridgeDialect {
    fn read(&mut self, command: Command, fields: Fields, body: Bytes, now: Timestamp) -> Request {
        let action = match command {
            Command::Message => match self.pull(fields, body, now) {
                Ok(request) => return request,
                Err(refusal) => Action::Refuse(refusal),
            },
            Command::Receipt => confirmed_by(fields),
            Command::Error => {
                self.failure = Some(reason_of(fields));
                Action::Disconnect
            }
            _ => Action::Refuse(Refusal::header("command", command.name(), "is for a client to send", "")),
        };
        Request { action, receipt: None }
    }

    fn write(&mut self, replies: &[Reply], codec: &Codec, output: &mut Output) {
        for reply in replies {
            match reply {
                Reply::Message(delivery) => push(delivery, codec, output),
                Reply::Receipt(receipt, _) => {
                    let (subscription, id) = receipt.split_once('\0').expect("the bridge has made it");
                    let ack = match self.version {
                        Version::V1_2 => Frame::new(Command::Ack).with("id", id),
                        _ => {
                            Frame::new(Command::Ack).with("message-id", id).with("subscription", subscription)
                        }
                    };
                    codec.write(&ack, output.buffer());
                }
                Reply::Error(refusal, _) => {
                    self.failure = Some(refusal.message.to_string());
                    codec.write(&Frame::new(Command::Disconnect), output.buffer());
                }
                Reply::Signal(_) | Reply::Credit(_) | Reply::Close => {}
            }
        }
    }
}

fn push(delivery: &Delivery, codec: &Codec, output: &mut Output) {
    let (start, message): (_, &Message) = (output.end(), &delivery.message);
    let mut head = HeadWriter::new(output.buffer(), Command::Send, codec.version());
    head.header("destination", &message.destination.to_string());
    head.raw("receipt:").ticket(delivery).end_line();
    head.header("persistent", if message.is_persistent() { "true" } else { "false" });
    head.raw("priority:").number(message.priority.into()).end_line();
    if let Some(expires) = message.expires {
        head.raw("expires:").number(expires.millis()).end_line();
    }
    if message.sized || message.body.contains(&0) {
        head.raw("content-length:").number(message.body.len() as u64).end_line();
    }
    // A temporary destination's name would mean another one there.
    let has_temporary = message.temporary_reply_to().is_some();
    let headers = message.headers.iter().filter(|(name, _)| !(has_temporary && *name == "reply-to"));
    headers.for_each(|(name, value)| head.header(name, value));
    head.end_line();
    output.push_body(&message.body);
    output.buffer().extend_from_slice(FRAME_END);
    output.end_message(start);
}
