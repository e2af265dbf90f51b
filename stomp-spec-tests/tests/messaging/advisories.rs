//! Topics on which the broker reports what happens in it.

use crate::steps::*;

fn advisory_topic(name: &str) -> String {
    format!("/topic/ActiveMQ.Advisory.{name}")
}

#[track_caller]
fn watch(server: &impl Endpoint, name: &str) -> Client {
    server.listener(&advisory_topic(name), &[])
}

#[track_caller]
fn assert_advisory(message: &Frame, kind: &str) {
    assert_eq!(&message["type"], "Advisory");
    let body = json(message);
    assert_eq!(body.as_object().unwrap().keys().collect::<Vec<_>>(), [kind], "in {message:?}");
}

#[track_caller]
fn expect_advisory(watcher: &mut Client, kind: &str) -> Frame {
    let message = watcher.message();
    assert_advisory(&message, kind);
    message
}

/// The next advisory that mentions `name`. Those before it are about other clients of the broker.
#[track_caller]
fn next_about(watcher: &mut Client, name: &str) -> Frame {
    loop {
        let message = watcher.message();
        if message.text().contains(name) {
            return message;
        }
    }
}

mod portable {
    use super::*;

    #[test]
    fn existing_and_new_connections_are_announced() {
        let (server, existing, new) = (Server::start(), new_name(), new_name());
        let _existing = server.client_named(&existing);
        let mut watcher = watch(&server, "Connection");
        assert_advisory(&next_about(&mut watcher, &existing), "ConnectionInfo");
        let _new = server.client_named(&new);
        assert_advisory(&next_about(&mut watcher, &new), "ConnectionInfo");
    }

    #[test]
    fn consumers_are_counted_as_they_come_and_go() {
        let server = Server::start();
        for kind in ["Queue", "Topic"] {
            let name = new_name();
            let destination = format!("/{}/{name}", kind.to_lowercase());
            let _existing = server.listener(&destination, &[]);
            let mut watcher = watch(&server, &format!("Consumer.{kind}.{name}"));
            expect_advisory(&mut watcher, "ConsumerInfo");
            let mut second = server.listener(&destination, &[]);
            assert_eq!(expect_advisory(&mut watcher, "ConsumerInfo").number("consumerCount"), 2);
            second.request(Frame::unsubscribe(&destination));
            assert_eq!(expect_advisory(&mut watcher, "RemoveInfo").number("consumerCount"), 1);
        }
    }

    #[test]
    fn an_existing_queue_and_new_destinations_are_announced() {
        let (server, existing) = (Server::start(), new_name());
        server.publish_texts(&existing, &["waiting"]);
        assert_advisory(&next_about(&mut watch(&server, "Queue"), &existing), "DestinationInfo");
        for kind in ["Queue", "Topic"] {
            let (mut watcher, name) = (watch(&server, kind), new_name());
            let _user = server.listener(&format!("/{}/{name}", kind.to_lowercase()), &[]);
            assert_advisory(&next_about(&mut watcher, &name), "DestinationInfo");
        }
    }

    #[test]
    fn a_dead_letter_is_announced() {
        let (server, name) = (Server::start(), new_name());
        let mut watcher = watch(&server, &format!("MessageDLQd.Queue.{name}"));
        let mut worker = server.worker(&name, &[]);
        server.publish([Frame::send(&name, "poison").with("persistent", true)]);
        let [message] = worker.expect(["poison"]);
        reject(&mut worker, &message);
        assert_eq!(&watcher.message()["type"], "Advisory");
    }
}

#[test]
fn a_lost_connection_is_announced_and_so_is_the_end_of_its_consumers() {
    let broker = Broker::start();
    let client = broker.listener(QUEUE, &[]);
    let [mut connections, mut consumers] =
        ["Connection", "Consumer.Queue.>"].map(|name| watch(&broker, name));
    for _ in 0..3 {
        expect_advisory(&mut connections, "ConnectionInfo");
    }
    expect_advisory(&mut consumers, "ConsumerInfo");
    drop(client);
    expect_advisory(&mut connections, "RemoveInfo");
    let removal = expect_advisory(&mut consumers, "RemoveInfo");
    assert_headers(
        &removal,
        &[("destination", &advisory_topic("Consumer.Queue.work")), ("consumerCount", "0")],
    );
}

#[test]
fn a_connections_passcode_is_not_announced() {
    let broker = Broker::start();
    let mut watcher = watch(&broker, "Connection");
    let _client = broker.connect_with(&[("client-id", "billing"), ("login", "app"), ("passcode", "hunter2")]);
    let advisory = next_about(&mut watcher, "billing");
    assert!(!advisory.head.contains("hunter2") && !advisory.text().contains("hunter2"), "{advisory:?}");
}

#[test]
fn a_temporary_queue_is_announced() {
    let broker = Broker::start();
    let mut watcher = watch(&broker, "TempQueue");
    let _owner = broker.listener("/temp-queue/replies", &[]);
    expect_advisory(&mut watcher, "DestinationInfo");
}

#[test]
fn the_queues_of_an_earlier_run_are_replayed_as_json_whatever_their_names() {
    let mut broker = Broker::start();
    broker.publish_texts("/queue/say \"a\\b\"", &["waiting"]);
    broker.crash_and_restart();
    assert_mentions(
        expect_advisory(&mut watch(&broker, "Queue"), "DestinationInfo").text(),
        &[r#"say \"a\\b\""#],
    );
}

#[test]
fn a_replay_goes_only_to_the_new_subscriber() {
    let broker = Broker::start();
    let _consumer = broker.listener(QUEUE, &[]);
    let watchers = [(); 2].map(|()| watch(&broker, "Consumer.Queue.work"));
    for mut watcher in watchers {
        expect_advisory(&mut watcher, "ConsumerInfo");
        watcher.expect_idle();
    }
}

#[test]
fn an_expiry_is_announced_with_its_id() {
    let broker = Broker::start();
    let mut watcher = watch(&broker, "Expired.Queue.work");
    broker.publish([Frame::send(QUEUE, "stale").with("persistent", true).with("expires", now() + 100)]);
    let advisory = expect_advisory(&mut watcher, "Message");
    let [dead_letter] = broker.expect_queued(DEAD_LETTERS, ["stale"]);
    assert_eq!(advisory["orignalMessageId"], dead_letter["message-id"]);
}

#[test]
fn a_topics_dead_letter_is_announced_once_its_nack_is_committed() {
    let broker = Broker::start();
    let mut watcher = watch(&broker, "MessageDLQd.Topic.news");
    let mut worker = broker.worker(TOPIC, &[("redelivery-limit", "0")]);
    broker.publish_texts(TOPIC, &["spared", "poison"]);
    let [spared, poison] = worker.expect(["spared", "poison"]);
    worker.request_all(transaction([worker.nack_for(&spared)], Frame::abort));
    worker.request_all(transaction([worker.nack_for(&poison)], Frame::commit));
    assert_eq!(expect_advisory(&mut watcher, "Message")["orignalMessageId"], poison["message-id"]);
}

#[test]
fn none_is_made_while_nobody_listens() {
    let broker = broker_with_policy("/topic/>", "retain = 10");
    let mut worker = broker.worker(QUEUE, &[]);
    broker.publish_texts(QUEUE, &["poison"]);
    let [message] = worker.expect(["poison"]);
    reject(&mut worker, &message);
    broker.listener(&advisory_topic("MessageDLQd.>"), &[("activemq.retroactive", "true")]).expect_idle();
    assert_counted(broker, &[("unrouted", 0)]);
}

#[test]
fn an_advisory_that_is_never_made_is_logged_and_a_send_to_one_is_refused() {
    let broker = Broker::start();
    for family in ["Producer", "SlowConsumer", "FULL"] {
        broker.listener(&advisory_topic(&format!("{family}.Queue.work")), &[]).expect_idle();
        assert_mentions(&broker.log(), &[&format!("ActiveMQ.Advisory.{family}")]);
    }
    let topic = advisory_topic("Connection");
    assert_refused(broker.client(), Frame::send(&topic, "{}"), &[&topic]);
}
