//! What clients do as STOMP frames, and what they read from a MESSAGE.

use std::fmt::Display;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;

use super::clock::{MILLISECOND, Moment};
use super::history::{
    Ack, Act, Delivery, History, Interest, Job, Mode, Outcome, RequestId, TestMessage, TestMessageId, Timing,
};
use super::places::{DEAD_PREFIX, is_topic};
use super::plan::destination;
use crate::model::{
    self, Action, AdminRequest, ConnectionId, Headers, MessageAction, MessageFilter, QueueRef, Serial,
    Timestamp,
};
use crate::protocol::stomp::{Command, Fields, MessageWriter, Translator, Version};

pub const LARGEST_BODY: usize = 1 << 20;

const MANAGEMENT: &str = "/topic/ActiveMQ.Scheduler.Management";

/// Each letter has a stretch of its own of the same noise.
fn body(id: TestMessageId, letter: &TestMessage) -> Bytes {
    static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * LARGEST_BODY];
        Rng::with_seed(0).fill(&mut noise);
        noise.into()
    });
    NOISE.slice(id..id + letter.size)
}

#[derive(Default)]
struct Head(Headers);

impl Head {
    fn put(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.0.push(name, &value.to_string());
        self
    }

    fn put_some(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |head, value| head.put(name, value))
    }

    fn letter(&mut self, id: TestMessageId, letter: &TestMessage) -> &mut Self {
        self.put("destination", letter.to.join(","))
            .put("letter", id)
            .put("colour", letter.colour)
            .put("priority", letter.priority)
            .put_some("persistent", letter.persistent)
            .put_some("JMSXGroupID", letter.group)
            .put_some("_AMQ_LVQ_NAME", letter.last_value)
            .put_some("_AMQ_DUPL_ID", letter.has_duplicate_id.then_some(id))
            .put_some("expires", letter.expires.map(|expires| expires / MILLISECOND));
        letter.job.into_iter().fold(self, Self::job)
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

    fn interest(&mut self, id: RequestId, interest: &Interest) -> &mut Self {
        let ack = match interest.ack {
            Ack::Auto => "auto",
            Ack::Cumulative => "client",
            Ack::Individual => "client-individual",
        };
        match interest.mode {
            Mode::Durable(name) => self.put("activemq.subscriptionName", name),
            Mode::Browse => self.put("browser", true),
            // Nothing else would tell whose dead letter it is.
            Mode::Consume if is_topic(interest.sources[0]) => {
                self.put("dead-letter-to", format_args!("{DEAD_PREFIX}{id}"))
            }
            Mode::Consume => self,
        }
        .put("id", id)
        .put("destination", interest.sources.join(","))
        .put("ack", ack)
        .put("prefetch-count", interest.prefetch)
        .put("activemq.exclusive", interest.is_exclusive)
        .put_some("consumerMaxRate", interest.rate)
        .put_some("selector", interest.shunned.map(|colour| format!("colour <> {colour}")))
    }
}

/// The request as the broker's front ends would pass it on.
pub fn translate(history: &History, id: RequestId, translator: &Translator) -> model::Request {
    let (request, mut head, mut content) = (&history.requests[id], Head::default(), Bytes::new());
    let order = |order| model::Request {
        action: Action::Admin(Box::new(order)),
        receipt: Some(id.to_string().into()),
    };
    head.put_some("receipt", request.wants_receipt.then_some(id))
        .put_some("transaction", request.transaction);
    let (command, head) = match &request.act {
        &Act::Send(letter) => {
            content = body(letter, &history.letters[letter]);
            (Command::Send, head.letter(letter, &history.letters[letter]))
        }
        Act::Subscribe(interest) => (Command::Subscribe, head.interest(id, interest)),
        Act::Unsubscribe(subscription) => (Command::Unsubscribe, head.put("id", subscription)),
        Act::Settle(covered, outcome) => {
            head.put_some("id", covered.last().map(|&last| &history.deliveries[last].ack_id));
            match outcome {
                Outcome::Ack => (Command::Ack, &mut head),
                Outcome::Nack { delay } => {
                    (Command::Nack, head.put_some("redelivery-delay", delay.map(|delay| delay / MILLISECOND)))
                }
                Outcome::Reject => (Command::Nack, head.put("requeue", false)),
            }
        }
        Act::Begin => (Command::Begin, head.put("transaction", id)),
        Act::Commit(begin) => (Command::Commit, head.put("transaction", begin)),
        Act::Abort(begin) => (Command::Abort, head.put("transaction", begin)),
        Act::RemoveJobs(name) => {
            head.put("AMQ_SCHEDULER_ACTION", if name.is_some() { "REMOVE" } else { "REMOVEALL" });
            (Command::Send, head.put("destination", MANAGEMENT).put_some("scheduledJobId", *name))
        }
        Act::DeleteDurable(name) => (Command::Unsubscribe, head.put("activemq.subscriptionName", name)),
        Act::Disconnect => (Command::Disconnect, &mut head),
        Act::Purge(queue) => {
            return order(AdminRequest::Dispose(
                QueueRef::Name(destination(queue)),
                MessageFilter::default(),
                MessageAction::Delete,
            ));
        }
        Act::Audit => return order(AdminRequest::Overview),
    };
    translator.request(command, Fields::new(&head.0), content, Timestamp(request.sent.wall))
}

/// Reads a MESSAGE from the bytes that go to the socket.
pub fn read(history: &History, message: &model::Delivery, at: Moment) -> Delivery {
    let mut bytes = BytesMut::with_capacity(512);
    MessageWriter::new(ConnectionId(Serial::default()), Version::V1_2).write_head(message, &mut bytes);
    let headers: Vec<_> =
        str::from_utf8(&bytes).unwrap().lines().filter_map(|line| line.split_once(':')).collect();
    let text = |wanted: &str| headers.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value);
    let number = |name| text(name).map(|value| value.parse::<usize>().unwrap());
    let letter = number("letter");
    Delivery {
        at,
        subscription: number("subscription").unwrap(),
        letter,
        is_intact: letter.map_or(text("browser") == Some("end"), |id| {
            let sent = &history.letters[id];
            message.message.body == body(id, sent)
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
