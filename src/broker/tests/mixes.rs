//! Random mixes of the messaging model's features, against a naive model of the whole broker.

mod model;
mod queue;
mod steps;

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;

use self::model::{DUPLICATE_WINDOW, Holder, MAX_LENGTH, Model, RETRY_LIMIT, ROUND, SECOND, retry_millis};
use self::queue::{Item, State};
use self::steps::{
    Answer, DURABLE_NAMES, Interest, ROUTED, SHORT, SLOTS, Selector, Step, TestMessage, VIRTUAL_QUEUE, steps,
};
use super::header;
use super::sim::{Received, Sim};
use crate::model::ConnectionId;
use crate::seeded;

const DEAD_LETTERS: &str = "destination:/queue/ActiveMQ.DLQ";
/// The slot of the consumer in a [`Step::Visit`], which no other step uses.
const VISITOR: usize = SLOTS;
/// Memory budgets that hold no message, a few of each queue, some more, and all.
const MEMORIES: [usize; 4] = [1, 8000, 30_000, 1 << 24];
const OVERFLOWS: [&str; 3] = ["refuse", "drop", "dead-letter"];

fn config(memory: usize, overflow: &str) -> String {
    format!(
        r#"
        limits.queue_memory = {memory}
        policy = [
            {{ match = "/queue/>", duplicate_window = {DUPLICATE_WINDOW}, stall_timeout = "1y" }},
            {{ match = "/topic/>", duplicate_window = {DUPLICATE_WINDOW}, stall_timeout = "1y" }},
            {{ match = "{SHORT}", max_length = {MAX_LENGTH}, overflow = "{overflow}" }},
        ]
        route = [
            {{ from = "{ROUTED}", when = "colour = 'red'", copy_to = "{SHORT}" }},
            {{ from = "{ROUTED}", to = ["/queue/q.b", "/topic/t.b"] }},
        ]
        "#
    )
}

fn selector_header(selector: Selector) -> String {
    match selector {
        Selector::Any => String::new(),
        Selector::Colour(colour) => format!("|selector:colour = '{colour}'"),
        Selector::Urgent => "|selector:JMSPriority > 4".into(),
    }
}

/// The broker and the model, which are given the same steps.
struct Pair {
    sim: Sim,
    model: Model,
    slots: BTreeMap<usize, ConnectionId>,
    dead_letter_reader: ConnectionId,
    messages_written: usize,
}

impl Pair {
    fn new(memory: usize, overflow: &'static str) -> Self {
        let mut sim = Sim::with_config(&config(memory, overflow));
        let dead_letter_reader = sim.subscribe(DEAD_LETTERS);
        Self {
            sim,
            model: Model::new(overflow),
            slots: BTreeMap::new(),
            dead_letter_reader,
            messages_written: 0,
        }
    }

    fn perform(&mut self, step: &Step) {
        match *step {
            Step::Send(ref message) => {
                let sender = self.sim.connect();
                let sent = self.write(sender, message, "receipt:r");
                self.expect_answer(sender, &[sent]);
            }
            Step::Transact { slot, ref messages, commits } => self.transact(slot, messages, commits),
            Step::Subscribe(slot, interest) => self.subscribe(slot, interest),
            Step::Answer { slot, which, answer } => self.answer(slot, which, answer),
            Step::Leave { slot, lost } => self.leave(slot, lost),
            Step::DeleteDurable(name) if !self.model.queues.contains_key(&Holder::Durable(name)) => {}
            Step::DeleteDurable(name) => {
                let client = self.sim.connect();
                self.sim.request(client, &format!("UNSUBSCRIBE|id:s|activemq.subscriptionName:{name}"), "");
                self.model.detach(name);
                self.model.discard(Holder::Durable(name));
            }
            Step::Visit(ref answers) => {
                self.subscribe(VISITOR, Interest { from: SHORT, prefetch: 2, ..Interest::default() });
                answers.iter().for_each(|&answer| self.answer(VISITOR, 0, answer));
                self.leave(VISITOR, false);
            }
            Step::Browse(queue, selector) => self.browse(queue, selector),
            Step::Restart { clean } => {
                if clean {
                    self.sim.restart()
                } else {
                    self.sim.crash(0)
                }
                self.model.restart(clean);
                self.slots.clear();
                self.dead_letter_reader = self.sim.subscribe(DEAD_LETTERS);
            }
        }
        self.compare_deliveries();
    }

    /// Submits a SEND, and returns the body that it was given, with the message.
    fn write(
        &mut self,
        sender: ConnectionId,
        message: &TestMessage,
        last_header: &str,
    ) -> (String, TestMessage) {
        let TestMessage { to, colour, priority, .. } = message;
        let expires = message.lifetime_millis().map(|lifetime| self.sim.now.millis() + lifetime);
        let options = [
            header("persistent", message.persistent),
            header("_AMQ_LVQ_NAME", message.last_value),
            header("_AMQ_DUPL_ID", message.duplicate_id),
            header("AMQ_SCHEDULED_DELAY", message.delay_millis()),
            header("expires", expires),
        ]
        .concat();
        self.messages_written += 1;
        let body = self.messages_written.to_string();
        let head =
            format!("SEND|destination:{to}|colour:{colour}|priority:{priority}{options}|{last_header}");
        self.sim.submit(sender, &head, &body);
        (body, message.clone())
    }

    /// Checks that the broker and the model agree on whether to accept the messages, and returns whether they
    /// do accept them.
    fn expect_answer(&mut self, sender: ConnectionId, messages: &[(String, TestMessage)]) -> bool {
        self.sim.settle();
        let (is_accepted, client) = (self.model.send(messages), self.sim.client(sender));
        assert_eq!(client.receipts.pop().is_some(), is_accepted, "{messages:?}: {:?}", client.error);
        assert_eq!(client.error.is_none(), is_accepted);
        is_accepted
    }

    fn transact(&mut self, slot: usize, messages: &[TestMessage], commits: bool) {
        let oldest = self.has_messages(slot).then(|| self.model.out(slot).remove(0));
        let client = if oldest.is_some() { self.slots[&slot] } else { self.sim.connect() };
        self.sim.submit(client, "BEGIN|transaction:x", "");
        let sent: Vec<_> =
            messages.iter().map(|message| self.write(client, message, "transaction:x")).collect();
        if let Some(oldest) = &oldest {
            self.sim.submit(client, &format!("ACK|id:{}|transaction:x", oldest.ack_id), "");
        }
        self.compare_deliveries();

        self.sim.submit(
            client,
            if commits { "COMMIT|transaction:x|receipt:r" } else { "ABORT|transaction:x" },
            "",
        );
        let is_committed = commits && self.expect_answer(client, &sent);
        match oldest {
            None => {}
            Some(oldest) if is_committed => self.model.answer(&oldest, Answer::Ack),
            Some(oldest) => {
                self.model.out(slot).insert(0, oldest);
                if commits {
                    // The refusal has closed the connection.
                    self.model.leave(slot, true);
                }
            }
        }
    }

    fn has_messages(&self, slot: usize) -> bool {
        self.model.consumers.get(&slot).is_some_and(|consumer| !consumer.out.is_empty())
    }

    fn subscribe(&mut self, slot: usize, interest: Interest) {
        self.leave(slot, false);
        let Interest { from, selector, durable, prefetch } = interest;
        let options = selector_header(selector) + &header("activemq.subscriptionName", durable);
        let client = self.sim.subscribe(&format!(
            "destination:{from}|ack:client-individual|prefetch-count:{prefetch}|redelivery-limit:{RETRY_LIMIT}{options}"
        ));
        self.slots.insert(slot, client);
        self.model.subscribe(slot, interest);
        self.compare_deliveries();
    }

    fn answer(&mut self, slot: usize, which: usize, answer: Answer) {
        if !self.has_messages(slot) {
            return;
        }
        let out = self.model.out(slot);
        let delivered = out.remove(which % out.len());
        let head = match answer {
            Answer::Ack => "ACK".into(),
            Answer::Nack { rounds } => format!("NACK|redelivery-delay:{}", retry_millis(rounds)),
        };
        self.sim.request(self.slots[&slot], &format!("{head}|id:{}", delivered.ack_id), "");
        self.model.answer(&delivered, answer);
        self.compare_deliveries();
    }

    fn leave(&mut self, slot: usize, lost: bool) {
        match self.slots.remove(&slot) {
            Some(client) if lost => self.sim.hang_up(client),
            Some(client) => self.sim.submit(client, "DISCONNECT", ""),
            None => {}
        }
        self.model.leave(slot, lost);
        self.compare_deliveries();
    }

    fn browse(&mut self, name: &'static str, selector: Selector) {
        let browser =
            self.sim.subscribe(&format!("destination:{name}|browser:true{}", selector_header(selector)));
        let mut shown = self.sim.take(browser);
        assert_eq!(shown.pop().unwrap().header("browser"), "end");
        let queue = self.model.queues.get(&Holder::Named(name));
        let listing = queue.map(|queue| queue.listing(selector, self.model.now)).unwrap_or_default();
        let mut shown: Vec<_> = shown.iter().map(Received::body).collect();
        // A transient message that is with a consumer shows only if it has been paged.
        let is_optional = |item: &Item| item.state == State::Out && item.message.persistent == Some(false);
        let (optional, certain): (Vec<_>, Vec<_>) = listing.into_iter().partition(|item| is_optional(item));
        shown.retain(|body| optional.iter().all(|item| item.label.0 != *body));
        assert_eq!(shown, Vec::from_iter(certain.iter().map(|item| &*item.label.0)), "browsing {name}");
    }

    fn compare_deliveries(&mut self) {
        self.sim.settle();
        self.model.keep_up();
        let mut deliveries = Vec::new();
        for (&slot, &client) in &self.slots {
            deliveries.extend(self.sim.take(client).into_iter().map(|message| (slot, message)));
        }
        deliveries.sort_by_key(|(_, message)| message.delivery.tag);
        for (slot, message) in deliveries {
            let (body, destination) = (message.body(), message.delivery.message.destination.to_string());
            let Some(item) = self.model.deliver(slot, (&body, &destination), message.ack_id()) else {
                let offers: Vec<_> = self.model.offers(slot).collect();
                panic!("slot {slot} got {body} from {destination}, and not one of {offers:?}");
            };
            assert_eq!(message.delivery.failures, item.failures, "{item:?}");
            assert_ne!(Some(!message.delivery.redelivered), item.redelivered, "{item:?}");
        }
        for slot in Vec::from_iter(self.model.consumers.keys().copied()) {
            let missed: Vec<_> = self.model.offers(slot).collect();
            assert!(missed.is_empty(), "slot {slot} did not get {missed:?}");
        }
    }

    fn finish_round(&mut self) {
        for _ in 0..ROUND / SECOND {
            self.sim.advance(SECOND);
            self.model.now += SECOND;
            self.compare_deliveries();
        }
        let messages = self.sim.take(self.dead_letter_reader);
        let mut dead: Vec<_> =
            messages.iter().map(|it| (it.body(), it.header("original-destination"))).collect();
        dead.sort();
        self.model.dead.sort();
        assert_eq!(dead, std::mem::take(&mut self.model.dead), "dead letters");
    }

    /// Consumes all that is left, so that every message has been compared.
    fn drain(&mut self) {
        while self.model.has_jobs() {
            self.finish_round();
        }
        let everything = Interest { prefetch: 3, ..Interest::default() };
        let queues = ["/queue/q.>", VIRTUAL_QUEUE, SHORT].map(|from| Interest { from, ..everything });
        let durables =
            DURABLE_NAMES.map(|name| Interest { from: "/topic/t.>", durable: Some(name), ..everything });
        for (slot, interest) in queues.into_iter().chain(durables).enumerate() {
            self.subscribe(slot, interest);
        }
        while self.model.queues.values().any(|queue| !queue.items.is_empty()) {
            for slot in 0..=VISITOR {
                while self.has_messages(slot) {
                    self.answer(slot, 0, Answer::Ack);
                }
            }
            self.finish_round();
        }
        assert_eq!(self.sim.resident_bytes(), 0);
    }
}

fn check(steps: &[Step], memory: usize, overflow: &'static str) {
    let mut pair = Pair::new(memory, overflow);
    for step in steps {
        pair.perform(step);
        pair.finish_round();
    }
    pair.drain();
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_broker_follows_the_model_across_restarts(
        steps in steps(true),
        memory in select(&MEMORIES),
        overflow in select(&OVERFLOWS),
    ) {
        check(&steps, memory, overflow);
    }

    #[test]
    fn the_broker_follows_the_model_with_transient_messages(
        steps in steps(false),
        memory in select(&MEMORIES),
        overflow in select(&OVERFLOWS),
    ) {
        check(&steps, memory, overflow);
    }
}

#[test]
fn a_transaction_that_stores_nothing_keeps_its_priority() {
    let mut sim = Sim::new();
    sim.send("destination:a|persistent:false|priority:1", "low");
    let sender = sim.connect();
    sim.request(sender, "BEGIN|transaction:x", "");
    sim.request(sender, "SEND|destination:a|persistent:false|priority:9|transaction:x", "high");
    sim.request(sender, "COMMIT|transaction:x", "");
    let consumer = sim.subscribe("destination:a");
    assert_eq!(sim.bodies(consumer), ["high", "low"]);
}
