//! What clients of linked brokers see.

use crate::cable::Cable;
use crate::http::Http;
use crate::steps::*;
use crate::{await_link, link_to, linked_to, share_demand};

fn pair() -> [Broker; 2] {
    let called = Broker::start();
    [linked_to(called.address(), ""), called]
}

#[test]
fn one_entry_carries_queues_and_topics_both_ways() {
    let [caller, called] = pair();
    for (near, far) in [(&caller, &called), (&called, &caller)] {
        for destination in [new_queue(), new_topic()] {
            let mut client = far.listener(&destination, &[]);
            share_demand(near, far);
            near.publish_texts(&destination, &["a", "b"]);
            client.expect(["a", "b"]);
            client.expect_no_more_from(&destination);
        }
    }
}

#[test]
fn a_message_arrives_as_it_would_have_at_home() {
    let [near, far] = pair();
    let expires = (now() + HOUR).to_string();
    let headers = [
        ("colour", "a:b\n\\ü"),
        ("content-type", "image/png"),
        ("priority", "8"),
        ("persistent", "true"),
        ("expires", &expires),
        ("correlation-id", "7"),
        ("reply-to", OTHER_QUEUE),
        (GROUP, "g"),
    ];
    let body = Vec::from_iter((0..3 << 20).map(|at: u32| at as u8));
    let (mut at_home, mut abroad) = (near.listener(TOPIC, &[]), far.listener(TOPIC, &[]));
    share_demand(&near, &far);
    near.publish([Frame::send_bytes(TOPIC, &body).with_all(&headers)]);
    let [at_home, abroad] = [at_home.message(), abroad.message()].map(|mut message| {
        message.headers.retain(|(name, _)| name != "message-id");
        message
    });
    assert_eq!(at_home.headers, abroad.headers);
    assert_headers(&abroad, &headers);
    assert!(abroad.body == body);
}

#[test]
fn a_backlog_larger_than_memory_crosses_a_chain_in_order() {
    let middle = Broker::with_config(LITTLE_MEMORY);
    let config = format!("{LITTLE_MEMORY}\n{}", link_to(middle.address(), ""));
    let [first, last] = [(); 2].map(|()| Broker::with_config(&config));
    first.publish((0..3000).map(|number| numbered(QUEUE, number, 1000)));
    expect_numbers(&mut last.listener(QUEUE, &[]), 0..3000);
    for broker in [first, middle, last] {
        Http::of(&broker).await_view("overview", "/contents/size", 0);
    }
}

#[test]
fn messages_move_back_when_their_consumer_leaves() {
    let [near, far] = pair();
    near.publish_texts(QUEUE, &["a", "b", "c"]);
    let mut leaver = far.worker(QUEUE, &[(PREFETCH, "2")]);
    leaver.expect(["a", "b"]);
    leaver.disconnect();
    let back = expect_in_any_order(&mut near.listener(QUEUE, &[]), &["a", "b", "c"]);
    assert_eq!(
        Vec::from_iter(back.iter().map(|it| it.header("redelivered"))),
        [Some("true"), Some("true"), None]
    );
}

#[test]
fn a_message_is_retried_and_dead_lettered_where_it_fails_as_its_sender_asked() {
    let [near, far] = pair();
    near.publish([Frame::send(QUEUE, "bad").with("redelivery-limit", 1).with("redelivery-delay", 0)]);
    let mut worker = far.worker(QUEUE, &[]);
    for _ in 0..2 {
        let [message] = worker.expect(["bad"]);
        worker.nack(&message);
    }
    Http::of(&far).await_view("overview", "/dead_letters", 1);
    let [letter] = near.listener(DEAD_LETTERS, &[]).expect(["bad"]);
    assert_headers(&letter, &[("original-destination", QUEUE)]);
}

#[test]
fn a_job_stays_where_it_was_accepted_and_what_it_fires_is_forwarded() {
    let [near, far] = pair();
    let mut worker = far.listener(QUEUE, &[]);
    let receipt =
        near.publish([Frame::send(QUEUE, "tick").with(DELAY, 50).with(PERIOD, HOUR).with(REPEAT, 1)]);
    let [fired] = worker.expect(["tick"]);
    assert_eq!(fired[JOB_ID], receipt[JOB_ID]);
    expect_jobs(&near, ["tick"]);
    expect_jobs(&far, []);
}

#[test]
fn a_reply_finds_a_temporary_queue_on_another_broker() {
    let [near, far] = pair();
    let (mut asker, mut server) = (near.listener("/temp-queue/answers", &[]), far.listener(QUEUE, &[]));
    asker.request(Frame::send(QUEUE, "question").with("reply-to", "/temp-queue/answers"));
    let [question] = server.expect(["question"]);
    server.request(Frame::send(&question["reply-to"], "answer"));
    assert_headers(&asker.expect(["answer"])[0], &[("destination", "/temp-queue/answers")]);
}

#[test]
fn an_offline_durable_subscriber_gets_what_was_sent_while_its_broker_was_down() {
    let mut far = Broker::start();
    let cable = Cable::to(far.address());
    let mut near = linked_to(cable.address, "");
    far.durable("app", TOPIC, &[]).disconnect();
    share_demand(&near, &far);
    cable.cut();
    far.kill();
    near.publish_texts(TOPIC, &["a"]);
    near.crash_and_restart();
    near.publish_texts(TOPIC, &["b"]);
    await_link(&near, "waiting", 2);

    far.start_again();
    cable.lead_to(far.address());
    let mut subscriber = far.durable("app", TOPIC, &[]);
    subscriber.expect(["a", "b"]);
    await_link(&near, "waiting", 0);
    subscriber.expect_no_more_from(TOPIC);
}

#[test]
fn a_link_finds_the_host_that_answers() {
    let (silent, far) = (Cable::loose(), Broker::start());
    let near =
        Broker::with_config(&format!("[[link]]\nurl = 'stomp://{},{}'", silent.address, far.address()));
    near.publish_texts(QUEUE, &["a"]);
    far.listener(QUEUE, &[]).expect(["a"]);
}

#[test]
fn two_brokers_that_dial_each_other_deliver_once() {
    let cable = Cable::loose();
    let one = Broker::with_config(&link_to(cable.address, ""));
    let other = linked_to(one.address(), "");
    cable.lead_to(other.address());
    Http::of(&one).await_view("overview", "/connections", 2);
    let mut subscriber = other.listener(TOPIC, &[]);
    share_demand(&one, &other);
    one.publish_texts(TOPIC, &["a", "b"]);
    subscriber.expect(["a", "b"]);
    assert_eq!(Http::of(&one).view("links").as_array().unwrap().len(), 1);
    share_demand(&one, &other);
    subscriber.expect_no_more_from(TOPIC);
}

#[test]
fn the_largest_body_crosses_with_its_headers() {
    let limit = "limits.body = '64KiB'\n";
    let far = Broker::with_config(limit);
    let near = Broker::with_config(&(limit.to_owned() + &link_to(far.address(), "")));
    near.publish([Frame::send_bytes(QUEUE, &[1; 64 << 10]).with("note", "\u{1}".repeat(5000))]);
    assert_eq!(far.listener(QUEUE, &[]).message().body.len(), 64 << 10);
}

#[test]
fn an_expiry_in_the_past_or_at_the_end_of_time_holds_nothing_up() {
    let [near, far] = pair();
    let mut subscriber = far.listener(TOPIC, &[]);
    share_demand(&near, &far);
    near.publish([Frame::send(TOPIC, "late").with("expires", now() - DAY)]);
    near.publish([Frame::send(TOPIC, "lasting").with("expires", "9999-01-01T00:00:00Z")]);
    subscriber.expect(["lasting"]);
}
