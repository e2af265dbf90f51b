//! All that passed between the clients and the broker. It is all that the checks get to see.
//!
//! A frame from the broker counts from when the engine gave it out, since a client may see it then.

use std::fmt;

use super::clock::{Micros, Moment};
use super::places::{Colour, Name, covers};
use super::plan::Plan;
use crate::model::RequestResult;

/// Positions in the lists of a [`History`]. A subscription or transaction goes by the request that began it.
pub type TestMessageId = usize;
pub type RequestId = usize;
pub type DeliveryId = usize;
pub type LinkId = usize;

#[derive(PartialEq)]
pub struct History {
    pub plan: Plan,
    pub links: Vec<Link>,
    pub letters: Vec<TestMessage>,
    pub requests: Vec<Request>,
    /// In the order in which the engine gave them out.
    pub deliveries: Vec<Delivery>,
    pub incidents: Vec<(Moment, Incident)>,
    /// By then the consumers that lived through the faults had taken all that they would.
    pub calm: Moment,
}

/// A connection.
#[derive(Debug, PartialEq)]
pub struct Link {
    pub opened: Moment,
    /// When the client sent DISCONNECT or went away.
    pub left: Moment,
    pub error: Option<String>,
    /// When the broker closed it, or ended.
    pub closed: Moment,
}

/// What a SEND carries.
#[derive(Clone, Debug, PartialEq)]
pub struct TestMessage {
    pub to: Vec<Name>,
    /// `None` leaves out the header.
    pub persistent: Option<bool>,
    pub colour: Colour,
    pub priority: u8,
    pub group: Option<u8>,
    pub last_value: Option<u8>,
    pub expires: Option<Micros>,
    pub has_duplicate_id: bool,
    pub job: Option<Job>,
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub name: Option<u8>,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Once {
        delay: Micros,
    },
    At(Micros),
    /// With no `repeat`, for ever.
    Periodic {
        delay: Micros,
        period: Micros,
        repeat: Option<u64>,
    },
    EachSecond,
}

/// What a SUBSCRIBE asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Interest {
    pub sources: Vec<Name>,
    pub mode: Mode,
    pub ack: Ack,
    pub shunned: Option<Colour>,
    pub prefetch: usize,
    pub rate: Option<u32>,
    pub is_exclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Consume,
    Durable(usize),
    Browse,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    Auto,
    Cumulative,
    Individual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ack,
    Nack { delay: Option<Micros> },
    Reject,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Send(TestMessageId),
    Subscribe(Interest),
    Unsubscribe(RequestId),
    /// The frame names the last of the deliveries that it covers.
    Settle(Vec<DeliveryId>, Outcome),
    Begin,
    Commit(RequestId),
    Abort(RequestId),
    /// With no name, all of them.
    RemoveJobs(Option<u8>),
    DeleteDurable(usize),
    Purge(Name),
    /// Asks for the broker's counts.
    Audit,
    Disconnect,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub link: LinkId,
    pub act: Act,
    pub transaction: Option<RequestId>,
    pub wants_receipt: bool,
    pub sent: Moment,
    pub answer: Option<(Moment, Answer)>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Receipt(RequestResult),
    Error,
}

/// A MESSAGE.
#[derive(Debug, PartialEq)]
pub struct Delivery {
    pub at: Moment,
    pub subscription: RequestId,
    /// `None` marks the end of a browse.
    pub letter: Option<TestMessageId>,
    pub is_intact: bool,
    pub destination: String,
    pub message_id: String,
    pub ack_id: String,
    pub is_redelivered: bool,
    /// Its `JMSXDeliveryCount`, or 1.
    pub count: u32,
    pub original_destination: Option<String>,
    pub original_durable: Option<usize>,
    pub written: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    Crash,
    FailedSync,
    SlowSync,
    FullDisk,
    StopAsked,
    Stopped,
    /// The incident's own moment has the new time.
    ClockSet {
        from: Micros,
    },
}

impl TestMessage {
    pub fn is_persistent(&self) -> bool {
        self.persistent != Some(false)
    }
}

impl Interest {
    /// Takes all of one source, and acknowledges each message by itself.
    pub fn plain(source: Name) -> Self {
        Self {
            sources: vec![source],
            mode: Mode::Consume,
            ack: Ack::Individual,
            shunned: None,
            prefetch: 1000,
            rate: None,
            is_exclusive: false,
        }
    }

    pub fn hears(&self, destination: &str) -> bool {
        self.sources.iter().any(|source| covers(source, destination))
    }

    pub fn selects(&self, letter: &TestMessage) -> bool {
        self.shunned != Some(letter.colour)
    }
}

impl History {
    pub fn new(plan: Plan) -> Self {
        let (links, letters, requests, deliveries, incidents) = Default::default();
        Self { plan, links, letters, requests, deliveries, incidents, calm: Moment::NEVER }
    }

    pub fn interest(&self, subscription: RequestId) -> &Interest {
        match &self.requests[subscription].act {
            Act::Subscribe(interest) => interest,
            other => panic!("{other:?} is no subscription"),
        }
    }
}

/// A line for each thing that happened, in order.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = vec![(self.calm, "calm".to_owned())];
        lines.extend(self.incidents.iter().map(|(at, incident)| (*at, format!("{incident:?}"))));
        for (id, Link { left, error, closed, .. }) in self.links.iter().enumerate() {
            lines.extend([
                (*left, format!("link {id} leaves")),
                (*closed, format!("link {id} closed {error:?}")),
            ]);
        }
        for (id, Request { link, act, transaction, sent, answer, .. }) in self.requests.iter().enumerate() {
            let letter = if let Act::Send(letter) = act { Some(&self.letters[*letter]) } else { None };
            let letter = letter.map(|letter| format!(" {letter:?}")).unwrap_or_default();
            let transaction = transaction.map(|begin| format!(" in {begin}")).unwrap_or_default();
            lines.push((*sent, format!("link {link} request {id}{transaction}: {act:?}{letter}")));
            lines.extend(
                answer.iter().map(|(at, answer)| (*at, format!("link {link} answer {id}: {answer:?}"))),
            );
        }
        for (id, delivery) in self.deliveries.iter().enumerate() {
            let Delivery { subscription, letter, destination, message_id, count, is_redelivered, .. } =
                delivery;
            let (link, again) =
                (self.requests[*subscription].link, if *is_redelivered { " again" } else { "" });
            let what = format!("letter {letter:?} as {message_id} from {destination}, count {count}{again}");
            lines.push((delivery.at, format!("link {link} delivery {id} to {subscription}: {what}")));
            lines.extend(delivery.written.map(|at| (at, format!("link {link} delivery {id} written"))));
        }
        lines.retain(|(at, _)| *at != Moment::NEVER);
        lines.sort_by_key(|(at, _)| at.step);
        writeln!(f, "{:?}", self.plan)?;
        lines.iter().try_for_each(|(at, line)| writeln!(f, "step {} at {}: {line}", at.step, at.wall))
    }
}
