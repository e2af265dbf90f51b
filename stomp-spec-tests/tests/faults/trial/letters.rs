//! What the load sends, and where it waits.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use stomp_spec_tests::{Client, Frame};

pub const LARGEST_BODY: usize = 12 << 20;
const TOPIC: &str = "/topic/news";

/// Each body is a slice of this, so that making and checking one is cheap in a debug build too.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; LARGEST_BODY + (1 << 20)];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

/// A message. Its body follows from these fields, which travel in its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Letter {
    pub sender: u64,
    /// Grows with each letter of the sender.
    pub number: u64,
    pub size: usize,
}

impl Letter {
    pub fn to(self, destination: &str) -> Frame {
        let send = Frame::send_bytes(destination, self.body());
        send.with("sender", self.sender).with("number", self.number).with("size", self.size)
    }

    pub fn from_message(message: &Frame) -> Self {
        let [sender, number, size] = ["sender", "number", "size"].map(|name| message.number(name));
        let letter = Self { sender, number, size: size as usize };
        assert!(message.body == letter.body(), "the body of {letter:?} has changed");
        letter
    }

    fn body(self) -> &'static [u8] {
        let start = Rng::with_seed(self.number << 8 | self.sender).usize(..=NOISE.len() - self.size);
        &NOISE[start..][..self.size]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Inbox {
    Orders,
    /// Seldom consumed, so its letters live through many crashes.
    Archive,
    /// This and the next are durable subscriptions to [`TOPIC`].
    Billing,
    Shipping,
    /// Jobs fire into it, and its consumer fails.
    Tasks,
    DeadLetters,
    /// Jobs that are not due for a long time.
    Schedule,
}

impl Inbox {
    pub const ALL: [Self; 7] = {
        use Inbox::*;
        [Orders, Archive, Billing, Shipping, Tasks, DeadLetters, Schedule]
    };

    pub fn destination(self) -> &'static str {
        match self {
            Self::Orders => "/queue/orders",
            Self::Archive => "/queue/archive",
            Self::Billing | Self::Shipping => TOPIC,
            Self::Tasks => "/queue/tasks",
            Self::DeadLetters => "/queue/ActiveMQ.DLQ",
            Self::Schedule => "/queue/later",
        }
    }

    pub fn keeps_order(self) -> bool {
        matches!(self, Self::Orders | Self::Archive | Self::Billing | Self::Shipping)
    }

    /// Has its letters delivered to the client.
    pub fn open(self, client: &mut Client, prefetch: usize) {
        let subscribe = Frame::subscribe_as(&format!("{self:?}"), self.destination())
            .with("ack", "client-individual")
            .with("prefetch-count", prefetch)
            .with("redelivery-limit", -1);
        match self {
            Self::Schedule => _ = list_jobs(client, self),
            Self::Billing | Self::Shipping => {
                client.request(subscribe.with("durable", true).with("auto-delete", false));
            }
            _ => _ = client.request(subscribe),
        }
    }

    /// The frame that takes a delivered message out of it.
    pub fn removal(self, client: &Client, message: &Frame) -> Frame {
        match self {
            Self::Schedule => management("REMOVE").with("scheduledJobId", &message["scheduledJobId"]),
            _ => client.ack_for(message),
        }
    }
}

/// Has the jobs for an inbox delivered to a new client, soonest first, and counts them.
pub fn list_jobs(client: &mut Client, inbox: Inbox) -> u64 {
    let replies = "/temp-queue/jobs";
    client.subscribe(replies, "auto");
    let browse = management("BROWSE").with("job-destination", inbox.destination());
    client.request(browse.with("reply-to", replies)).number("job-count")
}

fn management(action: &str) -> Frame {
    Frame::send("/topic/ActiveMQ.Scheduler.Management", "").with("AMQ_SCHEDULER_ACTION", action)
}

/// A letter in one inbox.
pub type Item = (Inbox, Letter);

/// The frame that puts a letter in an inbox, and the items that it makes.
pub fn post(inbox: Inbox, letter: Letter) -> (Frame, Vec<Item>) {
    let send = letter.to(inbox.destination());
    match inbox {
        Inbox::Billing | Inbox::Shipping => (send, vec![(Inbox::Billing, letter), (Inbox::Shipping, letter)]),
        Inbox::Schedule => (send.with("AMQ_SCHEDULED_DELAY", "30d"), vec![(inbox, letter)]),
        _ => (send, vec![(inbox, letter)]),
    }
}

/// Checks the body and the order of what one subscription delivers.
pub struct Reader {
    inbox: Inbox,
    latest: BTreeMap<u64, Letter>,
}

impl Reader {
    pub fn new(inbox: Inbox) -> Self {
        Self { inbox, latest: BTreeMap::new() }
    }

    /// Also returns how often a consumer has failed it.
    pub fn read(&mut self, message: &Frame) -> (Item, u64) {
        let (inbox, letter) = (self.inbox, Letter::from_message(message));
        let previous = self.latest.insert(letter.sender, letter);
        assert!(
            !inbox.keeps_order() || previous < Some(letter),
            "in {inbox:?}, {letter:?} follows {previous:?}"
        );
        let is_retry = inbox != Inbox::DeadLetters && message.header("JMSXDeliveryCount").is_some();
        ((inbox, letter), if is_retry { message.number("JMSXDeliveryCount") - 1 } else { 0 })
    }
}
