//! Which of a queue's consumers gets each message, against a model that asks every consumer in turn.

use proptest::prelude::*;
use proptest::sample::select;

use super::sim::{Received, Sim};
use crate::model::ConnectionId;
use crate::seeded;

/// Selectors, each with the keys that it matches.
const SELECTORS: [(&str, &[u8]); 9] = [
    ("", &[0, 1, 2, 3]),
    ("k = '0'", &[0]),
    ("k = 0", &[0]),
    ("k = 1", &[1]),
    ("k IN (1, '2')", &[1, 2]),
    ("k = 2 AND JMSPriority = 4", &[2]),
    ("k = 3 OR k = '0'", &[0, 3]),
    ("k > 1", &[2, 3]),
    ("k = 9", &[]),
];

#[derive(Clone, Debug)]
enum Step {
    Send(u8),
    Subscribe { selector: usize, priority: i32, exclusive: bool, prefetch: usize },
    Ack(usize),
    Leave(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let options =
        (0..SELECTORS.len(), select(&[0, 0, 0, 1]), prop::bool::weighted(0.05), select(&[1, 2, 50]));
    prop_oneof![
        10 => (0..4_u8).prop_map(Step::Send),
        3 => options.prop_map(|(selector, priority, exclusive, prefetch)| {
            Step::Subscribe { selector, priority, exclusive, prefetch }
        }),
        6 => any::<usize>().prop_map(Step::Ack),
        2 => any::<usize>().prop_map(Step::Leave),
    ]
}

/// A message's number and its key.
type Item = (usize, u8);

struct Consumer {
    client: ConnectionId,
    keys: &'static [u8],
    priority: i32,
    exclusive: bool,
    prefetch: usize,
    out: Vec<Item>,
    /// The last of its messages that the broker has delivered.
    last: Option<Received>,
    /// When it has last gone to the end of the line.
    turn: usize,
}

#[derive(Default)]
struct Model {
    /// Oldest first.
    consumers: Vec<Consumer>,
    returned: Vec<Item>,
    fresh: Vec<Item>,
    turns: usize,
}

impl Model {
    /// Makes the next delivery, and returns its client and the message's number.
    fn deliver(&mut self) -> Option<(ConnectionId, usize)> {
        let holder = self.consumers.iter().find(|it| it.exclusive).map(|it| it.client);
        self.returned.sort_unstable();
        let next_for =
            |it: &Consumer| self.returned.iter().chain(&self.fresh).find(|(_, key)| it.keys.contains(key));
        let ready = self
            .consumers
            .iter_mut()
            .filter(|it| it.out.len() < it.prefetch && holder.is_none_or(|id| id == it.client));
        let (item, consumer) = ready
            .filter_map(|it| Some((*next_for(it)?, it)))
            .min_by_key(|(_, it)| (-it.priority, it.turn))?;
        [&mut self.returned, &mut self.fresh]
            .into_iter()
            .for_each(|list| list.retain(|other| *other != item));
        self.turns += 1;
        consumer.turn = self.turns;
        consumer.out.push(item);
        Some((consumer.client, item.0))
    }
}

fn check(steps: &[Step]) {
    let (mut sim, mut model) = (Sim::new(), Model::default());
    for (number, step) in steps.iter().enumerate() {
        model.turns += 1;
        let count = model.consumers.len();
        match *step {
            Step::Send(key) => {
                sim.send(&format!("destination:a|persistent:false|k:{key}"), &number.to_string());
                model.fresh.push((number, key));
            }
            Step::Subscribe { selector, priority, exclusive, prefetch } => {
                let (selector, keys) = SELECTORS[selector];
                let client = sim.subscribe(&format!(
                    "destination:a|ack:client|selector:{selector}|x-priority:{priority}|activemq.exclusive:{exclusive}|prefetch-count:{prefetch}"
                ));
                let (out, turn) = (Vec::new(), model.turns);
                model.consumers.push(Consumer {
                    client,
                    keys,
                    priority,
                    exclusive,
                    prefetch,
                    out,
                    last: None,
                    turn,
                });
            }
            Step::Ack(_) | Step::Leave(_) if count == 0 => {}
            Step::Ack(which) => {
                let consumer = &mut model.consumers[which % count];
                consumer.last.take().into_iter().for_each(|last| sim.ack(consumer.client, &last));
                if std::mem::take(&mut consumer.out).len() == consumer.prefetch {
                    consumer.turn = model.turns;
                }
            }
            Step::Leave(which) => {
                let consumer = model.consumers.remove(which % count);
                sim.request(consumer.client, "DISCONNECT", "");
                model.returned.extend(consumer.out);
            }
        }
        let expected = Vec::from_iter(std::iter::from_fn(|| model.deliver()));
        let mut actual = Vec::new();
        for consumer in &mut model.consumers {
            for message in sim.take(consumer.client) {
                actual.push((message.delivery.tag, (consumer.client, message.body().parse().unwrap())));
                consumer.last = Some(message);
            }
        }
        actual.sort();
        assert_eq!(Vec::from_iter(actual.into_iter().map(|(_, it)| it)), expected, "at step {number}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn consumers_take_turns_by_selector_priority_and_exclusivity(steps in prop::collection::vec(step(), 10..200)) {
        check(&steps);
    }
}
