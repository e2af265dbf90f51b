//! Several clients, a store that answers whenever it likes, and crashes at any step.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use self::steps::{Letter, Step, Taste, WORKERS, step, taste};
use super::header;
use super::sim::{Received, START, Sim};
use crate::model::{ConnectionId, MessageId};
use crate::seeded;

const LARGE_BODY: usize = 33 << 10;
const LIMITING_POLICY: &str = r#"policy = [{ match = "a", max_length = 8, overflow = "dead-letter" }]"#;

struct Worker {
    client: ConnectionId,
    taste: Taste,
    out: Vec<Received>,
}

struct Browser {
    client: ConnectionId,
    /// Confirmed before it began, and not shown yet.
    owed: BTreeSet<String>,
    gone_before: BTreeSet<String>,
}

/// Each message is known by its name, which is its body without the padding.
#[derive(Default)]
struct Ledger {
    letters: BTreeMap<String, Letter>,
    not_before: BTreeMap<String, u64>,
    pairs: Vec<String>,
    confirmed: BTreeSet<String>,
    /// The id under which each arrived.
    seen: BTreeMap<String, MessageId>,
    ack_sent: BTreeSet<String>,
    ack_confirmed: BTreeSet<String>,
    /// A newer last value has been sent.
    superseded: BTreeSet<String>,
    /// Out with another when an exclusive consumer came, which does not wait for their groups.
    overtaken: BTreeSet<String>,
}

struct World {
    sim: Sim,
    ordered: bool,
    /// The queue dead-letters its oldest messages past a length.
    is_limited: bool,
    workers: Vec<Worker>,
    /// They may get messages until the broker comes to their hang-up.
    departed: Vec<ConnectionId>,
    browsers: Vec<Browser>,
    /// Sends all last values, so that they arrive in a known order.
    publisher: ConnectionId,
    ledger: Ledger,
}

fn name_of(message: &Received) -> String {
    let body = message.delivery.message.body.iter();
    body.map(|&byte| char::from(byte)).take_while(|&letter| letter != '.').collect()
}

impl World {
    fn new(memory: usize, ordered: bool, is_limited: bool, tastes: &[Taste]) -> Self {
        let policy = if is_limited { LIMITING_POLICY } else { "" };
        let mut sim = Sim::with_config(&format!("limits.queue_memory = {memory}\n{policy}"));
        let (publisher, (workers, departed, browsers, ledger)) = (sim.connect(), Default::default());
        let mut world = Self { sim, ordered, is_limited, workers, departed, browsers, publisher, ledger };
        tastes.iter().for_each(|&taste| world.hire(taste));
        world
    }

    fn hire(&mut self, taste: Taste) {
        let (client, ordered, Taste { colour, exclusive, prefetch }) =
            (self.sim.connect(), self.ordered, taste);
        let selector = header("selector", colour.map(|colour| format!("colour = {colour}")));
        let head = format!(
            "SUBSCRIBE|destination:a|ack:client-individual|prefetch-count:{prefetch}|activemq.exclusive:{exclusive}\
             |redelivery-ordered:{ordered}|redelivery-limit:-1{selector}"
        );
        self.sim.submit(client, &head, "");
        if exclusive {
            self.ledger.overtaken.extend(self.workers.iter().flat_map(|worker| &worker.out).map(name_of));
        }
        self.workers.push(Worker { client, taste, out: Vec::new() });
    }

    fn perform(&mut self, name: &str, who: usize, step: &Step) {
        let Worker { client, out, .. } = &mut self.workers[who];
        let (sim, ledger, client) = (&mut self.sim, &mut self.ledger, *client);
        match *step {
            Step::Send(letter) => self.send(client, name, letter),
            Step::Schedule { delay, own_id } => {
                let id = header("schedule-id", own_id.then_some(name));
                ledger.not_before.insert(name.into(), sim.now.since(START).as_millis() as u64 + delay);
                let head = format!("SEND|destination:a|AMQ_SCHEDULED_DELAY:{delay}|receipt:sent {name}{id}");
                sim.submit(client, &head, name);
            }
            Step::SendPair => {
                ledger.pairs.push(name.into());
                sim.submit(client, "BEGIN|transaction:x", "");
                for body in [name, &format!("{name} twin")] {
                    sim.submit(client, "SEND|destination:a|transaction:x", body);
                }
                sim.submit(client, &format!("COMMIT|transaction:x|receipt:sent {name}"), "");
            }
            Step::Ack | Step::Nack(_) | Step::Abort if out.is_empty() => {}
            Step::Ack => {
                let message = out.remove(0);
                sim.submit(
                    client,
                    &format!("ACK|id:{}|receipt:acked {}", message.ack_id(), name_of(&message)),
                    "",
                );
                ledger.ack_sent.insert(name_of(&message));
            }
            Step::Nack(delay) => sim.submit(
                client,
                &format!("NACK|id:{}|redelivery-delay:{delay}", out.remove(0).ack_id()),
                "",
            ),
            Step::Abort => {
                for head in ["BEGIN", &format!("ACK|id:{}", out[0].ack_id()), "ABORT"] {
                    sim.submit(client, &format!("{head}|transaction:x"), "");
                }
            }
            Step::HangUp(taste) => {
                sim.hang_up(client);
                self.departed.push(self.workers.remove(who).client);
                self.observe();
                self.hire(taste);
            }
            Step::Browse => {
                let (client, gone_before) = (sim.connect(), ledger.ack_confirmed.clone());
                sim.submit(client, "SUBSCRIBE|destination:a|browser:true", "");
                let owed = ledger.confirmed.iter().filter(|name| ledger.letters.contains_key(*name));
                self.browsers.push(Browser { client, owed: owed.cloned().collect(), gone_before });
            }
            Step::Sync => _ = sim.sync(),
            Step::Wait(millis) => {
                sim.now.0 += millis * 1000;
                sim.turn();
            }
            Step::Crash { synced } => {
                if synced {
                    sim.crash_after_sync()
                } else {
                    sim.crash(0)
                }
                self.publisher = sim.connect();
                self.departed.clear();
                self.browsers.clear();
                std::mem::take(&mut self.workers).into_iter().for_each(|worker| self.hire(worker.taste));
            }
        }
        self.observe();
    }

    fn send(&mut self, client: ConnectionId, name: &str, letter: Letter) {
        let Letter { persistent, colour, group, priority, last_value, lifetime, is_large } = letter;
        let options = [
            header("JMSXGroupID", group),
            header("_AMQ_LVQ_NAME", last_value),
            header("expires", lifetime.map(|lifetime| self.sim.now.millis() + lifetime)),
            header("receipt", persistent.then(|| format!("sent {name}"))),
        ]
        .concat();
        self.sim.submit(
            if last_value.is_some() { self.publisher } else { client },
            &format!(
                "SEND|destination:a|persistent:{persistent}|colour:{colour}|priority:{priority}{options}"
            ),
            &(name.to_owned() + &".".repeat(if is_large { LARGE_BODY } else { 0 })),
        );
        let older = self
            .ledger
            .letters
            .iter()
            .filter(|(_, old)| last_value.is_some() && old.last_value == last_value);
        self.ledger.superseded.extend(older.map(|(name, _)| name.clone()));
        self.ledger.letters.insert(name.into(), letter);
    }

    fn observe(&mut self) {
        for message in self.departed.iter().flat_map(|&client| self.sim.take(client)) {
            self.ledger.seen.insert(name_of(&message), message.delivery.message.id);
        }
        for who in 0..self.workers.len() {
            for message in self.sim.take(self.workers[who].client) {
                self.check_delivery(&message, &self.workers[who]);
                self.ledger.seen.insert(name_of(&message), message.delivery.message.id);
                self.workers[who].out.push(message);
            }
        }
        for id in self.workers.iter().map(|worker| worker.client).chain([self.publisher]) {
            let client = self.sim.client(id);
            assert_eq!(client.error, None);
            for (receipt, _) in client.receipts.drain(..) {
                // Receipts are named after what they confirm.
                match receipt.split_once(' ').unwrap() {
                    ("sent", name) => self.ledger.confirmed.insert(name.into()),
                    (_, name) => self.ledger.ack_confirmed.insert(name.into()),
                };
            }
        }
        self.observe_browsers();
    }

    fn check_delivery(&self, message: &Received, receiver: &Worker) {
        let (name, sent, ledger) = (name_of(message), &message.delivery.message, &self.ledger);
        assert!(!ledger.ack_confirmed.contains(&name), "{name} came back after its ACK");
        assert!(message.at >= ledger.not_before.get(&name).copied().unwrap_or(0), "{name} came early");
        assert!(
            sent.expires.is_none_or(|end| START.millis() + message.at < end.millis()),
            "{name} had expired"
        );
        let earlier = ledger.seen.get(&name);
        assert!(
            earlier.is_none_or(|&id| id == sent.id && message.delivery.redelivered),
            "{name} was doubled"
        );
        assert!(self.may_get(receiver, &name), "{name} went to the wrong consumer");
        for worker in &self.workers {
            for other in &worker.out {
                assert!(other.delivery.message.id != sent.id, "{name} is out twice");
                if other.delivery.message.group == sent.group {
                    assert!(!self.ordered, "{name} passed another of its group");
                    let may_split = sent.group.is_none() || ledger.overtaken.contains(&name_of(other));
                    assert!(may_split || worker.client == receiver.client, "{name} split its group");
                }
            }
        }
    }

    fn may_get(&self, worker: &Worker, name: &str) -> bool {
        let holder = self.workers.iter().find(|worker| worker.taste.exclusive);
        let colour = self.ledger.letters.get(name).map(|letter| letter.colour);
        holder.is_none_or(|holder| holder.client == worker.client)
            && worker.taste.colour.is_none_or(|wanted| Some(wanted) == colour)
    }

    fn observe_browsers(&mut self) {
        let Ledger { letters, seen, superseded, .. } = &self.ledger;
        self.browsers.retain_mut(|browser| {
            for message in self.sim.take(browser.client) {
                if message.delivery.message.headers.get("browser") == Some("end") {
                    let may_have_left = |name| {
                        seen.contains_key(name)
                            || superseded.contains(name)
                            || letters[name].lifetime.is_some()
                    };
                    let missed: Vec<_> = browser.owed.iter().filter(|&name| !may_have_left(name)).collect();
                    assert!(self.is_limited || missed.is_empty(), "a browser missed {missed:?}");
                    return false;
                }
                let name = name_of(&message);
                assert!(!browser.gone_before.contains(&name), "a browser saw {name} after its ACK");
                browser.owed.remove(&name);
            }
            true
        });
    }

    fn acknowledge_all(&mut self) {
        loop {
            self.sim.advance(100);
            self.observe();
            let Some(who) = self.workers.iter().position(|worker| !worker.out.is_empty()) else { return };
            self.perform("", who, &Step::Ack);
        }
    }

    /// The workers take what they may, and then others with no selector take the rest.
    fn drain(&mut self) {
        self.acknowledge_all();
        let is_wanted = |name: &&String| self.workers.iter().any(|worker| self.may_get(worker, name));
        let wanted: BTreeSet<_> = self.ledger.letters.keys().filter(is_wanted).cloned().collect();
        let earlier_acks = std::mem::take(&mut self.ledger.ack_sent);
        for _ in 0..WORKERS {
            self.perform("", 0, &Step::HangUp(Taste { colour: None, exclusive: false, prefetch: 2 }));
        }
        self.acknowledge_all();
        for name in wanted.intersection(&self.ledger.ack_sent) {
            // In the ordered mode, all with no group wait for each other, whatever their colour.
            assert!(self.ordered && self.ledger.letters[name].group.is_none(), "{name} was stuck");
        }
        self.ledger.ack_sent.extend(earlier_acks);
    }

    fn check_outcome(&mut self) {
        let undertaker = self.sim.subscribe("destination:ActiveMQ.DLQ");
        let (ledger, mut dead) = (&self.ledger, BTreeSet::new());
        for name in self.sim.take(undertaker).iter().map(name_of) {
            assert!(
                self.is_limited || ledger.letters[&name].lifetime.is_some(),
                "{name} was dead-lettered for nothing"
            );
            assert!(!ledger.ack_confirmed.contains(&name) && dead.insert(name.clone()), "{name} ended twice");
        }
        for name in &ledger.confirmed {
            let ends = [&ledger.ack_sent, &ledger.superseded, &dead];
            assert!(ends.iter().any(|names| names.contains(name)), "{name} was lost");
        }
        let has_arrived = |name: &str| ledger.seen.contains_key(name) || dead.contains(name);
        for name in &ledger.pairs {
            assert_eq!(has_arrived(name), has_arrived(&format!("{name} twin")), "half of {name} arrived");
        }
        assert!(self.browsers.is_empty(), "a browse did not end");
        assert!(self.sim.store_is_empty());
        assert_eq!(self.sim.resident_bytes(), 0);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn nothing_confirmed_is_lost_or_doubled_and_all_drains(
        steps in prop::collection::vec((0..WORKERS, step()), 1..300),
        tastes in prop::collection::vec(taste(), WORKERS),
        memory in prop::sample::select(vec![1, 8000, 30_000, 1 << 20]),
        ordered in prop::bool::weighted(0.4),
        is_limited in prop::bool::weighted(0.25),
    ) {
        let mut world = World::new(memory, ordered, is_limited, &tastes);
        for (number, (who, step)) in steps.iter().enumerate() {
            world.perform(&number.to_string(), *who, step);
        }
        world.drain();
        world.check_outcome();
    }
}
