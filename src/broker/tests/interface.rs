//! The parts of the front ends' interface that STOMP cannot reach: errors that leave the connection open,
//! sessions, credit, and the outcomes other than ACK and NACK.

use std::sync::Arc;

use super::sim::{Received, START, Sim, numbers};
use crate::model::{
    AckMode, Action, Body, BrokerError, ConnectionId, CreditChange, Destination, Limit, Limits, Message,
    Mode, OnError, Outcome, Pattern, Persistence, RequestError, RequestResult, SessionId, Step, Subscription,
    SubscriptionName, Timestamp, TransactionId, TypedProperties, Value,
};

fn message(queue: &str, body: &str) -> Message {
    Message { body: Body::text(body.to_owned()), ..Message::new(Destination::queue(queue), START) }
}

fn send(queue: &str, body: &str, transaction: Option<&TransactionId>) -> Action {
    Action::Step(Step::Send(message(queue, body).into()), transaction.cloned())
}

/// A subscription whose id is the name of its queue.
fn subscription(queue: &str) -> Subscription {
    let sources = vec![Pattern(Destination::queue(queue))];
    Subscription {
        id: Some(queue.into()),
        ack: AckMode::Individual,
        ..Subscription::new(Mode::Consume, sources)
    }
}

fn name(queue: &str) -> SubscriptionName {
    SubscriptionName::Id(queue.into())
}

fn subscribe(sim: &mut Sim, subscription: Subscription) -> ConnectionId {
    let id = sim.connect();
    sim.perform(id, Action::Subscribe(subscription.into())).unwrap();
    id
}

fn settle(message: &Received, outcome: Outcome, transaction: Option<&TransactionId>) -> Action {
    Action::Step(Step::Settle(message.delivery.reference(), outcome), transaction.cloned())
}

const ONE_MESSAGE: &str = "[[policy]]\nmatch = '/queue/short'\nmax_length = 1";

#[test]
fn the_requests_behind_an_error_are_performed_only_if_it_leaves_the_connection_open() {
    for (on_error, expected) in [(OnError::Continue, vec!["behind"]), (OnError::Close, vec![])] {
        let mut sim = Sim::with_config(ONE_MESSAGE);
        let (sender, consumer) = (sim.connect(), subscribe(&mut sim, subscription("other")));
        for action in
            [send("short", "fits", None), send("short", "refused", None), send("other", "behind", None)]
        {
            sim.submit_action(sender, action, None, on_error);
        }
        sim.settle();
        assert!(sim.client(sender).error.is_some());
        assert_eq!(sim.bodies(consumer), expected);
    }
}

#[test]
fn an_error_charges_no_message_while_the_connection_goes_on() {
    let mut sim = Sim::new();
    let client = subscribe(&mut sim, subscription("a"));
    sim.perform(client, send("a", "held", None)).unwrap();
    let held = sim.take_one(client);
    let again = sim.perform(client, Action::Subscribe(subscription("a").into()));
    assert_eq!(again, Err(BrokerError::AlreadySubscribed(name("a"))));
    sim.perform(client, settle(&held, Outcome::Accept, None)).unwrap();
    assert_eq!((sim.broker.counters().acknowledged, sim.broker.counters().failed), (1, 0));
}

#[test]
fn a_transaction_with_a_refused_step_cannot_commit() {
    let mut sim = Sim::with(Limits { transactions: 4000, ..Limits::default() });
    let (client, transaction) = (subscribe(&mut sim, subscription("a")), TransactionId::named("t"));
    sim.perform(client, send("a", "held", None)).unwrap();
    let held = sim.take_one(client);
    sim.perform(client, Action::Begin(transaction.clone())).unwrap();
    sim.perform(client, settle(&held, Outcome::Accept, Some(&transaction))).unwrap();
    sim.perform(client, send("a", "small", Some(&transaction))).unwrap();

    let large = sim.perform(client, send("a", &"x".repeat(4000), Some(&transaction)));
    assert_eq!(large, Err(Limit::Transactions { bytes: 4000 }.into()));
    let failed = Err(BrokerError::TransactionFailed(transaction.clone()));
    assert_eq!(sim.perform(client, send("a", "later", Some(&transaction))), failed);
    assert_eq!(sim.perform(client, Action::Commit(transaction.clone())), failed);
    assert!(sim.take(client).is_empty());

    // The delivery is the consumer's again, and the name and the room are free.
    sim.perform(client, Action::Begin(transaction.clone())).unwrap();
    sim.perform(client, settle(&held, Outcome::Accept, Some(&transaction))).unwrap();
    sim.perform(client, send("a", &"x".repeat(2500), Some(&transaction))).unwrap();
    sim.perform(client, Action::Commit(transaction)).unwrap();
    assert_eq!((sim.take(client).len(), sim.broker.counters().acknowledged), (1, 1));
}

#[test]
fn a_step_that_the_front_end_refuses_fails_its_transaction_too() {
    let mut sim = Sim::new();
    let (client, transaction) = (subscribe(&mut sim, subscription("a")), TransactionId::named("t"));
    sim.perform(client, Action::Begin(transaction.clone())).unwrap();
    sim.perform(client, send("a", "first", Some(&transaction))).unwrap();
    let error = RequestError::new("the second is unreadable", "");
    let invalid = Action::Step(Step::Invalid(error.clone().into()), Some(transaction.clone()));
    assert_eq!(sim.perform(client, invalid), Err(BrokerError::Invalid(error)));
    assert_eq!(
        sim.perform(client, Action::Commit(transaction.clone())),
        Err(BrokerError::TransactionFailed(transaction))
    );
    assert!(sim.take(client).is_empty());
}

#[test]
fn closing_a_session_ends_only_its_own_subscriptions_and_transactions() {
    let mut sim = Sim::new();
    let (client, sessions) = (sim.connect(), [SessionId(1), SessionId(2)]);
    let transactions = sessions.map(|session| TransactionId { session, name: "t".into() });
    for (queue, transaction) in ["a", "b"].into_iter().zip(&transactions) {
        let own = Subscription { session: transaction.session, ..subscription(queue) };
        sim.perform(client, Action::Subscribe(own.into())).unwrap();
        sim.perform(client, send(queue, queue, None)).unwrap();
        let held = sim.take_one(client);
        sim.perform(client, Action::Begin(transaction.clone())).unwrap();
        sim.perform(client, settle(&held, Outcome::Accept, Some(transaction))).unwrap();
    }
    let successor = subscribe(&mut sim, subscription("a"));
    sim.perform(client, Action::CloseSession(sessions[0])).unwrap();

    let returned = sim.take_one(successor);
    assert_eq!((returned.body(), returned.delivery.failures), ("a".into(), 0));
    let [closed, open] = transactions;
    assert_eq!(
        sim.perform(client, Action::Commit(closed.clone())),
        Err(BrokerError::UnknownTransaction(closed))
    );
    sim.perform(client, Action::Commit(open)).unwrap();
    sim.perform(client, send("b", "later", None)).unwrap();
    assert_eq!((sim.bodies(client), sim.broker.counters().acknowledged), (vec!["later".into()], 1));
}

#[test]
fn a_consumer_gets_as_many_messages_as_it_has_credit_for() {
    let mut sim = Sim::new();
    let client = subscribe(&mut sim, Subscription { credit: Some(0), ..subscription("a") });
    let grant = |sim: &mut Sim, change| sim.perform(client, Action::Credit(name("a"), change)).unwrap();
    grant(&mut sim, CreditChange::Add(2));
    grant(&mut sim, CreditChange::Add(1));
    sim.send_numbered(0..4, |_| "destination:a".into());
    assert_eq!(sim.bodies(client), numbers(0..3));

    grant(&mut sim, CreditChange::Set(5));
    assert_eq!(sim.bodies(client), numbers(3..4));
    grant(&mut sim, CreditChange::Set(0));
    sim.send("destination:a", "withheld");
    assert!(sim.take(client).is_empty());
    let unknown = sim.perform(client, Action::Credit(name("b"), CreditChange::Add(1)));
    assert_eq!(unknown, Err(BrokerError::NotSubscribed(name("b"))));
}

#[test]
fn a_drain_delivers_from_any_depth_and_then_withdraws_the_credit() {
    let mut sim = Sim::with_memory(1);
    sim.send_numbered(0..3000, |_| "destination:a".into());
    sim.restart();
    // The send makes the subscription's start wait for a sync, and the drain comes before that.
    let (client, consumer) =
        (sim.connect(), Subscription { credit: Some(5000), prefetch: 5000, ..subscription("a") });
    for action in [send("other", "", None), Action::Subscribe(consumer.into()), Action::Drain(name("a"))] {
        sim.submit_action(client, action, Some("r"), OnError::Continue);
    }
    while sim.client(client).receipts.len() < 3 {
        assert!(sim.sync());
    }
    assert_eq!(sim.bodies(client), numbers(0..3000));
    sim.send("destination:a", "late");
    assert!(sim.take(client).is_empty());
}

#[test]
fn a_drain_on_a_congested_connection_says_so_and_keeps_the_credit() {
    let mut sim = Sim::new();
    let client = subscribe(&mut sim, Subscription { credit: Some(10), ..subscription("a") });
    sim.client(client).stalled = true;
    (0..3).for_each(|_| _ = sim.send("destination:a", &"x".repeat(600_000)));
    assert_eq!(sim.perform(client, Action::Drain(name("a"))), Ok(RequestResult::Congested));
    assert_eq!(sim.take(client).len(), 2);

    sim.client(client).stalled = false;
    sim.settle();
    assert_eq!(sim.perform(client, Action::Drain(name("a"))), Ok(RequestResult::Done));
    assert_eq!(sim.take(client).len(), 1);
}

#[test]
fn a_released_message_returns_at_once_and_uncounted() {
    let mut sim = Sim::with_config("[[policy]]\nmatch = '/queue/a'\nredelivery.limit = 0");
    let client = subscribe(&mut sim, subscription("a"));
    sim.send("destination:a", "work");
    // The message has no expiry, so saying that it has expired only releases it.
    for (attempt, outcome) in [Outcome::Release, Outcome::Expire, Outcome::Accept].into_iter().enumerate() {
        let received = sim.take_one(client);
        assert_eq!(
            (received.delivery.redelivered, received.delivery.failures, received.at),
            (attempt > 0, 0, 0)
        );
        sim.perform(client, settle(&received, outcome, None)).unwrap();
    }
}

#[test]
fn a_message_that_expires_with_its_consumer_is_treated_as_in_its_queue() {
    for (persistence, dead_letters) in [(Persistence::Requested, 1), (Persistence::Transient, 0)] {
        let mut sim = Sim::new();
        let (client, dead) =
            (subscribe(&mut sim, subscription("a")), sim.subscribe("destination:ActiveMQ.DLQ"));
        let sent = Message { persistence, expires: Some(Timestamp::MAX), ..message("a", "stale") };
        sim.perform(client, Action::Step(Step::Send(sent.into()), None)).unwrap();
        let received = sim.take_one(client);
        sim.perform(client, settle(&received, Outcome::Expire, None)).unwrap();
        sim.advance(10);
        assert_eq!(
            (sim.take(dead).len(), sim.broker.counters().expired),
            (dead_letters, 1 - dead_letters as u64)
        );
        assert!(sim.take(client).is_empty());
    }
}

#[test]
fn a_dead_letter_keeps_its_types() {
    let mut sim = Sim::new();
    let (client, dead) = (subscribe(&mut sim, subscription("a")), sim.subscribe("destination:ActiveMQ.DLQ"));
    let typed =
        TypedProperties { values: vec![("size".into(), Value::Short(7))], ..TypedProperties::default() };
    let sent = Message { properties: typed.into(), ..message("a", "") };
    sim.perform(client, Action::Step(Step::Send(sent.into()), None)).unwrap();
    let received = sim.take_one(client);
    sim.perform(client, settle(&received, Outcome::Reject(Arc::default()), None)).unwrap();

    let letter = sim.take_one(dead).delivery.message;
    let typed = letter.properties.as_typed().unwrap();
    assert_eq!(typed.get("size"), Some(&Value::Short(7)));
    assert_eq!(typed.get("original-destination"), Some(&"/queue/a".into()));
}
