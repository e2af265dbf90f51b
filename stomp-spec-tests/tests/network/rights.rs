//! Who may open a link, and what it then carries.

use std::fs;

use stomp_spec_tests::Version;

use crate::http::{Http, PASSWORD, log_in, user};
use crate::peer::{self, forwarded, greeting};
use crate::steps::*;
use crate::{await_failure, await_link, link_to, linked_to};

fn login(name: &str) -> String {
    format!("user = '{name}'\npassword = '{PASSWORD}'")
}

/// Of messages to both queues, only the one to [`QUEUE`] crosses.
#[track_caller]
fn expect_only_work_to_cross(mut sender: Client, mut consumer: Client) {
    consumer.subscribe("/queue/*", "auto");
    sender.send_all(OTHER_QUEUE, &["stays"]);
    for text in ["a", "b"] {
        sender.send_all(QUEUE, &[text]);
        consumer.expect([text]);
    }
    consumer.disconnect();
    sender.subscribe(OTHER_QUEUE, "auto");
    sender.expect(["stays"]);
    sender.disconnect();
}

#[test]
fn a_list_of_destinations_holds_both_ways() {
    let called = Broker::start();
    let caller = linked_to(called.address(), "destinations = ['/queue/work', '/topic/>']");
    expect_only_work_to_cross(caller.connect(), called.connect());
    expect_only_work_to_cross(called.connect(), caller.connect());
}

#[test]
fn a_link_has_the_rights_of_its_user() {
    let branch = "link = true\nsend = ['/queue/work']\nsubscribe = ['/queue/work']";
    let called = Broker::with_config(&(user("app", "") + &user("branch", branch)));
    let caller = linked_to(called.address(), &login("branch"));
    expect_only_work_to_cross(caller.connect(), log_in(&called, "app"));
    expect_only_work_to_cross(log_in(&called, "app"), caller.connect());
}

#[test]
fn a_refused_link_says_why_and_keeps_its_password_to_itself() {
    let called = Broker::with_config(&user("app", "send = ['/queue/>']"));
    for (keys, words) in [
        (login("app"), "may not open a link"),
        (login("nobody"), "the other broker says"),
        (String::new(), "the other broker says"),
    ] {
        let caller = Broker::with_config(&link_to(called.address(), &keys));
        await_failure(&caller, words);
        assert!(caller.log().contains(words) && !caller.log().contains(PASSWORD), "{}", caller.log());
    }
}

#[test]
fn rights_that_a_reload_gives_or_takes_reach_an_open_link() {
    let config = |queue: &str| {
        user("app", "admin = true") + &user("branch", &format!("link = true\nsend = ['{queue}']"))
    };
    let mut called = Broker::with_config(&config(OTHER_QUEUE));
    let caller = linked_to(called.address(), &login("branch"));
    caller.publish_texts(QUEUE, &["waits"]);
    let mut consumer = log_in(&called, "app");
    consumer.subscribe(QUEUE, "auto");
    fs::write(called.working_dir().join("stompede.toml"), config(QUEUE)).unwrap();
    called.reload();
    consumer.expect(["waits"]);
    consumer.disconnect();
    expect_only_work_to_cross(caller.connect(), log_in(&called, "app"));

    fs::write(called.working_dir().join("stompede.toml"), user("app", "admin = true")).unwrap();
    called.reload();
    await_link(&caller, "up", false);
    Http::of(&called).by("app").await_view("links", "/0/up", false);
}

#[test]
fn a_frame_that_no_broker_would_send_ends_only_that_link() {
    let broker =
        Broker::with_config(&(user("app", "") + &user("branch", "link = true\nsend = ['/queue/work']")));
    for (frames, words) in [
        (vec![forwarded("work", 4, &[2])], "greeting"),
        (vec![greeting(), greeting()], "greeting"),
        (vec![Frame::subscribe(QUEUE).encode(Version::V1_2)], "no kind of frame"),
        (vec![peer::frame(peer::SIGNAL, b"{")], "unreadable"),
        (vec![greeting(), peer::frame(peer::MESSAGE, b"text")], "unreadable"),
        (vec![greeting(), forwarded("work", 4, &[])], "no target"),
        (vec![greeting(), forwarded("", 4, &[2])], "destination"),
        (vec![greeting(), forwarded("work", 10, &[2])], "priority"),
        (vec![greeting(), forwarded("other", 4, &[2])], "may not send"),
    ] {
        let mut link = peer::open_link(&broker, &[("login", "branch"), ("passcode", PASSWORD)]);
        link.write_bytes(frames.concat());
        assert_mentions(&peer::await_error(&mut link), &[words]);
    }
    let mut client = log_in(&broker, "app");
    client.subscribe("/queue/*", "auto");
    client.expect_no_more_from(QUEUE);
}
