//! Which of a queue's consumers gets each message, against a model that asks every consumer in turn.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use proptest::bool::weighted;
use proptest::collection::vec;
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
    ("k = 2 AND JMSPriority > 0", &[2]),
    ("k = 3 OR k = '0'", &[0, 3]),
    ("k > 1", &[2, 3]),
    ("k = 9", &[]),
];

#[derive(Clone, Debug)]
enum Step {
    /// Sends a message with each of these keys, at this priority.
    Send(Vec<u8>, u8),
    Subscribe {
        selector: usize,
        priority: i32,
        exclusive: bool,
        prefetch: usize,
    },
    /// A consumer acknowledges all that it holds, or has it retried at once.
    Settle {
        which: usize,
        retries: bool,
    },
    Leave(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let keys = prop_oneof![20 => 1..2_usize, 1 => 30..80_usize].prop_flat_map(|count| vec(0..4_u8, count));
    let options = (0..SELECTORS.len(), select(&[0, 0, 0, 1]), weighted(0.05), select(&[1, 1, 2, 10]));
    prop_oneof![
        10 => (keys, select(&[4, 4, 4, 7])).prop_map(|(keys, priority)| Step::Send(keys, priority)),
        3 => options.prop_map(|(selector, priority, exclusive, prefetch)| {
            Step::Subscribe { selector, priority, exclusive, prefetch }
        }),
        8 => (any::<usize>(), weighted(0.3)).prop_map(|(which, retries)| Step::Settle { which, retries }),
        2 => any::<usize>().prop_map(Step::Leave),
    ]
}

/// A message's priority, its number and its key.
type Item = (Reverse<u8>, usize, u8);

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
    returned: BTreeSet<Item>,
    fresh: BTreeSet<Item>,
    turns: usize,
    sent: usize,
}

impl Model {
    /// Makes the next delivery to a client that `is_chosen`, and returns that and the message's number.
    fn deliver(&mut self, is_chosen: impl Fn(ConnectionId) -> bool) -> Option<(ConnectionId, usize)> {
        let holder = self.consumers.iter().find(|it| it.exclusive).map(|it| it.client);
        let is_ready = |it: &Consumer| it.out.len() < it.prefetch && holder.is_none_or(|id| id == it.client);
        let next_for =
            |it: &Consumer| self.returned.iter().chain(&self.fresh).find(|item| it.keys.contains(&item.2));
        let ready = self.consumers.iter_mut().filter(|it| is_ready(it) && is_chosen(it.client));
        let (item, consumer) = ready
            .filter_map(|it| Some((*next_for(it)?, it)))
            .min_by_key(|(_, it)| (-it.priority, it.turn))?;
        self.returned.remove(&item);
        self.fresh.remove(&item);
        self.turns += 1;
        consumer.turn = self.turns;
        consumer.out.push(item);
        Some((consumer.client, item.1))
    }

    /// Performs a step on the broker and on the model.
    fn perform(&mut self, step: &Step, sim: &mut Sim) {
        self.turns += 1;
        let count = self.consumers.len();
        match *step {
            Step::Send(ref keys, priority) => {
                let numbers = self.sent..self.sent + keys.len();
                let key = |number: usize| keys[number - numbers.start];
                let headers =
                    |number| format!("destination:a|persistent:false|priority:{priority}|k:{}", key(number));
                sim.send_numbered(numbers.clone(), headers);
                self.fresh.extend(numbers.clone().map(|number| (Reverse(priority), number, key(number))));
                self.sent = numbers.end;
            }
            Step::Subscribe { selector, priority, exclusive, prefetch } => {
                let (selector, keys) = SELECTORS[selector];
                let options =
                    format!("x-priority:{priority}|activemq.exclusive:{exclusive}|prefetch-count:{prefetch}");
                let client = sim.subscribe(&format!(
                    "destination:a|ack:client|selector:{selector}|redelivery-limit:999|{options}"
                ));
                let (out, turn) = (Vec::new(), self.turns);
                self.consumers.push(Consumer {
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
            Step::Settle { .. } | Step::Leave(_) if count == 0 => {}
            Step::Settle { which, retries } => {
                let consumer = &mut self.consumers[which % count];
                match consumer.last.take() {
                    Some(last) if retries => sim.nack(consumer.client, &last, "redelivery-delay:0"),
                    Some(last) => sim.ack(consumer.client, &last),
                    None => {}
                }
                if consumer.out.len() == consumer.prefetch {
                    consumer.turn = self.turns;
                }
                self.returned.extend(consumer.out.drain(..).filter(|_| retries));
            }
            Step::Leave(which) => {
                let consumer = self.consumers.remove(which % count);
                sim.request(consumer.client, "DISCONNECT", "");
                self.returned.extend(consumer.out);
            }
        }
    }
}

/// Checks that each consumer gets its next message, and that none is left waiting. With `checks_turns`, the
/// right consumer has to get each message too, which holds only where none waits for the store.
fn check(steps: &[Step], memory: usize, checks_turns: bool) {
    let (mut sim, mut model) = (Sim::with_memory(memory), Model::default());
    if checks_turns {
        // A queue without selectors stops at the first consumer that finds nothing. It can so overlook that
        // another has become full, which then keeps its turn.
        sim.subscribe("destination:a|selector:k = 8");
    }
    for (number, step) in steps.iter().enumerate() {
        model.perform(step, &mut sim);
        let mut deliveries = Vec::new();
        for consumer in &mut model.consumers {
            for message in sim.take(consumer.client) {
                deliveries.push((message.delivery.tag, consumer.client, message.body().parse().unwrap()));
                consumer.last = Some(message);
            }
        }
        deliveries.sort();
        for (_, client, message) in deliveries {
            let expected = model.deliver(|other| checks_turns || other == client);
            assert_eq!(Some((client, message)), expected, "at step {number}");
        }
        assert_eq!(model.deliver(|_| true), None, "at step {number}");
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn consumers_take_turns_by_selector_priority_and_exclusivity(steps in vec(step(), 10..200)) {
        // Whose turn it is depends on which messages have arrived, so each is a step of its own.
        let singly = steps.into_iter().flat_map(|step| match step {
            Step::Send(keys, priority) => keys.into_iter().map(|key| Step::Send(vec![key], priority)).collect(),
            other => vec![other],
        });
        check(&Vec::from_iter(singly), 64 << 20, true);
    }

    #[test]
    fn many_selectors_get_their_messages_in_order_from_a_paged_queue(
        steps in vec(step(), 10..200),
        memory in select(&[0, 8000, 30_000, 100_000]),
    ) {
        check(&steps, memory, false);
    }
}
