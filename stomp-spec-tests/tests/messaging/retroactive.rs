//! Subscribers that ask for what a topic has retained.

use crate::steps::*;

const RETROACTIVE: (&str, &str) = ("activemq.retroactive", "true");

mod portable {
    use super::*;

    #[test]
    fn by_default_nothing_is_replayed() {
        let (server, topic) = (Server::start(), new_topic());
        server.publish_texts(&topic, &["earlier"]);
        server.listener(&topic, &[RETROACTIVE]).expect_no_more_from(&topic);
    }
}

#[test]
fn each_subscriber_that_asks_gets_the_last_messages_and_then_the_new_ones() {
    let broker = broker_with_policy(TOPIC, "retain = 2");
    broker.publish_texts(TOPIC, &["one", "two", "three"]);
    let retroactive = [broker.listener(TOPIC, &[RETROACTIVE]), broker.durable("app", TOPIC, &[RETROACTIVE])];
    let mut plain = broker.listener(TOPIC, &[]);
    broker.publish_texts(TOPIC, &["new"]);
    plain.expect(["new"]);
    for mut client in retroactive {
        client.expect(["two", "three", "new"]);
    }
}

#[test]
fn a_durable_subscription_gets_no_replay_when_it_resumes() {
    let broker = broker_with_policy(TOPIC, "retain = 5");
    broker.durable("app", TOPIC, &[RETROACTIVE]).disconnect();
    broker.publish_texts(TOPIC, &["once"]);
    let mut client = broker.durable("app", TOPIC, &[RETROACTIVE]);
    client.expect(["once"]);
    client.expect_no_more_from(TOPIC);
}

#[test]
fn a_replay_follows_the_pattern_and_selector_and_each_topic_retains_its_own() {
    let broker = broker_with_policy("/topic/>", "retain = 1");
    let topics = ["/topic/price.tea", "/topic/price.rice", "/topic/price.salt", "/topic/stock.tea"];
    broker.publish(topics.map(|topic| Frame::send(topic, topic).with("topic", topic)));
    let mut client =
        broker.listener("/topic/price.*", &[RETROACTIVE, ("selector", "topic NOT LIKE '%salt'")]);
    expect_in_any_order(&mut client, &topics[..2]);
    client.expect_idle();
}

#[test]
fn committed_and_fired_messages_are_replayed_but_not_aborted_or_expired_ones() {
    let broker = broker_with_policy(TOPIC, "retain = 10");
    broker.publish(transaction([Frame::send(TOPIC, "aborted")], Frame::abort));
    broker.publish(transaction([Frame::send(TOPIC, "committed")], Frame::commit));
    broker.publish([
        Frame::send(TOPIC, "expired").with("expires", now() + 100),
        Frame::send(TOPIC, "fired").with(DELAY, 1),
        Frame::send(TOPIC, "not yet").with(DELAY, HOUR),
    ]);
    let_timers_run(&broker, 101);
    let mut client = broker.worker(TOPIC, &[RETROACTIVE]);
    let [_, fired] = client.expect(["committed", "fired"]);
    retry_in(&mut client, &fired, 0);
    client.expect(["fired"]);
    client.expect_no_more_from(TOPIC);
}

#[test]
fn retained_messages_are_not_stored() {
    let mut broker = broker_with_policy(TOPIC, "retain = 1");
    broker.publish_texts(TOPIC, &["earlier run"]);
    broker.crash_and_restart();
    broker.listener(TOPIC, &[RETROACTIVE]).expect_no_more_from(TOPIC);
}
