//! Random traffic through networks of each shape, while links break and brokers crash.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::mesh::Mesh;
use crate::broker::tests::sim::{Received, Sim};
use crate::model::ConnectionId;

const SHAPES: [&[[usize; 2]]; 6] = [
    &[[0, 1]],
    &[[0, 1], [1, 2], [2, 3]],
    &[[1, 0], [2, 0], [0, 3]],
    &[[0, 1], [1, 0], [1, 2]],
    &[[0, 1], [1, 2], [2, 0]],
    &[[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [1, 3]],
];
/// The first this many of [`SHAPES`] are trees, with only one route between any two brokers.
const TREES: usize = 4;
const QUEUES: [&str; 2] = ["a", "b"];
const SEEDS_THAT_HAVE_FAILED: [u64; 1] = [5212];
const STEPS: usize = 1500;

/// A queue or subscription that has to get each of its messages exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Recipient {
    Queue(&'static str),
    /// The durable subscription on this broker.
    Durable(usize),
}

/// One copy of a message: its recipient, and the number in its body.
type MessageCopy = (Recipient, usize);

struct Client {
    broker: usize,
    id: ConnectionId,
    /// `None` for a sender.
    recipient: Option<Recipient>,
    unacknowledged: Vec<Received>,
}

struct Storm {
    rng: Rng,
    mesh: Mesh,
    links: &'static [[usize; 2]],
    is_tree: bool,
    clients: Vec<Client>,
    /// For each message by its number, the broker that it was sent to and its recipients.
    sent: Vec<(usize, Vec<Recipient>)>,
    /// The copies whose SEND has had its receipt.
    owed: BTreeSet<MessageCopy>,
    /// The copies that have been delivered, and not given back.
    out: BTreeSet<MessageCopy>,
    /// The copies for which an ACK has been sent.
    acknowledged: BTreeSet<MessageCopy>,
    /// The copies whose ACK has had its receipt.
    done: BTreeSet<MessageCopy>,
    /// The numbers that each recipient has got from each origin broker, for checking their order.
    seen: BTreeMap<(Recipient, usize), BTreeSet<usize>>,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let (mut rng, shape) = (Rng::with_seed(seed), seed as usize % SHAPES.len());
        let memory = rng.choice([1, 8000, 1 << 24]).unwrap();
        let policy = "{ match = '/queue/>', redelivery = { limit = -1, delay = 0 } }";
        let policies = format!("policy = [{policy}, {}]", policy.replace("queue", "topic"));
        let config = format!("limits.queue_memory = {memory}\n{policies}");
        let mut storm = Self {
            rng,
            mesh: Mesh::with_config(SHAPES[shape], &config),
            links: SHAPES[shape],
            is_tree: shape < TREES,
            clients: Vec::new(),
            sent: Vec::new(),
            owed: BTreeSet::new(),
            out: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            done: BTreeSet::new(),
            seen: BTreeMap::new(),
        };
        storm.brokers().for_each(|broker| storm.subscribe(broker, Recipient::Durable(broker), ""));
        storm.mesh.settle();
        storm
    }

    fn brokers(&self) -> std::ops::Range<usize> {
        0..self.mesh.sims.len()
    }

    fn step(&mut self) {
        let (broker, side) = (self.rng.usize(self.brokers()), self.rng.usize(..2));
        // Choose among the newest wires, since the older ones have been replaced.
        let wire =
            self.mesh.wires.len() - 1 - self.rng.usize(..self.mesh.wires.len().min(2 * self.links.len()));
        let client = self.rng.choice(0..self.clients.len());
        match self.rng.usize(..200) {
            0..24 => self.send(broker),
            24..90 => self.work_wires(),
            90..130 => _ = self.mesh[broker].sync(),
            130..160 => client.into_iter().for_each(|client| self.acknowledge(client)),
            160..175 => self.mesh.pass(self.rng.u64(..8)),
            175..180 => {
                let selector = self.rng.choice(["", "", "|selector:odd = 1"]).unwrap();
                self.subscribe(broker, Recipient::Queue(QUEUES[side]), selector);
            }
            180..183 => self.subscribe(broker, Recipient::Durable(broker), ""),
            183..187 => client.into_iter().for_each(|client| self.leave(client)),
            187 => self.mesh.cut(wire),
            188..193 if !self.mesh.is_whole(wire) => self.mesh.notice(wire, side),
            193..199 => self.reconnect(),
            199 => self.take_down(broker),
            _ => {}
        }
        self.observe();
    }

    fn work_wires(&mut self) {
        for (wire, side) in self.mesh.sides() {
            let most = self.rng.choice([0, 0, 1, 3, usize::MAX]).unwrap();
            self.mesh.carry(wire, side, most);
        }
    }

    fn reconnect(&mut self) {
        for &link in self.links {
            let is_it = |&wire: &usize| self.mesh.wires[wire].ends.iter().map(|end| end.broker).eq(link);
            if !(0..self.mesh.wires.len()).filter(is_it).any(|wire| self.mesh.is_whole(wire)) {
                self.mesh.plug(link);
            }
        }
    }

    fn send(&mut self, broker: usize) {
        let known = self.clients.iter().find(|client| client.broker == broker && client.recipient.is_none());
        let id = known.map(|client| client.id).unwrap_or_else(|| self.connect(broker, None));
        let (destination, targets) = match QUEUES.get(self.rng.usize(..3)) {
            Some(&queue) => (queue, vec![Recipient::Queue(queue)]),
            None => ("/topic/t", self.brokers().map(Recipient::Durable).collect()),
        };
        let number = self.sent.len();
        let head = format!("SEND|destination:{destination}|odd:{}|receipt:{number}", number % 2);
        self.sent.push((broker, targets));
        self.mesh[broker].submit(id, &head, &number.to_string());
    }

    fn connect(&mut self, broker: usize, recipient: Option<Recipient>) -> ConnectionId {
        let id = self.mesh[broker].connect();
        self.clients.push(Client { broker, id, recipient, unacknowledged: Vec::new() });
        id
    }

    fn subscribe(&mut self, broker: usize, recipient: Recipient, selector: &str) {
        let source = match recipient {
            Recipient::Queue(name) => format!("destination:{name}{selector}"),
            Recipient::Durable(_)
                if self.clients.iter().any(|client| client.recipient == Some(recipient)) =>
            {
                return;
            }
            Recipient::Durable(_) => super::DURABLE.into(),
        };
        let (id, prefetch) = (self.connect(broker, Some(recipient)), self.rng.usize(1..6));
        let head = format!("SUBSCRIBE|id:s|{source}|ack:client-individual|prefetch-count:{prefetch}");
        self.mesh[broker].submit(id, &head, "");
    }

    fn acknowledge(&mut self, client: usize) {
        let Client { broker, id, recipient: Some(recipient), unacknowledged } = &mut self.clients[client]
        else {
            return;
        };
        for message in unacknowledged.drain(..) {
            let copy = (*recipient, message.body().parse().unwrap());
            self.acknowledged.insert(copy);
            self.mesh[*broker].submit(*id, &format!("ACK|id:{}|receipt:{}", message.ack_id(), copy.1), "");
        }
    }

    /// Lets a client wait for its receipts, and then drops its connection.
    fn leave(&mut self, client: usize) {
        let Client { broker, id, .. } = self.clients[client];
        self.mesh[broker].settle();
        self.observe();
        self.forget(client);
        self.mesh[broker].hang_up(id);
    }

    fn forget(&mut self, client: usize) {
        let Client { recipient, unacknowledged, .. } = self.clients.remove(client);
        for message in unacknowledged {
            self.out.remove(&(recipient.unwrap(), message.body().parse().unwrap()));
        }
    }

    fn take_down(&mut self, broker: usize) {
        while let Some(client) = self.clients.iter().position(|client| client.broker == broker) {
            self.forget(client);
        }
        let ends: [fn(&mut Sim); 3] = [|sim| sim.crash(0), Sim::crash_after_sync, Sim::restart];
        self.mesh.take_down(broker, self.rng.choice(ends).unwrap());
    }

    fn observe(&mut self) {
        for Client { broker, id, recipient, unacknowledged } in &mut self.clients {
            let client = self.mesh[*broker].client(*id);
            assert_eq!(client.error, None);
            for number in client.receipts.drain(..).map(|(id, _)| id.parse::<usize>().unwrap()) {
                match *recipient {
                    Some(recipient) => {
                        assert!(self.done.insert((recipient, number)), "{number} is done twice")
                    }
                    None => {
                        self.owed.extend(self.sent[number].1.iter().map(|&recipient| (recipient, number)))
                    }
                }
            }
            for message in client.messages.drain(..) {
                let copy @ (recipient, number) =
                    (recipient.unwrap(), message.body().parse::<usize>().unwrap());
                assert!(!self.done.contains(&copy), "{copy:?} has returned");
                // A message may come again if a crash has lost its ACK.
                let is_retracted = self.acknowledged.remove(&copy);
                assert!(self.out.insert(copy) || is_retracted, "{copy:?} is with two consumers");
                let seen = self.seen.entry((recipient, self.sent[number].0)).or_default();
                if seen.insert(number) && self.is_tree && matches!(recipient, Recipient::Durable(_)) {
                    assert_eq!(seen.last(), Some(&number), "{copy:?} has been overtaken");
                }
                unacknowledged.push(message);
            }
        }
    }

    /// Repairs all links, gives each recipient one consumer, and checks that every confirmed message reaches
    /// it.
    fn drain(&mut self) {
        (0..self.clients.len()).rev().for_each(|client| self.leave(client));
        // A broker that has restarted is refused while the others think that its last run is still there.
        for _ in 0..2 {
            for wire in 0..self.mesh.wires.len() {
                if !self.mesh.is_whole(wire) {
                    self.mesh.unplug(wire);
                }
            }
            self.mesh.settle();
            self.reconnect();
            self.mesh.settle();
        }
        for queue in QUEUES {
            let broker = self.rng.usize(self.brokers());
            self.subscribe(broker, Recipient::Queue(queue), "");
        }
        self.brokers().for_each(|broker| self.subscribe(broker, Recipient::Durable(broker), ""));
        loop {
            self.mesh.settle();
            self.observe();
            if self.clients.iter().all(|client| client.unacknowledged.is_empty()) {
                break;
            }
            (0..self.clients.len()).for_each(|client| self.acknowledge(client));
        }
        assert_eq!(self.mesh.held(), vec![0; self.brokers().len()], "messages are stuck");
        assert_eq!(self.owed.difference(&self.acknowledged).next(), None, "a confirmed message is lost");
    }
}

#[test]
fn each_confirmed_message_is_taken_once_whatever_breaks() {
    let seeds = std::env::var("NETWORK_SEEDS").unwrap_or_else(|_| "0..18".into());
    let (first, end) = seeds.split_once("..").expect("NETWORK_SEEDS is like 0..100");
    let seeds = Vec::from_iter((first.parse().unwrap()..end.parse().unwrap()).chain(SEEDS_THAT_HAVE_FAILED));
    let (mut confirmed, mut crossings) = (0, 0);
    for &seed in &seeds {
        let outcome = std::panic::catch_unwind(|| {
            let mut storm = Storm::new(seed);
            (0..STEPS).for_each(|_| storm.step());
            storm.drain();
            (storm.owed.len(), storm.mesh.crossings)
        });
        let (owed, crossed) = outcome.unwrap_or_else(|_| panic!("with seed {seed}"));
        (confirmed, crossings) = (confirmed + owed, crossings + crossed);
    }
    println!("{} seeds: {confirmed} confirmed copies, {crossings} crossings", seeds.len());
    assert!(crossings > 100 * seeds.len());
}
