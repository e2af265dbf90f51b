//! A ring of three under load, whose links break in every way.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use stomp_spec_tests::poll;

use crate::cable::Cable;
use crate::http::{Http, PASSWORD, user};
use crate::link_to;
use crate::namespace::Network;
use crate::steps::*;

/// The first of each dials the second.
const LINKS: [[usize; 2]; 3] = [[0, 1], [1, 2], [0, 2]];
/// This broker is in the namespace. Its clients have cable 0 to it, and each link has that of its number.
const WALLED: usize = 2;
const BURST: usize = 20;
/// Senders pause while so many copies are on their way.
const MOST_OWED: usize = 3000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut,
    Kill,
    Partition,
    Stop,
}

const FAULTS: [Fault; 5] = [Fault::Cut, Fault::Kill, Fault::Partition, Fault::Kill, Fault::Stop];

/// A message's number, and for a topic's the broker whose durable subscription it is for.
type Due = (usize, Option<usize>);

#[derive(Default)]
struct Ledger {
    addresses: [Option<SocketAddr>; 3],
    next_number: usize,
    /// Confirmed to the sender, and not yet acknowledged.
    owed: BTreeSet<Due>,
    /// So many of those may be waiting for a broken link.
    held_up: usize,
    acknowledged: BTreeSet<Due>,
    /// Its ACK has been confirmed.
    done: BTreeSet<Due>,
}

#[derive(Default)]
struct Load {
    ledger: Mutex<Ledger>,
    is_sending: AtomicBool,
    is_over: AtomicBool,
}

impl Load {
    /// Runs `session` on one connection after another.
    fn keep_up(
        self: &Arc<Self>,
        broker: usize,
        session: fn(&Self, usize, Client) -> Option<()>,
    ) -> JoinHandle<()> {
        let load = self.clone();
        thread::spawn(move || {
            while !load.is_over.load(Ordering::Relaxed) {
                load.connect(broker).and_then(|client| session(&load, broker, client));
                thread::sleep(Duration::from_millis(10));
            }
        })
    }

    fn hold_up(&self, count: fn(&Ledger) -> usize) {
        let mut ledger = self.ledger.lock().unwrap();
        ledger.held_up = count(&ledger);
    }

    fn connect(&self, broker: usize) -> Option<Client> {
        let address = self.ledger.lock().unwrap().addresses[broker]?;
        let mut client = Client::over(TcpStream::connect(address).ok()?);
        client.write_unless_closed([Frame::connect(Version::V1_2)
            .with_login("app", PASSWORD)
            .with("client-id", "app")])?;
        client.frame_unless_closed().filter(|frame| frame.command == "CONNECTED").map(|_| client)
    }

    /// To the topic, and to a queue that only the other brokers have consumers for.
    fn send(&self, broker: usize, mut client: Client) -> Option<()> {
        let mut ledger = self.ledger.lock().unwrap();
        while self.is_sending.load(Ordering::Relaxed) && ledger.owed.len() < ledger.held_up + MOST_OWED {
            let numbers = ledger.next_number..ledger.next_number + BURST;
            ledger.next_number = numbers.end;
            drop(ledger);
            let is_news = |number: usize| number.is_multiple_of(4);
            client.write_unless_closed(numbers.clone().map(|number| {
                let destination =
                    if is_news(number) { TOPIC.into() } else { format!("/queue/from.{broker}") };
                numbered(&destination, number, if number % 97 == 0 { 100_000 } else { 200 })
                    .with("receipt", number)
            }))?;
            for number in numbers {
                client.frame_unless_closed().filter(|frame| frame.command == "RECEIPT")?;
                let takers = if is_news(number) { &[Some(0), Some(1), Some(2)][..] } else { &[None] };
                let Ledger { owed, acknowledged, .. } = &mut *self.ledger.lock().unwrap();
                owed.extend(
                    takers.iter().map(|&taker| (number, taker)).filter(|due| !acknowledged.contains(due)),
                );
            }
            thread::sleep(Duration::from_millis(10));
            ledger = self.ledger.lock().unwrap();
        }
        None
    }

    fn consume(&self, broker: usize, mut client: Client) -> Option<()> {
        let queues =
            Frame::subscribe(&format!("/queue/from.{},/queue/from.{}", (broker + 1) % 3, (broker + 2) % 3));
        let subscriptions = [queues, subscribe_durably(ARCHIVE, TOPIC)];
        client.write_unless_closed(
            subscriptions.map(|it| it.with("ack", "client-individual").with(PREFETCH, 50)),
        )?;
        let mut unconfirmed = std::collections::VecDeque::new();
        loop {
            let frame = client.frame_unless_closed().filter(|frame| frame.command != "ERROR")?;
            let mut ledger = self.ledger.lock().unwrap();
            if frame.command == "RECEIPT" {
                let due = unconfirmed.pop_front().unwrap();
                assert!(ledger.done.insert(due), "{due:?} was taken twice");
                continue;
            }
            let due = (number_of(&frame), (&frame["destination"] == TOPIC).then_some(broker));
            assert!(!ledger.done.contains(&due), "{due:?} has come again");
            ledger.owed.remove(&due);
            ledger.acknowledged.insert(due);
            drop(ledger);
            unconfirmed.push_back(due);
            client.write_unless_closed([client.ack_for(&frame).with("receipt", "r")])?;
        }
    }
}

struct Ring {
    brokers: [Broker; 3],
    cables: [Cable; 3],
    network: Network,
    load: Arc<Load>,
}

impl Ring {
    fn start() -> Self {
        let (network, cables) = (Network::new(3), LINKS.map(|_| Cable::loose()));
        let brokers = [0, 1, 2].map(|broker| {
            let dialled = LINKS.iter().zip(&cables).filter(|([from, _], _)| *from == broker);
            let links = dialled
                .map(|(_, cable)| link_to(cable.address, &format!("user = 'app'\npassword = '{PASSWORD}'")));
            let config =
                format!("{LITTLE_MEMORY}\n{}{}", user("app", "admin = true"), String::from_iter(links));
            let walled = ["serve", "--listen=0.0.0.0:0", "--http=0.0.0.0:0", "--log-format=json"];
            let launch = match broker {
                WALLED => Launch::bare().under(&["ip", "netns", "exec", &network.namespace]).args(&walled),
                _ => Launch::on_free_port(),
            };
            launch.config(&config).start()
        });
        let ring = Self { brokers, cables, network, load: Arc::default() };
        ring.mend();
        ring
    }

    fn address(&self, broker: usize, protocol: &str, cable: usize) -> SocketAddr {
        let own = self.brokers[broker].address_of(protocol);
        if broker == WALLED {
            SocketAddr::new(self.network.far_end(cable).parse().unwrap(), own.port())
        } else {
            own
        }
    }

    fn http(&self, broker: usize) -> Http {
        Http::at(self.address(broker, "HTTP", 0)).by("app")
    }

    fn await_links_up(&self, broker: usize, count: usize) {
        let up = || {
            self.http(broker).view("links").as_array().unwrap().iter().filter(|it| it["up"] == true).count()
        };
        poll(&format!("broker {broker} to have {count} links"), || (up() == count).then_some(()));
    }

    fn mend(&self) {
        for (link, [_, to]) in LINKS.into_iter().enumerate() {
            self.network.plug(link, true);
            self.cables[link].lead_to(self.address(to, "STOMP", link));
        }
        self.load.ledger.lock().unwrap().addresses =
            [0, 1, 2].map(|broker| Some(self.address(broker, "STOMP", 0)));
        (0..3).for_each(|broker| self.await_links_up(broker, 2));
    }

    fn await_progress(&self, random: &mut Rng) {
        let done = || self.load.ledger.lock().unwrap().done.len();
        let goal = done() + random.usize(50..500);
        poll("messages to be taken", || (done() >= goal).then_some(()));
    }

    fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let (victim, walled_link) = (random.usize(..3), random.usize(1..3));
        match fault {
            Fault::Cut => {
                self.cables[victim].cut();
                self.await_links_up(LINKS[victim][0], 1);
            }
            Fault::Partition => {
                self.network.plug(walled_link, false);
                LINKS[walled_link].into_iter().for_each(|broker| self.await_links_up(broker, 1));
            }
            Fault::Kill | Fault::Stop => {
                // Another test's broker could get the port.
                self.load.ledger.lock().unwrap().addresses[victim] = None;
                match fault {
                    Fault::Kill => self.brokers[victim].kill(),
                    _ => assert!(self.brokers[victim].terminate().success()),
                }
                LINKS
                    .iter()
                    .zip(&self.cables)
                    .filter(|([_, to], _)| *to == victim)
                    .for_each(|(_, cable)| cable.cut());
                return self.brokers[victim].start_again();
            }
        }
        // The rest of the ring goes on.
        self.load.hold_up(|ledger| ledger.owed.len());
        self.await_progress(random);
        self.load.hold_up(|_| 0);
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
#[ignore = "needs root and iproute2 for a network namespace"]
fn each_confirmed_message_is_taken_once_however_links_break() {
    let (mut ring, mut random) = (Ring::start(), Rng::with_seed(setting("CRASH_SEED", 1)));
    let load = ring.load.clone();
    let mut clients = Vec::from_iter((0..3).map(|broker| load.keep_up(broker, Load::consume)));
    (0..3).for_each(|broker| _ = ring.http(broker).await_view("overview", "/subscriptions", 1));
    // Each broker has then heard of each durable subscription.
    for (from, to) in (0..3).flat_map(|from| [(from, (from + 1) % 3), (from, (from + 2) % 3)]) {
        let ([mut sender, mut consumer], queue) =
            ([from, to].map(|at| load.connect(at).unwrap()), new_queue());
        consumer.subscribe(&queue, "auto");
        sender.send_all(&queue, &["heard"]);
        consumer.expect(["heard"]);
    }

    load.is_sending.store(true, Ordering::Relaxed);
    clients.extend((0..3).map(|broker| load.keep_up(broker, Load::send)));
    for fault in FAULTS.into_iter().cycle().take(setting("LINK_ROUNDS", 5) as usize) {
        ring.await_progress(&mut random);
        ring.suffer(fault, &mut random);
        ring.mend();
    }
    load.is_sending.store(false, Ordering::Relaxed);
    poll("all that was confirmed to arrive", || load.ledger.lock().unwrap().owed.is_empty().then_some(()));
    (0..3).for_each(|broker| _ = ring.http(broker).await_view("overview", "/contents/size", 0));

    load.is_over.store(true, Ordering::Relaxed);
    ring.brokers.iter_mut().for_each(Broker::kill);
    clients.into_iter().for_each(|client| client.join().unwrap());
    let ledger = load.ledger.lock().unwrap();
    assert_eq!(ledger.owed.first(), None, "a confirmed message is lost");
    println!("{} messages sent, {} copies taken", ledger.next_number, ledger.done.len());
}
