//! Several clients, a store that answers whenever it likes, and crashes at any step.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::sim::{Received, START, Sim};
use crate::model::ConnectionId;
use crate::seeded;

#[derive(Clone, Debug)]
enum Step {
    Send {
        persistent: bool,
        group: u8,
    },
    Schedule {
        delay: u64,
        own_id: bool,
    },
    /// Sends two messages in a transaction.
    SendPair,
    Ack,
    Nack(u64),
    /// Acknowledges in a transaction, and aborts it.
    Abort,
    HangUp,
    Sync,
    Wait(u64),
    Crash {
        synced: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (any::<bool>(), 0..3_u8).prop_map(|(persistent, group)| Step::Send { persistent, group }),
        4 => (0..40_u64, any::<bool>()).prop_map(|(delay, own_id)| Step::Schedule { delay, own_id }),
        2 => Just(Step::SendPair),
        8 => Just(Step::Ack),
        8 => (0..20_u64).prop_map(Step::Nack),
        1 => Just(Step::Abort),
        2 => Just(Step::HangUp),
        16 => Just(Step::Sync),
        6 => (1..10_u64).prop_map(Step::Wait),
        1 => any::<bool>().prop_map(|synced| Step::Crash { synced }),
    ]
}

struct World {
    sim: Sim,
    subscription: String,
    ordered: bool,
    workers: Vec<(ConnectionId, Vec<Received>)>,
    /// Receipts are named after what they confirm.
    confirmed: BTreeSet<Box<str>>,
    /// The id under which each body arrived.
    seen: BTreeMap<String, crate::model::MessageId>,
    not_before: BTreeMap<String, u64>,
}

impl World {
    fn worker(&mut self) -> (ConnectionId, Vec<Received>) {
        let id = self.sim.connect();
        self.sim.submit(id, &self.subscription, "");
        (id, Vec::new())
    }

    fn reconnect_all(&mut self) {
        self.workers = vec![self.worker(), self.worker()];
    }

    fn perform(&mut self, name: &str, who: usize, step: &Step) {
        let (client, out) = &mut self.workers[who];
        let (sim, client) = (&mut self.sim, *client);
        match *step {
            Step::Send { persistent, group } => {
                let receipt = if persistent { format!("receipt:sent {name}") } else { String::new() };
                sim.submit(
                    client,
                    &format!("SEND|destination:a|persistent:{persistent}|JMSXGroupID:{group}|{receipt}"),
                    name,
                );
            }
            Step::Schedule { delay, own_id } => {
                let id = if own_id { format!("schedule-id:{name}") } else { String::new() };
                self.not_before.insert(name.into(), sim.now.since(START).as_millis() as u64 + delay);
                sim.submit(
                    client,
                    &format!("SEND|destination:a|AMQ_SCHEDULED_DELAY:{delay}|receipt:sent {name}|{id}"),
                    name,
                );
            }
            Step::SendPair => {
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
                    &format!("ACK|id:{}|receipt:acked {}", message.ack_id(), message.body()),
                    "",
                );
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
            Step::HangUp => {
                sim.hang_up(client);
                self.workers[who] = self.worker();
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
                self.reconnect_all();
            }
        }
    }

    fn observe(&mut self) {
        for who in 0..self.workers.len() {
            let client = self.workers[who].0;
            assert_eq!(self.sim.client(client).error, None);
            for message in self.sim.take(client) {
                let (body, sent) = (message.body(), &message.delivery.message);
                assert!(
                    !self.confirmed.contains(&*format!("acked {body}")),
                    "{body} came back after its ACK"
                );
                assert!(message.at >= self.not_before.get(&body).copied().unwrap_or(0), "{body} came early");
                let earlier = self.seen.insert(body.clone(), sent.id);
                assert!(
                    earlier.is_none_or(|id| id == sent.id && message.delivery.redelivered),
                    "{body} was doubled"
                );
                for other in self.workers.iter().flat_map(|(_, out)| out).map(|other| &other.delivery.message)
                {
                    assert!(other.id != sent.id, "{body} is out twice");
                    assert!(!self.ordered || other.group != sent.group, "{body} passed another of its group");
                }
                self.workers[who].1.push(message);
            }
            self.confirmed.extend(self.sim.client(client).receipts.drain(..).map(|(receipt, _)| receipt));
        }
    }

    fn drain(&mut self) {
        loop {
            self.sim.advance(100);
            self.observe();
            let Some(who) = self.workers.iter().position(|(_, out)| !out.is_empty()) else { return };
            self.perform("", who, &Step::Ack);
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn nothing_confirmed_is_lost_or_doubled_and_all_drains(
        steps in prop::collection::vec((0..2_usize, step()), 20..250),
        memory in prop::sample::select(vec![0, 8000, 1 << 20]),
        prefetch in 1..6_usize,
        ordered: bool,
    ) {
        let subscription = format!(
            "SUBSCRIBE|destination:a|ack:client-individual|prefetch-count:{prefetch}|redelivery-ordered:{ordered}|redelivery-limit:-1"
        );
        let (workers, confirmed, seen, not_before) = Default::default();
        let mut world = World { sim: Sim::with_memory(memory), subscription, ordered, workers, confirmed, seen, not_before };
        world.reconnect_all();
        for (number, (who, step)) in steps.iter().enumerate() {
            world.perform(&number.to_string(), *who, step);
            world.observe();
        }
        world.drain();

        for name in world.confirmed.iter().filter_map(|receipt| receipt.strip_prefix("sent ")) {
            prop_assert!(world.seen.contains_key(name), "{name} was lost");
        }
        for (name, _) in steps.iter().enumerate().filter(|(_, (_, step))| matches!(step, Step::SendPair)) {
            prop_assert_eq!(world.seen.contains_key(&name.to_string()), world.seen.contains_key(&format!("{name} twin")));
        }
        prop_assert!(world.sim.store_is_empty());
        prop_assert_eq!(world.sim.resident_bytes(), 0);
    }
}
