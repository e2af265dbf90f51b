//! The random steps that clients take, and how likely each is.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

pub const SLOTS: usize = 4;

/// The queue with a `max_length`.
pub const SHORT: &str = "/queue/short";
pub const VIRTUAL_TOPIC: &str = "/topic/VirtualTopic.v";
pub const VIRTUAL_QUEUE: &str = "/queue/Consumer.A.VirtualTopic.v";
/// A queue whose routes copy red messages to [`SHORT`], and forward all to `/queue/q.b` and `/topic/t.b`.
pub const ROUTED: &str = "/queue/routed";

const TARGETS: [&str; 12] = [
    "/queue/q.a",
    "/queue/q.a",
    "/queue/q.a",
    "/queue/q.b",
    "/topic/t.a",
    "/topic/t.a,/topic/t.b",
    "/queue/q.a,/topic/t.a",
    "/queue/short,/queue/q.a",
    "/queue/routed,/queue/q.b",
    SHORT,
    VIRTUAL_TOPIC,
    ROUTED,
];
const SOURCES: [&str; 8] = [
    "/queue/q.a",
    "/queue/q.a",
    "/queue/q.a",
    "/queue/q.*",
    "/queue/q.a,/queue/q.b",
    "/queue/q.b,/topic/t.a",
    "/topic/t.>",
    VIRTUAL_QUEUE,
];
const DURABLE_SOURCES: [&str; 3] = ["/topic/t.a", "/topic/t.*", "/topic/t.b,/topic/VirtualTopic.v"];
pub const DURABLE_NAMES: [&str; 2] = ["first", "second"];

#[derive(Clone, Debug)]
pub struct TestMessage {
    pub to: &'static str,
    pub colour: &'static str,
    pub priority: u8,
    pub persistent: Option<bool>,
    pub last_value: Option<u8>,
    pub duplicate_id: Option<u8>,
    // The lifetime and the delay are counted in rounds.
    pub lifetime: Option<u64>,
    pub delay: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Interest {
    pub from: &'static str,
    pub selector: Selector,
    pub durable: Option<&'static str>,
    pub prefetch: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Selector {
    #[default]
    Any,
    Colour(&'static str),
    Urgent,
}

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    Ack,
    Nack { rounds: u64 },
}

#[derive(Clone, Debug)]
pub enum Step {
    Send(TestMessage),
    /// Sends the messages in a transaction, which also acknowledges the slot's oldest message if it has one.
    Transact {
        slot: usize,
        messages: Vec<TestMessage>,
        commits: bool,
    },
    /// Starts a consumer in a slot. The slot's previous consumer leaves first.
    Subscribe(usize, Interest),
    Answer {
        slot: usize,
        which: usize,
        answer: Answer,
    },
    Leave {
        slot: usize,
        lost: bool,
    },
    DeleteDurable(&'static str),
    /// A consumer of [`SHORT`] comes, answers and leaves. None stays, because the contract leaves
    /// open whether a consumer or the limit is first to act on an arrival.
    Visit(Vec<Answer>),
    Browse(&'static str, Selector),
    Restart {
        clean: bool,
    },
}

fn colour() -> impl Strategy<Value = &'static str> {
    select(&["red", "green", "blue"])
}

fn selector() -> impl Strategy<Value = Selector> {
    prop_oneof![2 => Just(Selector::Any), 3 => colour().prop_map(Selector::Colour), 1 => Just(Selector::Urgent)]
}

fn answer() -> impl Strategy<Value = Answer> {
    prop_oneof![Just(Answer::Ack), (0..6_u64).prop_map(|rounds| Answer::Nack { rounds })]
}

prop_compose! {
    fn message(may_be_transient: bool)(
        to in select(&TARGETS),
        colour in colour(),
        priority in select(&[0, 4, 4, 4, 7, 9]),
        persistent in select(vec![None, Some(true), Some(!may_be_transient)]),
        last_value in weighted(0.25, 0..3_u8),
        duplicate_id in weighted(0.2, 0..3_u8),
        lifetime in weighted(0.25, 0..20_u64),
        delay in weighted(0.15, 0..8_u64),
    ) -> TestMessage {
        // A message that is both replaced and expired may or may not be dead-lettered, so avoid that case.
        let persistent = persistent.filter(|&asked| !(asked && last_value.is_some()));
        TestMessage { to, colour, priority, persistent, last_value, duplicate_id, lifetime, delay }
    }
}

fn interest() -> impl Strategy<Value = Interest> {
    let source = prop_oneof![
        3 => (select(&SOURCES), Just(None)),
        1 => (select(&DURABLE_SOURCES), select(&DURABLE_NAMES).prop_map(Some)),
    ];
    (source, selector(), select(&[1, 1, 2, 3, 12]))
        .prop_map(|((from, durable), selector, prefetch)| Interest { from, selector, durable, prefetch })
}

/// Generates a run of steps. It has either restarts or transient messages, since a restart may or may not
/// lose one of those.
pub fn steps(restarts: bool) -> impl Strategy<Value = Vec<Step>> {
    use prop::collection::vec;

    let browsed = select(&["/queue/q.a", "/queue/q.b", SHORT, VIRTUAL_QUEUE]);
    let step = prop_oneof![
        16 => message(!restarts).prop_map(Step::Send),
        4 => (0..SLOTS, vec(message(!restarts), 0..8), prop::bool::weighted(0.8))
            .prop_map(|(slot, messages, commits)| Step::Transact { slot, messages, commits }),
        8 => (0..SLOTS, interest()).prop_map(|(slot, interest)| Step::Subscribe(slot, interest)),
        24 => (0..SLOTS, 0..12_usize, answer())
            .prop_map(|(slot, which, answer)| Step::Answer { slot, which, answer }),
        2 => (0..SLOTS, any::<bool>()).prop_map(|(slot, lost)| Step::Leave { slot, lost }),
        1 => select(&DURABLE_NAMES).prop_map(Step::DeleteDurable),
        2 => vec(answer(), 0..4).prop_map(Step::Visit),
        3 => (browsed, selector()).prop_map(|(queue, selector)| Step::Browse(queue, selector)),
        2 * u32::from(restarts) => any::<bool>().prop_map(|clean| Step::Restart { clean }),
    ];
    vec(step, 1..170)
}
