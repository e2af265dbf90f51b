//! Queues, topics, temporary destinations, and their names.

use stomp_spec_tests::{Broker, Client, Frame};

use crate::support::*;

#[test]
fn consumers_of_a_queue_take_turns() {
    let broker = Broker::start();
    let [mut one, mut other] = [(); 2].map(|()| broker.subscriber(QUEUE, "auto"));
    broker.connect().send_all(QUEUE, &["First", "Second", "Third", "Fourth"]);
    one.expect(["First", "Third"]);
    other.expect(["Second", "Fourth"]);
}

#[test]
fn each_subscriber_of_a_topic_gets_every_message() {
    let broker = Broker::start();
    let subscribers = ["auto", "client", "client-individual"].map(|mode| broker.subscriber(TOPIC, mode));
    broker.connect().send_all(TOPIC, &["First", "Second", "Third", "Fourth"]);
    for mut subscriber in subscribers {
        subscriber.expect(["First", "Second", "Third", "Fourth"]);
    }
}

#[test]
fn a_topic_message_with_no_subscriber_is_counted_and_not_kept() {
    let broker = Broker::start();
    broker.connect().send_all(TOPIC, &["unheard"]);
    broker.subscriber(TOPIC, "auto").expect_no_more_from(TOPIC);
    assert_counted(broker, &[("unrouted", 1)]);
}

#[test]
fn what_a_topic_subscriber_leaves_behind_is_counted_and_goes_to_nobody_else() {
    let broker = Broker::start();
    let mut leaver = broker.subscriber(TOPIC, "client");
    leaver.send_all(TOPIC, &["one", "two"]);
    let mut newcomer = broker.subscriber(TOPIC, "auto");
    leaver.disconnect();
    newcomer.expect_no_more_from(TOPIC);
    // Or the stop could overtake the news that the marker was written, and discard that too.
    newcomer.disconnect();
    assert_counted(broker, &[("discarded", 2)]);
}

#[test]
fn a_queue_and_a_topic_may_share_a_name() {
    let broker = Broker::start();
    let mut subscriber = broker.subscriber("/topic/same", "auto");
    subscriber.send_all("/queue/same", &["queued"]);
    subscriber.expect_no_more_from("/topic/same");
    expect_waiting(&broker, "/queue/same", ["queued"]);
}

#[test]
fn other_spellings_reach_the_same_queue() {
    let broker = Broker::start();
    for (spelling, queue) in [
        ("work", "/queue/work"),
        ("eu/orders.new", "/queue/eu/orders.new"),
        ("/queue/work?consumer.prefetchSize=1", "/queue/work"),
    ] {
        broker.connect().send_all(spelling, &["hello"]);
        let [message] = expect_waiting(&broker, queue, ["hello"]);
        assert_eq!(&message["destination"], queue);
        broker.connect().send_all(queue, &["back"]);
        expect_waiting(&broker, spelling, ["back"]);
    }
}

#[test]
fn a_mistyped_prefix_or_a_missing_or_overlong_name_is_refused() {
    let broker = Broker::start();
    let overlong = format!("/queue/{}", "x".repeat(501));
    for frame in [Frame::new("SEND"), Frame::new("SUBSCRIBE")] {
        let destinations = ["/qeueu/work", "/exchange/logs/key", "/topic.work", "/queue/", ""];
        assert_each_refused(&broker, &frame, &destinations.map(|name| ("destination", name)));
        assert_refused(broker.connect(), frame.with("destination", &overlong), &["destination"]);
    }
}

/// Returns the owner of a temporary destination, and the name by which others know it.
fn ask_for_a_reply(broker: &Broker, temporary: &str) -> (Client, String) {
    let mut owner = broker.subscriber(temporary, "auto");
    owner.request(Frame::send(QUEUE, "question").with("reply-to", temporary));
    let [question] = expect_waiting(broker, QUEUE, ["question"]);
    (owner, question["reply-to"].to_owned())
}

#[test]
fn a_reply_reaches_the_temporary_destination_of_the_one_who_asked() {
    let broker = Broker::start();
    for temporary in ["/temp-queue/replies", "/temp-topic/replies"] {
        let askers = [(); 2].map(|()| ask_for_a_reply(&broker, temporary));
        for (_, reply_to) in &askers {
            broker.connect().send_all(reply_to, &[reply_to]);
        }
        for (mut owner, reply_to) in askers {
            let [reply] = owner.expect([&reply_to]);
            assert_eq!(&reply["destination"], temporary);
            owner.expect_no_more_from(temporary);
        }
    }
}

#[test]
fn a_temporary_queue_keeps_messages_until_its_owner_subscribes() {
    let broker = Broker::start();
    let mut owner = broker.connect();
    owner.send_all("/temp-queue/notes", &["kept"]);
    expect_waiting(&broker, "/temp-queue/notes", []);
    owner.subscribe("/temp-queue/notes", "auto");
    owner.expect(["kept"]);
}

#[test]
fn only_its_owner_may_subscribe_to_a_temporary_destination() {
    let broker = Broker::start();
    for temporary in ["/temp-queue/replies", "/temp-topic/replies"] {
        let (_owner, reply_to) = ask_for_a_reply(&broker, temporary);
        assert_refused(broker.connect(), Frame::subscribe(&reply_to), &[&reply_to]);
    }
}

#[test]
fn a_reply_to_an_owner_who_has_left_is_counted_and_gets_its_receipt() {
    let broker = Broker::start();
    let (owner, reply_to) = ask_for_a_reply(&broker, "/temp-queue/replies");
    owner.disconnect();
    broker.connect().send_all(&reply_to, &["too late"]);
    assert_counted(broker, &[("unrouted", 1)]);
}

#[test]
fn a_reply_to_an_owner_from_an_earlier_run_reaches_no_stranger() {
    let mut broker = Broker::start();
    let (_owner, reply_to) = ask_for_a_reply(&broker, "/temp-queue/replies");
    broker.crash_and_restart();
    let mut stranger = broker.subscriber("/temp-queue/replies", "auto");
    broker.connect().send_all(&reply_to, &["private"]);
    stranger.expect_no_more_from("/temp-queue/replies");
}
