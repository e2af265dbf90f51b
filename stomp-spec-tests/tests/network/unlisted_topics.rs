//! A topic that is taken off a bridge's list. The other end is `STOMP_BROKER` if that is set.

use std::fs;

use stomp_spec_tests::poll;

use crate::await_link;
use crate::bridges::{address_of, bridge_to};
use crate::cable::Cable;
use crate::http::Http;
use crate::steps::*;

const REMOVED: &str = "removed the subscription";

/// A way to take a topic off the list: the text that takes the place of the list, and how it is applied.
type Edit = (Option<&'static str>, fn(&mut Broker));

const EDITS: [Edit; 3] = [
    (Some("push = ['/queue/unused']"), |broker| _ = broker.reload()),
    (Some("push = ['/queue/unused']"), Broker::crash_and_restart),
    (None, |broker| _ = broker.reload()),
];

/// Replaces the bridge's list, or with `None` removes the bridge. Returns the old configuration.
fn edit(broker: &Broker, list: Option<&str>) -> String {
    let path = broker.working_dir().join("stompede.toml");
    let old = fs::read_to_string(&path).unwrap();
    let (keys, _) = old.rsplit_once('\n').unwrap();
    fs::write(path, list.map(|list| format!("{keys}\n{list}")).unwrap_or_default()).unwrap();
    old
}

fn await_log(broker: &Broker, words: &str) {
    poll(words, || broker.log().contains(words).then_some(()));
}

fn await_no_collecting(broker: &Broker) {
    Http::of(broker).await_view("subscriptions", "/items/0/subscription/selector", "FALSE");
}

#[test]
fn a_pushed_topics_subscription_is_removed_once_its_backlog_has_crossed() {
    for (list, apply) in EDITS {
        let (other, topic) = (Server::start(), new_topic());
        let (cable, mut subscriber) = (Cable::loose(), other.listener(&topic, &[]));
        let mut broker = bridge_to(cable.address, "push", &topic);
        broker.publish_texts(&topic, &["one", "two"]);
        edit(&broker, list);
        apply(&mut broker);
        await_no_collecting(&broker);
        broker.publish_texts(&topic, &["too late"]);

        cable.lead_to(address_of(&other));
        subscriber.expect(["one", "two"]);
        Http::of(&broker).await_view("overview", "/subscriptions", 0);
        other.publish_texts(&topic, &["end"]);
        subscriber.expect(["end"]);
    }
}

#[test]
fn a_backlog_whose_bridge_has_gone_is_kept_and_crosses_when_the_topic_is_listed_again() {
    let (other, topic) = (Server::start(), new_topic());
    let (cable, mut subscriber) = (Cable::loose(), other.listener(&topic, &[]));
    let mut broker = bridge_to(cable.address, "push", &topic);
    broker.publish_texts(&topic, &["kept"]);
    let config = edit(&broker, None);
    broker.crash_and_restart();
    await_log(&broker, "its backlog cannot cross");
    broker.publish_texts(&topic, &["not collected"]);

    fs::write(broker.working_dir().join("stompede.toml"), config).unwrap();
    cable.lead_to(address_of(&other));
    broker.reload();
    broker.publish_texts(&topic, &["new"]);
    subscriber.expect(["kept", "new"]);
}

fn retire_pulled_topic((list, apply): Edit) {
    let (other, topic) = (Server::start(), new_topic());
    let cable = Cable::to(address_of(&other));
    let mut broker = bridge_to(cable.address, "pull", &topic);
    poll("the bridge to subscribe", || {
        other.publish_texts(&topic, &["probe"]);
        Some(()).filter(|()| Http::of(&broker).view("links")[0]["received"] != 0)
    });
    broker.durable("app", &topic, &[("selector", "backlog = true")]).disconnect();
    cable.cut();
    await_link(&broker, "up", false);
    let backlog = |number| numbered(&topic, number, 100).with("persistent", true).with("backlog", true);
    other.publish((0..2500).map(backlog));
    let config = edit(&broker, list);
    apply(&mut broker);

    cable.lead_to(address_of(&other));
    // RabbitMQ gives its messages no time, so there the topic has to fall silent.
    let is_busy = std::env::var_os("STOMP_BROKER").is_none();
    poll(REMOVED, || {
        is_busy.then(|| other.publish_texts(&topic, &["more"]));
        broker.log().contains(REMOVED).then_some(())
    });
    assert_eq!(Http::of(&broker).view("overview")["subscriptions"], 1);
    let mut subscriber = broker.durable("app", &topic, &[]);
    expect_numbers(&mut subscriber, 0..2500);

    // If the other broker had kept its subscription, this message would come first.
    other.publish([Frame::send(&topic, "missed").with("persistent", true)]);
    fs::write(broker.working_dir().join("stompede.toml"), config).unwrap();
    broker.reload();
    poll("the bridge to subscribe again", || {
        other.publish_texts(&topic, &["fresh"]);
        Some(()).filter(|()| Http::of(&broker).view("links")[0]["received"] != 0)
    });
    assert_eq!(subscriber.message().text(), "fresh");
}

#[test]
fn a_pulled_topics_subscription_is_removed_once_its_backlog_has_crossed() {
    std::thread::scope(|scope| EDITS.map(|edit| scope.spawn(move || retire_pulled_topic(edit))).map(drop));
}
