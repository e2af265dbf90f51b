//! Senders and consumers, each on a thread, that work until the broker dies.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use stomp_spec_tests::{Client, Frame};

use super::connect;
use super::ledger::{Effect, Journal};
use super::letters::{Inbox, Item, Letter, Reader, post};

pub const SENDERS: u64 = 2;
/// Of a retry, and of a job for [`Inbox::Tasks`].
pub const LONGEST_DELAY: Duration = Duration::from_millis(20);

pub struct Plan {
    pub round: u64,
    /// Otherwise some consumers stay away, and let a backlog grow.
    pub drains: bool,
    pub largest_body: usize,
}

pub struct Load {
    clients: Vec<JoinHandle<Journal>>,
    sent: Arc<AtomicUsize>,
}

impl Load {
    pub fn start(address: SocketAddr, Plan { round, drains, largest_body }: Plan, random: &mut Rng) -> Self {
        let (mut clients, sent) = (Vec::new(), Arc::<AtomicUsize>::default());
        for inbox in Inbox::ALL {
            let attendance = match inbox {
                Inbox::Archive | Inbox::Schedule => 0.15,
                _ if drains => 1.0,
                _ => 0.5,
            };
            if random.f64() < attendance {
                let mut connection = Connection::new(address, random.fork());
                inbox.open(&mut connection.client, random.usize(100..1000));
                clients.push(connection.run(move |connection| consume(connection, inbox)));
            }
        }
        for sender in 0..SENDERS {
            let (first, sent) = (Letter { sender, number: round << 32, size: 0 }, sent.clone());
            let connection = Connection::new(address, random.fork());
            clients.push(connection.run(move |connection| send(connection, first, largest_body, &sent)));
        }
        Self { clients, sent }
    }

    /// How many of the senders' steps have been confirmed.
    pub fn sent(&self) -> usize {
        assert!(!self.clients.iter().any(JoinHandle::is_finished), "a client stopped before the crash");
        self.sent.load(Relaxed)
    }

    pub fn finish(self) -> Vec<Journal> {
        self.clients.into_iter().map(|client| client.join().expect("a client found a fault")).collect()
    }
}

/// Frames that take effect together or not at all.
struct Step {
    frames: Vec<Frame>,
    effects: Vec<Effect>,
}

impl Step {
    fn new(frame: Frame, effects: impl IntoIterator<Item = Effect>) -> Self {
        Self { frames: vec![frame], effects: effects.into_iter().collect() }
    }

    fn post(inbox: Inbox, letter: Letter) -> Self {
        let (frame, items) = post(inbox, letter);
        Self::new(frame, items.into_iter().map(Effect::Add))
    }

    fn committed(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::new(Frame::begin("t"), []);
        for part in parts {
            whole.frames.extend(part.frames.into_iter().map(|frame| frame.within("t")));
            whole.effects.extend(part.effects);
        }
        whole.frames.push(Frame::commit("t"));
        whole
    }

    fn aborted(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut frames = Self::committed(parts).frames;
        *frames.last_mut().unwrap() = Frame::abort("t");
        Self { frames, effects: Vec::new() }
    }
}

/// Its methods return `None` once the broker has gone.
struct Connection {
    client: Client,
    journal: Journal,
    random: Rng,
}

impl Connection {
    fn new(address: SocketAddr, random: Rng) -> Self {
        Self { client: connect(address), journal: Journal::default(), random }
    }

    fn run(mut self, work: impl FnOnce(&mut Self) -> Option<()> + Send + 'static) -> JoinHandle<Journal> {
        thread::spawn(move || {
            work(&mut self);
            // A write can fail while receipts still wait to be read.
            while self.receive().is_some() {}
            self.journal
        })
    }

    fn ask(&mut self, Step { mut frames, effects }: Step, wants_receipt: bool) -> Option<()> {
        self.journal.steps.push(effects);
        if wants_receipt {
            let last = frames.pop().unwrap();
            frames.push(last.with("receipt", self.journal.steps.len()));
        }
        self.client.write_unless_closed(frames)
    }

    fn receive(&mut self) -> Option<Frame> {
        let frame = self.client.frame_unless_closed()?;
        match frame.command.as_str() {
            "RECEIPT" => self.journal.confirmed = frame.number("receipt-id") as usize,
            "ERROR" => println!("{frame:?}"),
            _ => {}
        }
        Some(frame)
    }
}

fn send(
    connection: &mut Connection,
    mut letter: Letter,
    largest_body: usize,
    sent: &AtomicUsize,
) -> Option<()> {
    loop {
        let burst = connection.random.usize(1..16);
        for left in (0..burst).rev() {
            let random = &mut connection.random;
            let (kind, parts, wants_receipt) = (random.u8(..20), random.usize(2..6), random.bool());
            let mut next = || {
                letter = Letter { number: letter.number + 1, size: any_size(largest_body, random), ..letter };
                any_send(letter, random)
            };
            let step = match kind {
                0 => Step::aborted((0..parts).map(|_| next())),
                1..5 => Step::committed((0..parts).map(|_| next())),
                _ => next(),
            };
            connection.ask(step, wants_receipt || left == 0)?;
        }
        while connection.journal.confirmed < connection.journal.steps.len() {
            connection.receive()?;
        }
        sent.fetch_add(burst, Relaxed);
    }
}

fn any_send(letter: Letter, random: &mut Rng) -> Step {
    // What stays for long is small, so that the store often takes far more space than it needs.
    let small = Letter { size: letter.size % 4000, ..letter };
    match random.u8(..20) {
        0 => Step::post(Inbox::Archive, small),
        1 => Step::post(Inbox::Schedule, small),
        2..5 => {
            let job = letter.to(Inbox::Tasks.destination()).with("AMQ_SCHEDULED_DELAY", any_delay(random));
            Step::new(job, [Effect::Add((Inbox::Tasks, letter))])
        }
        5..7 => Step::post(Inbox::Tasks, letter),
        7..12 => Step::post(Inbox::Billing, letter),
        _ => Step::post(Inbox::Orders, letter),
    }
}

fn any_size(largest_body: usize, random: &mut Rng) -> usize {
    let largest = match random.u32(..1000) {
        0..50 => 0,
        50..600 => 300,
        600..900 => 20_000,
        900..990 => 150_000,
        990..999 => 1 << 20,
        _ => largest_body,
    };
    random.usize(..=largest)
}

fn any_delay(random: &mut Rng) -> u128 {
    random.u128(1..=LONGEST_DELAY.as_millis())
}

fn consume(connection: &mut Connection, inbox: Inbox) -> Option<()> {
    // With nothing left to take, it waits for the crash however long that is.
    connection.client.socket().set_read_timeout(None).unwrap();
    let (mut reader, mut finished) = (Reader::new(inbox), BTreeSet::new());
    loop {
        let message = connection.receive()?;
        if message.command != "MESSAGE" {
            continue;
        }
        let (item, failures) = reader.read(&message);
        assert!(!finished.contains(&item), "delivered twice: {item:?}");
        let step = any_answer(connection, &message, item, failures);
        if !matches!(step.effects[..], [Effect::Fail(..)]) {
            finished.insert(item);
        }
        // A few stay unacknowledged, and leave holes in what is stored.
        if connection.random.u8(..50) > 0 {
            let wants_receipt = connection.random.bool();
            connection.ask(step, wants_receipt)?;
        }
    }
}

fn any_answer(connection: &mut Connection, message: &Frame, item: Item, failures: u64) -> Step {
    let (Connection { client, random, .. }, (inbox, letter)) = (connection, item);
    let removal = Step::new(inbox.removal(client, message), [Effect::Remove(item)]);
    match (inbox, random.u8(..10)) {
        (Inbox::Orders, 0..2) => Step::committed([removal, Step::post(Inbox::Tasks, letter)]),
        (Inbox::Tasks, 0..4) => {
            let nack = client.nack_for(message).with("redelivery-delay", any_delay(random));
            Step::new(nack, [Effect::Fail(item, failures + 1)])
        }
        (Inbox::Tasks, 4) => {
            let nack = client.nack_for(message).with("requeue", false);
            Step::new(nack, [Effect::Remove(item), Effect::Add((Inbox::DeadLetters, letter))])
        }
        (_, 9) => Step::committed([removal]),
        _ => removal,
    }
}
