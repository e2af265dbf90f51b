//! A bridge, whose other end is `STOMP_BROKER` if that is set.

use std::fs;
use std::net::SocketAddr;

use crate::cable::Cable;
use crate::http::Http;
use crate::steps::*;
use crate::{await_failure, await_link};

pub fn address_of(server: &Server) -> SocketAddr {
    server.open().socket().peer_addr().unwrap()
}

pub fn bridge_to(address: SocketAddr, direction: &str, destination: &str) -> Broker {
    let login = format!("user = 'guest'\npassword = 'guest'\nclient_id = '{}'", new_name());
    Broker::with_config(&format!(
        "[[bridge]]\nurl = 'stomp://{address}'\n{login}\n{direction} = ['{destination}']"
    ))
}

fn samples(destination: &str) -> [Frame; 3] {
    let headers = [("colour", "a:b\\ü"), ("correlation-id", "7"), ("persistent", "true"), ("priority", "4")];
    [
        Frame::send(destination, "text"),
        Frame::send_bytes(destination, b"\0\xff"),
        Frame::send(destination, ""),
    ]
    .map(|frame| frame.with_all(&headers))
}

#[track_caller]
fn expect_samples(client: &mut Client, destination: &str) {
    for sample in samples(destination) {
        let message = client.message();
        assert_eq!(message.body, sample.body);
        for name in ["destination", "colour", "correlation-id", "persistent"] {
            assert_eq!(message.header(name), sample.header(name), "{name}");
        }
    }
}

#[test]
fn it_pulls_a_queues_backlog_and_what_follows() {
    let (other, queue) = (Server::start(), new_queue());
    other.publish(samples(&queue));
    let mut broker = bridge_to(address_of(&other), "pull", &queue);
    let mut consumer = broker.listener(&queue, &[]);
    expect_samples(&mut consumer, &queue);
    other.publish_texts(&queue, &["next"]);
    consumer.expect(["next"]);
    assert_eq!(await_link(&broker, "received", 4)["kind"], "bridge");
    assert!(broker.terminate().success());
    other.expect_waiting(&queue, []);
}

#[test]
fn it_pushes_a_queue_and_what_its_jobs_fire() {
    let (other, queue) = (Server::start(), new_queue());
    let broker = bridge_to(address_of(&other), "push", &queue);
    broker.publish(samples(&queue));
    broker.publish([Frame::send(&queue, "fired").with(DELAY, 20)]);
    let mut consumer = other.listener(&queue, &[]);
    expect_samples(&mut consumer, &queue);
    consumer.expect(["fired"]);
    Http::of(&broker).await_view("overview", "/contents/size", 0);
}

#[test]
fn a_pulled_topic_misses_nothing_while_the_bridge_is_down() {
    let (other, topic) = (Server::start(), new_topic());
    let mut broker = bridge_to(address_of(&other), "pull", &topic);
    await_link(&broker, "up", true);
    broker.durable("app", &topic, &[]).disconnect();
    stomp_spec_tests::poll("the bridge to subscribe", || {
        other.publish_texts(&topic, &["probe"]);
        Some(()).filter(|()| Http::of(&broker).view("links")[0]["received"] != 0)
    });
    assert!(broker.terminate().success());
    other.publish(samples(&topic));
    broker.start_again();
    let mut subscriber = broker.durable("app", &topic, &[]);
    let bodies = std::iter::repeat_with(|| subscriber.message().body).filter(|body| body != b"probe");
    assert_eq!(Vec::from_iter(bodies.take(3)), samples(&topic).map(|sample| sample.body));
}

#[test]
fn a_pushed_topic_misses_nothing_before_the_first_connection_or_when_the_url_changes() {
    let (other, topic) = (Server::start(), new_topic());
    let (cable, mut subscriber) = (Cable::loose(), other.listener(&topic, &[]));
    let mut broker = bridge_to(cable.address, "push", &topic);
    broker.publish(samples(&topic));
    let config = broker.working_dir().join("stompede.toml");
    let moved = fs::read_to_string(&config)
        .unwrap()
        .replace(&cable.address.to_string(), &address_of(&other).to_string());
    fs::write(config, moved).unwrap();
    broker.crash_and_restart();
    expect_samples(&mut subscriber, &topic);
}

/// Returns the numbers in the order that they came, once each has.
fn cross_with_breaks(direction: &str) -> Vec<usize> {
    const COUNT: usize = 4000;
    let (other, queue) = (Server::start(), new_queue());
    let cable = Cable::loose();
    let mut broker = bridge_to(cable.address, direction, &queue);
    let sends = (0..COUNT).map(|number| numbered(&queue, number, 100).with("persistent", true));
    if direction == "pull" {
        other.publish(sends)
    } else {
        broker.publish(sends)
    };
    for round in 0..4 {
        cable.lead_to(address_of(&other));
        stomp_spec_tests::poll("messages to cross", || {
            let link = Http::of(&broker).view("links")[0].take();
            (link["sent"] != 0 || link["received"] != 0 || round > 0 && link["up"] == true).then_some(())
        });
        cable.cut();
        broker.crash_and_restart();
    }
    cable.lead_to(address_of(&other));
    let mut consumer =
        if direction == "pull" { broker.listener(&queue, &[]) } else { other.listener(&queue, &[]) };
    let (mut numbers, mut missing) = (Vec::new(), std::collections::BTreeSet::from_iter(0..COUNT));
    while !missing.is_empty() {
        numbers.push(number_of(&consumer.message()));
        missing.remove(numbers.last().unwrap());
    }
    numbers
}

#[test]
fn breaks_and_crashes_lose_nothing_that_is_pulled() {
    let numbers = cross_with_breaks("pull");
    // RabbitMQ gives a message another id each time, so its redeliveries are not recognised.
    if std::env::var_os("STOMP_BROKER").is_none() {
        assert_eq!(numbers.len(), 4000, "some came twice");
    }
    println!("{} pulled", numbers.len());
}

#[test]
fn breaks_and_crashes_lose_nothing_that_is_pushed() {
    println!("{} pushed", cross_with_breaks("push").len());
}

#[test]
fn what_the_other_broker_refuses_is_retried_and_holds_up_nothing_else() {
    let other = broker_with_policy("/queue/>", "max_bytes = '10KiB'");
    let config =
        format!("[[bridge]]\nurl = 'stomp://{}'\npush = ['{QUEUE}', '{OTHER_QUEUE}']", other.address());
    let broker = Broker::with_config(&config);
    let (mut consumer, mut bystander) = (other.listener(QUEUE, &[]), other.listener(OTHER_QUEUE, &[]));
    let large = numbered(QUEUE, 0, 20_000).with("redelivery-limit", 0).with("redelivery-delay", HOUR);
    broker.publish([
        Frame::send(QUEUE, "before"),
        large,
        Frame::send(QUEUE, "after"),
        Frame::send(OTHER_QUEUE, "beside"),
    ]);
    consumer.expect(["before", "after"]);
    bystander.expect(["beside"]);
    // Enough for it to return to full speed.
    for number in 0..150 {
        broker.publish([numbered(QUEUE, number, 10)]);
        expect_numbers(&mut consumer, [number]);
    }
    assert_eq!(Http::of(&broker).await_view("overview", "/contents/size", 1)["contents"]["retries"], 1);
    assert_mentions(&broker.log(), &["max_bytes", "message_id"]);
    assert_eq!(Http::of(&other).view("overview")["counters"]["enqueued"], 153);
}

#[test]
fn a_full_queue_here_makes_the_bridge_wait_without_a_break() {
    let (other, queue) = (Server::start(), new_queue());
    let mut broker = bridge_to(address_of(&other), "pull", &queue);
    let config = broker.working_dir().join("stompede.toml");
    let policy = format!("\n[[policy]]\nmatch = '{queue}'\nmax_length = 3");
    fs::write(&config, fs::read_to_string(&config).unwrap() + &policy).unwrap();
    broker.reload();
    other.publish((0..20).map(|number| numbered(&queue, number, 10)));
    Http::of(&broker).await_view("overview", "/contents/size", 3);
    expect_numbers(&mut broker.listener(&queue, &[]), 0..20);
    assert_eq!(await_link(&broker, "up", true)["received"], 20);
}

#[test]
fn each_firing_of_a_job_with_a_duplicate_id_crosses() {
    for direction in ["pull", "push"] {
        let other = Broker::start();
        let broker = bridge_to(other.address(), direction, QUEUE);
        let (source, target) = if direction == "pull" { (&other, &broker) } else { (&broker, &other) };
        source.publish([Frame::send(QUEUE, "tick").with(DUPLICATE_ID, "j").with(PERIOD, 20).with(REPEAT, 2)]);
        target.listener(QUEUE, &[]).expect(["tick"; 3]);
    }
}

#[test]
fn two_copies_of_one_message_are_both_pulled() {
    let other = Broker::start();
    let broker = bridge_to(other.address(), "pull", QUEUE);
    other.publish_texts(&format!("{QUEUE},{OTHER_QUEUE}"), &["twin"]);
    let order = serde_json::json!({ "queue": OTHER_QUEUE, "all": true, "to": QUEUE });
    Http::of(&other).order("messages/move", order).expect_count(1);
    broker.listener(QUEUE, &[]).expect(["twin"; 2]);
}

#[test]
fn a_temporary_reply_to_is_left_out() {
    let (other, queue) = (Server::start(), new_queue());
    let broker = bridge_to(address_of(&other), "pull", &queue);
    let mut asker = other.client();
    for reply_to in ["/temp-queue/answers", OTHER_QUEUE] {
        asker.request(Frame::send(&queue, "question").with("reply-to", reply_to));
    }
    let [temporary, lasting] = broker.listener(&queue, &[]).expect(["question"; 2]);
    assert_lacks(&temporary, &["reply-to"]);
    assert_headers(&lasting, &[("reply-to", OTHER_QUEUE)]);
}

#[test]
fn a_refused_subscription_is_shown_with_its_destination() {
    let other = Broker::with_config("[[user]]\nname = 'guest'\npassword = 'guest'\nsubscribe = []");
    let broker = bridge_to(other.address(), "pull", QUEUE);
    await_failure(&broker, "may not subscribe");
    assert_eq!(
        await_link(&broker, "kind", "bridge")["address"],
        format!("stomp://{} pull {QUEUE}", other.address())
    );
}

/// RabbitMQ has no such queue, and so does not pass.
#[test]
fn pulled_dead_letters_are_listed_and_can_be_replayed() {
    let (other, queue) = (Server::start(), new_queue());
    other.publish([Frame::send(&queue, "failed").with("persistent", true)]);
    let mut worker = other.worker(&queue, &[]);
    let [message] = worker.expect(["failed"]);
    reject(&mut worker, &message);

    let broker = bridge_to(address_of(&other), "pull", DEAD_LETTERS);
    let http = Http::of(&broker);
    http.await_view("overview", "/dead_letters", 1);
    let order = serde_json::json!({ "queue": DEAD_LETTERS, "origin": queue });
    http.order("messages/replay", order).expect_count(1);
    assert_lacks(&broker.expect_queued(&queue, ["failed"])[0], &["original-destination"]);
}

#[test]
fn a_pulled_copy_for_a_composite_destination_is_no_dead_letter() {
    let other = Broker::start();
    other.publish_texts(&format!("{QUEUE},{OTHER_QUEUE}"), &["copy"]);
    let broker = bridge_to(other.address(), "pull", QUEUE);
    assert_eq!(Http::of(&broker).await_view("overview", "/contents/size", 1)["dead_letters"], 0);
}

#[test]
fn a_bridge_that_is_down_shows_what_waits_to_be_pushed() {
    for destination in [QUEUE, TOPIC] {
        let cable = Cable::loose();
        let broker = bridge_to(cable.address, "push", destination);
        broker.publish(samples(destination));
        assert_eq!(await_link(&broker, "waiting", 3)["up"], false);
    }
}
