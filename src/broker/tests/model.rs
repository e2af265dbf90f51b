//! One queue and one consumer, against a model that keeps everything in a list.

use proptest::prelude::*;

use super::sim::{Received, Sim};
use crate::seeded;

const LIMIT: u32 = 2;

#[derive(Clone, Debug)]
enum Step {
    Send { group: Option<u8>, delay: Option<u64> },
    Ack(usize),
    Nack(usize, u64),
    Wait(u64),
    Reconnect { lost: bool },
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (prop::option::of(0..3_u8), prop::option::weighted(0.2, 1..50_u64)).prop_map(|(group, delay)| Step::Send { group, delay }),
        3 => any::<usize>().prop_map(Step::Ack),
        4 => (any::<usize>(), 0..50_u64).prop_map(|(which, delay)| Step::Nack(which, delay)),
        3 => (1..30_u64).prop_map(Step::Wait),
        1 => any::<bool>().prop_map(|lost| Step::Reconnect { lost }),
        1 => Just(Step::Crash),
    ]
}

#[derive(Clone, Debug)]
struct Item {
    name: String,
    group: Option<u8>,
    failures: u32,
    due: u64,
    state: State,
    /// Whether it has its last attempt alone on the connection.
    is_suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Fresh,
    Out,
    Returned,
    Retry,
}

#[derive(Default)]
struct Model {
    now: u64,
    jobs: Vec<Item>,
    queue: Vec<Item>,
    dead: Vec<String>,
}

impl Model {
    /// Delivers what the consumer should get now, and returns each message's name and number of failures.
    fn deliver(&mut self, prefetch: usize, ordered: bool) -> Vec<(String, u32)> {
        self.jobs.sort_by_key(|job| job.due);
        self.queue.extend(self.jobs.extract_if(.., |job| job.due <= self.now));
        let mut delivered = Vec::new();
        while self.queue.iter().filter(|item| item.state == State::Out).count() < prefetch
            && !self.queue.iter().any(|item| item.state == State::Out && item.is_suspect)
            && let Some(index) = self.next(ordered)
        {
            let item = &mut self.queue[index];
            item.state = State::Out;
            delivered.push((item.name.clone(), item.failures));
        }
        delivered
    }

    /// The index of the next message: the older of the first due retry and the first returned message, or
    /// else the first fresh one.
    fn next(&self, ordered: bool) -> Option<usize> {
        let all = |state| {
            self.queue.iter().enumerate().filter(move |&(index, item)| {
                let is_behind_its_group = self.queue[..index].iter().any(|other| other.group == item.group);
                item.state == state && item.due <= self.now && !(ordered && is_behind_its_group)
            })
        };
        let ahead =
            all(State::Retry).min_by_key(|(_, item)| item.due).into_iter().chain(all(State::Returned));
        ahead.min_by_key(|&(index, _)| index).or(all(State::Fresh).next()).map(|(index, _)| index)
    }

    fn fail(&mut self, name: &str, due: u64) {
        let item = self.queue.iter_mut().find(|item| item.name == name).unwrap();
        (item.failures, item.due, item.state) = (item.failures + 1, due, State::Retry);
        self.dead.extend(self.queue.extract_if(.., |item| item.failures > LIMIT).map(|item| item.name));
    }

    /// Counts a lost connection against `name`, which was its oldest message.
    fn charge(&mut self, name: &str, was_alone: bool) {
        let item = self.queue.iter_mut().find(|item| item.name == name).unwrap();
        let is_new_suspect = !was_alone && item.failures + 1 >= LIMIT && !item.is_suspect;
        item.is_suspect |= is_new_suspect;
        if !is_new_suspect || item.failures < LIMIT {
            self.fail(name, 0);
        }
    }

    fn disconnect(&mut self, crashed: bool) {
        for item in &mut self.queue {
            item.is_suspect &= !crashed;
            item.state = match item.state {
                _ if crashed && item.failures > 0 => State::Retry,
                _ if crashed => State::Fresh,
                State::Out => State::Returned,
                other => other,
            };
        }
    }
}

fn check(steps: &[Step], memory: usize, prefetch: usize, ordered: bool) {
    let subscription = format!(
        "destination:a|ack:client-individual|prefetch-count:{prefetch}|redelivery-ordered:{ordered}|redelivery-limit:{LIMIT}"
    );
    let (mut sim, mut model, mut out) =
        (Sim::with_memory(memory), Model { now: 1, ..Model::default() }, Vec::<Received>::new());
    let mut client = sim.subscribe(&subscription);
    for (number, step) in steps.iter().enumerate() {
        let mut expected = Vec::new();
        match *step {
            Step::Send { group, delay } => {
                let group_header = group.map(|group| format!("|JMSXGroupID:{group}")).unwrap_or_default();
                let delay_header =
                    delay.map(|delay| format!("|AMQ_SCHEDULED_DELAY:{delay}")).unwrap_or_default();
                sim.send(&format!("destination:a{group_header}{delay_header}"), &number.to_string());
                let item = Item {
                    name: number.to_string(),
                    group,
                    failures: 0,
                    due: model.now + delay.unwrap_or(0),
                    state: State::Fresh,
                    is_suspect: false,
                };
                if delay.is_some() { model.jobs.push(item) } else { model.queue.push(item) }
            }
            Step::Ack(_) | Step::Nack(..) if out.is_empty() => {}
            Step::Ack(which) => {
                let message = out.remove(which % out.len());
                sim.ack(client, &message);
                model.queue.retain(|item| item.name != message.body());
            }
            Step::Nack(which, delay) => {
                let message = out.remove(which % out.len());
                sim.nack(client, &message, &format!("redelivery-delay:{delay}"));
                model.fail(&message.body(), model.now + delay);
            }
            Step::Wait(millis) => {
                sim.advance(millis);
                for _ in 0..millis {
                    model.now += 1;
                    expected.extend(model.deliver(prefetch, ordered));
                }
            }
            Step::Reconnect { .. } | Step::Crash => {
                match step {
                    Step::Reconnect { lost: true } => {
                        sim.hang_up(client);
                        out.first().inspect(|oldest| model.charge(&oldest.body(), out.len() == 1));
                    }
                    Step::Reconnect { lost: false } => _ = sim.request(client, "DISCONNECT", ""),
                    _ => sim.crash(0),
                }
                out.clear();
                model.disconnect(matches!(step, Step::Crash));
                client = sim.subscribe(&subscription);
            }
        }
        sim.settle();
        let received = sim.take(client);
        let mut actual: Vec<_> =
            received.iter().map(|message| (message.body(), message.delivery.failures)).collect();
        expected.extend(model.deliver(prefetch, ordered));
        if ordered {
            // Which group goes first depends on what is in memory.
            actual.sort();
            expected.sort();
        }
        assert_eq!(actual, expected, "at step {number}");
        out.extend(received);
    }
    let dead = sim.subscribe("destination:ActiveMQ.DLQ");
    assert_eq!(sim.bodies(dead), model.dead);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_consumer_gets_the_models_messages_in_its_order(
        steps in prop::collection::vec(step(), 10..120),
        memory in prop::sample::select(vec![0, 8000, 1 << 20]),
        prefetch in prop::sample::select(vec![1, 2, 4, 1000]),
    ) {
        check(&steps, memory, prefetch, false);
    }

    #[test]
    fn ordered_groups_release_what_the_model_does(
        steps in prop::collection::vec(step(), 10..120),
        memory in prop::sample::select(vec![0, 8000, 1 << 20]),
        ) {
        check(&steps, memory, 1000, true);
    }
}
