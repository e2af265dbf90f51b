//! Turns the clients' operations into STOMP frames, and reads the MESSAGE frames that they get.

use std::fmt::Display;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;

use super::clock::{MILLISECOND, Moment};
use super::destinations::{DEAD_PREFIX, is_topic};
use super::history::{
    Ack, Delivery, History, Job, Mode, Operation, Outcome, RequestId, Subscription, TestMessage,
    TestMessageId, Timing,
};
use super::plan::destination;
use crate::model::{
    self, Action, AdminRequest, ConnectionId, Headers, MessageAction, MessageFilter, QueueRef, Serial,
    Timestamp,
};
use crate::protocol::stomp::{Command, Fields, MessageWriter, Translator, Version};

pub const LARGEST_BODY: usize = 1 << 20;

const MANAGEMENT: &str = "/topic/ActiveMQ.Scheduler.Management";

/// The body of a test message: a slice of shared random bytes, at an offset that depends on its id.
fn body(id: TestMessageId, message: &TestMessage) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * LARGEST_BODY];
        Rng::with_seed(0).fill(&mut noise);
        noise.into()
    });
    NOISE.slice(id..id + message.size)
}

/// Builds the headers of a frame.
#[derive(Default)]
struct HeaderBuilder(Headers);

impl HeaderBuilder {
    fn put(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.0.push(name, &value.to_string());
        self
    }

    fn put_some(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |head, value| head.put(name, value))
    }

    fn message(&mut self, id: TestMessageId, message: &TestMessage) -> &mut Self {
        self.put("destination", message.to.join(","))
            .put("number", id)
            .put("colour", message.colour)
            .put("priority", message.priority)
            .put_some("persistent", message.persistent)
            .put_some("JMSXGroupID", message.group)
            .put_some("_AMQ_LVQ_NAME", message.last_value)
            .put_some("_AMQ_DUPL_ID", message.has_duplicate_id.then_some(id))
            .put_some("expires", message.expires.map(|expires| expires / MILLISECOND));
        message.job.into_iter().fold(self, Self::job)
    }

    fn job(&mut self, Job { name, timing }: Job) -> &mut Self {
        match timing {
            Timing::Once { delay } => self.put("AMQ_SCHEDULED_DELAY", delay / MILLISECOND),
            Timing::At(instant) => self.put("AMQ_SCHEDULED_TIME", instant / MILLISECOND),
            Timing::Periodic { delay, period, repeat } => self
                .put("AMQ_SCHEDULED_DELAY", delay / MILLISECOND)
                .put("AMQ_SCHEDULED_PERIOD", period / MILLISECOND)
                .put("AMQ_SCHEDULED_REPEAT", repeat.map_or(-1, u64::cast_signed)),
            Timing::EachSecond => self.put("AMQ_SCHEDULED_CRON", "* * * * * *"),
        }
        .put_some("schedule-id", name)
    }

    fn subscription(&mut self, id: RequestId, options: &Subscription) -> &mut Self {
        let ack = match options.ack {
            Ack::Auto => "auto",
            Ack::Cumulative => "client",
            Ack::Individual => "client-individual",
        };
        match options.mode {
            Mode::Durable(name) => self.put("activemq.subscriptionName", name),
            Mode::Browse => self.put("browser", true),
            // Only a queue of its own tells which subscription a dead letter came from.
            Mode::Consume if is_topic(options.sources[0]) => {
                self.put("dead-letter-to", format_args!("{DEAD_PREFIX}{id}"))
            }
            Mode::Consume => self,
        }
        .put("id", id)
        .put("destination", options.sources.join(","))
        .put("ack", ack)
        .put("prefetch-count", options.prefetch)
        .put("activemq.exclusive", options.is_exclusive)
        .put_some("consumerMaxRate", options.rate)
        .put_some("selector", options.excluded_colour.map(|colour| format!("colour <> {colour}")))
    }
}

/// Translates a recorded request as the broker's front ends would.
pub fn translate(history: &History, id: RequestId, translator: &Translator) -> model::Request {
    let (request, mut head, mut content) = (&history.requests[id], HeaderBuilder::default(), Bytes::new());
    let admin = |request| model::Request {
        action: Action::Admin(Box::new(request)),
        receipt: Some(id.to_string().into()),
    };
    head.put_some("receipt", request.wants_receipt.then_some(id))
        .put_some("transaction", request.transaction);
    let (command, head) = match &request.operation {
        &Operation::Send(message) => {
            content = body(message, &history.messages[message]);
            (Command::Send, head.message(message, &history.messages[message]))
        }
        Operation::Subscribe(options) => (Command::Subscribe, head.subscription(id, options)),
        Operation::Unsubscribe(subscription) => (Command::Unsubscribe, head.put("id", subscription)),
        Operation::Settle(covered, outcome) => {
            head.put_some("id", covered.last().map(|&last| &history.deliveries[last].ack_id));
            match outcome {
                Outcome::Ack => (Command::Ack, &mut head),
                Outcome::Nack { delay } => {
                    (Command::Nack, head.put_some("redelivery-delay", delay.map(|delay| delay / MILLISECOND)))
                }
                Outcome::Reject => (Command::Nack, head.put("requeue", false)),
            }
        }
        Operation::Begin => (Command::Begin, head.put("transaction", id)),
        Operation::Commit(begin) => (Command::Commit, head.put("transaction", begin)),
        Operation::Abort(begin) => (Command::Abort, head.put("transaction", begin)),
        Operation::RemoveJobs(name) => {
            head.put("AMQ_SCHEDULER_ACTION", if name.is_some() { "REMOVE" } else { "REMOVEALL" });
            (Command::Send, head.put("destination", MANAGEMENT).put_some("scheduledJobId", *name))
        }
        Operation::DeleteDurable(name) => (Command::Unsubscribe, head.put("activemq.subscriptionName", name)),
        Operation::Disconnect => (Command::Disconnect, &mut head),
        Operation::Purge(queue) => {
            return admin(AdminRequest::Dispose(
                QueueRef::Name(destination(queue)),
                MessageFilter::default(),
                MessageAction::Delete,
            ));
        }
        Operation::Overview => return admin(AdminRequest::Overview),
    };
    translator.request(command, Fields::new(&head.0), content, Timestamp(request.sent.wall))
}

/// Reads a MESSAGE from the bytes that go to the socket.
pub fn read(history: &History, delivery: &model::Delivery, at: Moment) -> Delivery {
    let mut bytes = BytesMut::with_capacity(512);
    MessageWriter::new(ConnectionId(Serial::default()), Version::V1_2).write_head(delivery, &mut bytes);
    let headers: Vec<_> =
        str::from_utf8(&bytes).unwrap().lines().filter_map(|line| line.split_once(':')).collect();
    let text = |wanted: &str| headers.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value);
    let number = |name| text(name).map(|value| value.parse::<usize>().unwrap());
    let message = number("number");
    Delivery {
        at,
        subscription: number("subscription").unwrap(),
        message,
        is_intact: message.map_or(text("browser") == Some("end"), |id| {
            let sent = &history.messages[id];
            delivery.message.body.bytes == body(id, sent)
                && number("priority") == Some(sent.priority.into())
                && number("colour") == Some(sent.colour.into())
                && number("JMSXGroupID") == sent.group.map(usize::from)
        }),
        destination: text("destination").unwrap().into(),
        message_id: text("message-id").unwrap().into(),
        ack_id: text("ack").unwrap_or_default().into(),
        is_redelivered: text("redelivered") == Some("true"),
        count: number("JMSXDeliveryCount").unwrap_or(1) as u32,
        original_destination: text("original-destination").map(Into::into),
        original_durable: number("original-subscription"),
        written: None,
    }
}
