//! Topic subscriptions that outlive their connection.

use std::fs;
use std::path::Path;

use crate::steps::*;

const CLIENT_ACK: Headers = &[("ack", "client-individual")];

mod portable {
    use super::*;

    #[test]
    fn a_subscription_collects_while_its_client_is_away() {
        let (server, client_id, topic) = (Server::start(), new_name(), new_topic());
        server.publish_texts(&topic, &["too early"]);
        server.durable(&client_id, &topic, &[]).disconnect();
        server.publish_texts(&topic, &["one", "two"]);
        let mut client = server.durable(&client_id, &topic, &[]);
        assert_headers(
            &client.expect(["one", "two"])[0],
            &[("destination", &topic), ("subscription", ARCHIVE)],
        );
        client.expect_no_more_from(&topic);
    }

    #[test]
    fn a_plain_unsubscribe_detaches_and_one_that_names_the_subscription_then_deletes_it() {
        let (server, topic) = (Server::start(), new_topic());
        let mut client = server.durable(&new_name(), &topic, &[]);
        client.request_all([Frame::unsubscribe(ARCHIVE), Frame::send(&topic, "kept")]);
        client.request(subscribe_durably(ARCHIVE, &topic));
        client.expect(["kept"]);

        client.request_all([Frame::unsubscribe(ARCHIVE), Frame::send(&topic, "deleted with it")]);
        client.request(delete_subscription(ARCHIVE));
        client.request_all([Frame::send(&topic, "for nobody"), subscribe_durably(ARCHIVE, &topic)]);
        client.expect_no_more_from(&topic);
    }

    #[test]
    fn each_pair_of_client_id_and_name_is_a_subscription_of_its_own() {
        let (server, topic, alice, bob) = (Server::start(), new_topic(), new_name(), new_name());
        let keys = [(&alice, "first"), (&alice, "second"), (&bob, "first")];
        let attach = |(client_id, name): (&String, &str)| {
            let mut client = server.client_named(client_id);
            client.request(subscribe_durably(name, &topic));
            client
        };
        keys.into_iter().map(attach).for_each(Client::disconnect);
        server.publish_texts(&topic, &["for all"]);
        for mut client in keys.into_iter().map(attach) {
            client.expect(["for all"]);
            client.disconnect();
        }
    }

    #[test]
    fn what_was_not_acknowledged_is_there_on_return() {
        let (server, client_id, topic) = (Server::start(), new_name(), new_topic());
        let mut client = server.durable(&client_id, &topic, CLIENT_ACK);
        server
            .publish(["one", "two", "three"].map(|text| Frame::send(&topic, text).with("persistent", true)));
        let [one, ..] = client.expect(["one", "two", "three"]);
        client.ack(&one);
        client.disconnect();
        server.durable(&client_id, &topic, &[]).expect(["two", "three"]);
    }

    #[test]
    fn a_selector_and_a_wildcard_hold_while_the_client_is_away() {
        let (server, client_id, topic) = (Server::start(), new_name(), new_topic());
        let attach = || server.durable(&client_id, &format!("{topic}.*"), &[("selector", "colour = 'red'")]);
        attach().disconnect();
        let send = |suffix, colour| Frame::send(&format!("{topic}.{suffix}"), suffix).with("colour", colour);
        server.publish([send("a", "red"), send("b", "blue"), send("c.d", "red"), send("e", "red")]);
        attach().expect(["a", "e"]);
    }

    #[test]
    fn a_queue_a_second_attachment_and_the_deletion_of_an_unknown_name_are_refused() {
        let (server, topic) = (Server::start(), new_topic());
        for frame in [
            subscribe_durably("other", &new_queue()),
            Frame::subscribe_as("again", &topic).with(SUBSCRIPTION_NAME, ARCHIVE),
            delete_subscription("unknown"),
        ] {
            server.durable(&new_name(), &topic, &[]).refusal_of(frame);
        }
    }
}

#[test]
fn in_every_spelling_and_version_a_subscription_and_its_deletion_survive_a_crash() {
    let spellings: [Headers; 6] = [
        &[(SUBSCRIPTION_NAME, "mine")],
        &[("activemq.subcriptionName", "mine")],
        &[("durable-subscription-name", "mine")],
        &[("durable-subscriber-name", "mine")],
        &[("durable", "true"), ("auto-delete", "false")],
        &[("persistent", "true"), ("auto-delete", "false")],
    ];
    let cases: Vec<_> =
        spellings.iter().flat_map(|&spelling| Version::ALL.map(|version| (spelling, version))).collect();
    let for_each_case = |broker: &Broker, step: &dyn Fn(Client, Frame)| {
        for (number, &(spelling, version)) in cases.iter().enumerate() {
            println!("{spelling:?} in STOMP {version}");
            let id = format!("case-{number}");
            let mut client =
                Client::connect(broker.address(), Frame::connect(version).with("client-id", &id));
            client.request(Frame::subscribe_as(&id, TOPIC).with_all(spelling));
            step(client, Frame::unsubscribe(&id).with_all(spelling));
        }
    };

    let mut broker = Broker::start();
    for_each_case(&broker, &|client, _| client.disconnect());
    broker.crash_and_restart();
    broker.publish_texts(TOPIC, &["kept"]);
    broker.crash_and_restart();
    for_each_case(&broker, &|mut client, deletion| {
        client.expect(["kept"]);
        client.request(deletion);
    });
    broker.crash_and_restart();
    broker.publish_texts(TOPIC, &["for nobody"]);
    assert_counted(broker, &[("unrouted", 1)]);
}

#[test]
fn activemqs_name_outranks_artemiss() {
    let broker = Broker::start();
    broker.durable("app", TOPIC, &[("durable-subscriber-name", "one")]).disconnect();
    broker.publish_texts(TOPIC, &["kept"]);
    let mut client = broker.durable("app", TOPIC, &[("durable-subscriber-name", "two")]);
    client.expect(["kept"]);
    client.request(delete_subscription(ARCHIVE).with("durable-subscriber-name", "three"));
    broker.publish_texts(TOPIC, &["for nobody"]);
    assert_counted(broker, &[("unrouted", 1)]);
}

/// Makes a durable subscription that is stored under Artemis's name, and leaves it.
fn store_under_artemiss_name(broker: &Broker, name: &str, topic: &str) {
    let mut client = broker.client_named("app");
    client.request(Frame::subscribe(topic).with("durable-subscriber-name", name));
    client.disconnect();
}

#[test]
fn a_subscription_stored_under_artemiss_name_is_found_and_takes_activemqs() {
    let mut broker = Broker::start();
    store_under_artemiss_name(&broker, "one", TOPIC);
    broker.publish_texts(TOPIC, &["kept"]);
    let _attached =
        broker.durable("app", TOPIC, &[("durable-subscriber-name", "one"), ("max-messages", "0")]);
    broker.crash_and_restart();
    broker.durable("app", TOPIC, &[("durable-subscriber-name", "two")]).expect(["kept"]);
}

#[test]
fn two_subscriptions_stored_under_artemiss_names_stay_apart_and_can_be_deleted() {
    let broker = Broker::start();
    let subscriptions = [("one", "/topic/a"), ("two", "/topic/b")];
    subscriptions.iter().for_each(|(name, topic)| store_under_artemiss_name(&broker, name, topic));
    let mut client = broker.client_named("app");
    for (name, topic) in subscriptions {
        broker.publish_texts(topic, &[name]);
        client.request(
            Frame::subscribe_as(name, topic)
                .with(SUBSCRIPTION_NAME, "app")
                .with("durable-subscriber-name", name),
        );
        client.expect([name]);
    }
    for (name, topic) in subscriptions.into_iter().rev() {
        client.request(delete_subscription("app").with("durable-subscriber-name", name));
        broker.publish_texts(topic, &["for nobody"]);
    }
    assert_counted(broker, &[("unrouted", 2)]);
}

#[test]
fn rabbitmqs_spelling_needs_no_client_id_and_is_keyed_by_id_and_destination() {
    let broker = Broker::start();
    let attach = |id, topic| {
        let mut client = broker.client();
        client.request(Frame::subscribe_as(id, topic).with("durable", true).with("auto-delete", false));
        client
    };
    let keys = [("one", "/topic/a"), ("one", "/topic/b"), ("two", "/topic/a"), ("two", "/topic/b")];
    keys.into_iter().for_each(|(id, topic)| attach(id, topic).disconnect());
    broker.publish(["/topic/a", "/topic/b"].map(|topic| Frame::send(topic, topic)));
    broker.client().request(Frame::unsubscribe("two").with("durable", true).with("destination", "/topic/b"));

    for (id, topic) in &keys[..3] {
        attach(id, topic).expect([topic]);
    }
    attach("two", "/topic/b").expect_no_more_from("/topic/b");
}

#[test]
fn deleting_an_attached_subscription_discards_what_it_holds_in_any_state() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let mut client = broker.durable("app", TOPIC, &[("ack", "client-individual"), (PREFETCH, "2")]);
    broker.publish((0..1000).map(|number| numbered(TOPIC, number, 1024)));
    let first = client.message();
    retry_in(&mut client, &first, 300);
    client.request(delete_subscription(ARCHIVE));

    let mut successor = broker.durable("app", TOPIC, &[]);
    expect_nothing_for(&mut successor, 300, TOPIC);
    successor.disconnect();
    broker.publish_texts(TOPIC, &["new"]);
    broker.crash_and_restart();
    let mut successor = broker.durable("app", TOPIC, &[]);
    successor.expect(["new"]);
    successor.expect_no_more_from(TOPIC);
}

#[test]
fn what_a_deleted_subscription_held_is_counted() {
    let broker = Broker::start();
    broker.durable("app", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["one", "two"]);
    broker.client_named("app").request(delete_subscription(ARCHIVE));
    assert_counted(broker, &[("discarded", 2)]);
}

fn size_of_tree(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size_of_tree(&entry.unwrap().path())).sum(),
        Err(_) => fs::metadata(path).unwrap().len(),
    }
}

#[test]
fn a_body_is_stored_once_and_stays_until_the_last_subscription_has_it() {
    const SIZE: usize = 256 << 10;
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let names: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    let mut client = broker.client_named("app");
    client.request_all(names.iter().map(|name| subscribe_durably(name, TOPIC)));
    client.disconnect();
    broker.publish((0..4).map(|number| numbered(TOPIC, number, SIZE)));
    broker.kill();
    let stored = size_of_tree(&broker.data_dir());
    assert!(stored < 20 << 20, "{stored} bytes, where a copy for each would take 100 MiB");

    broker.start_again();
    let read = |broker: &Broker, name| {
        let mut client = broker.client_named("app");
        client.request(subscribe_durably(name, TOPIC));
        for number in 0..4 {
            assert!(client.message().body == numbered(TOPIC, number, SIZE).body);
        }
        client.disconnect();
    };
    names[1..5].iter().for_each(|name| read(&broker, name));
    broker.client_named("app").request_all(names[5..].iter().map(|name| delete_subscription(name)));
    broker.crash_and_restart();
    read(&broker, &names[0]);
}

#[test]
fn a_client_that_reconnects_takes_its_subscription_from_its_half_dead_connection() {
    let broker = Broker::start();
    let mut half_dead = broker.durable("app", TOPIC, CLIENT_ACK);
    broker.publish_texts(TOPIC, &["in flight"]);
    half_dead.expect(["in flight"]);

    let mut reconnected = broker.durable("app", TOPIC, &[]);
    let [returned] = reconnected.expect(["in flight"]);
    assert_eq!(&returned["redelivered"], "true");
    assert_explains(&half_dead.frame(), &[ARCHIVE]);
    half_dead.expect_closed();
    reconnected.expect_no_more_from(TOPIC);
}

#[test]
fn two_connections_may_share_a_client_id() {
    let broker = Broker::start();
    let mut first = broker.durable("app", TOPIC, &[]);
    let mut second = broker.client_named("app");
    second.request_all([subscribe_durably("other", TOPIC), Frame::send(TOPIC, "for both")]);
    first.expect(["for both"]);
    second.expect(["for both"]);
}

#[test]
fn a_changed_selector_or_topic_keeps_the_backlog_and_holds_for_new_messages() {
    let mut broker = Broker::start();
    let send = |topic, colour| Frame::send(topic, format!("{colour} {topic}")).with("colour", colour);
    let publish_all = |broker: &Broker| {
        broker.publish(
            ["/topic/a", "/topic/b"].into_iter().flat_map(|topic| [send(topic, "red"), send(topic, "blue")]),
        )
    };
    broker.durable("app", "/topic/a", &[("selector", "colour = 'red'")]).disconnect();
    publish_all(&broker);
    let changed = [("selector", "colour = 'blue'"), ("ack", "client")];
    broker.durable("app", "/topic/b", &changed).disconnect();
    broker.crash_and_restart();
    publish_all(&broker);
    let [old, _] = broker.durable("app", "/topic/b", &changed).expect(["red /topic/a", "blue /topic/b"]);
    assert_eq!(&old["destination"], "/topic/a");
}

#[test]
fn each_subscription_keeps_its_own_place_in_a_paged_backlog_across_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    broker.durable("away", TOPIC, &[]).disconnect();
    let mut reader = broker.durable("reader", TOPIC, &[("ack", "client")]);
    broker.publish((0..2000).map(|number| numbered(TOPIC, number, 1024)));
    expect_numbers(&mut reader, 0..699);
    let last = reader.message();
    reader.ack(&last);
    broker.crash_and_restart();
    expect_numbers(&mut broker.durable("reader", TOPIC, &[]), 700..2000);
    expect_numbers(&mut broker.durable("away", TOPIC, &[]), 0..2000);
}

#[test]
fn a_retry_waits_through_a_crash_for_only_the_subscription_that_failed() {
    let mut broker = Broker::start();
    let [mut failing, mut healthy] = ["failing", "healthy"].map(|id| broker.durable(id, TOPIC, CLIENT_ACK));
    broker.publish_texts(TOPIC, &["news"]);
    let [copy] = healthy.expect(["news"]);
    healthy.ack(&copy);
    let [copy] = failing.expect(["news"]);
    let due = now() + 300;
    retry_in(&mut failing, &copy, 300);
    broker.crash_and_restart();

    let retry = expect_not_before(&mut broker.durable("failing", TOPIC, &[]), due, "news");
    assert_headers(&retry, &[("message-id", &copy["message-id"]), ("JMSXDeliveryCount", "2")]);
    broker.durable("healthy", TOPIC, &[]).expect_no_more_from(TOPIC);
}

#[test]
fn each_subscription_that_gives_up_leaves_a_dead_letter() {
    let mut broker = Broker::start();
    let clients = ["one", "two"].map(|id| broker.durable(id, TOPIC, CLIENT_ACK));
    broker.publish_texts(TOPIC, &["poison"]);
    for mut client in clients {
        let [copy] = client.expect(["poison"]);
        reject(&mut client, &copy);
    }
    broker.crash_and_restart();
    for dead_letter in broker.expect_queued(DEAD_LETTERS, ["poison"; 2]) {
        assert_eq!(&dead_letter["original-destination"], TOPIC);
    }
}

#[test]
fn only_committed_sends_and_acknowledgements_outlast_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.durable("app", TOPIC, CLIENT_ACK);
    broker.publish_texts(TOPIC, &["done", "undone"]);
    let [done, undone] = client.expect(["done", "undone"]).map(|message| client.ack_for(&message));
    client.request_all(transaction([done, Frame::send(TOPIC, "committed")], Frame::commit));
    client.request_all([
        Frame::begin("open"),
        undone.within("open"),
        Frame::send(TOPIC, "open").within("open"),
    ]);
    broker.crash_and_restart();
    let mut client = broker.durable("app", TOPIC, &[]);
    client.expect(["undone", "committed"]);
    client.expect_no_more_from(TOPIC);
}

#[test]
fn a_job_fires_into_a_detached_subscription() {
    let mut broker = Broker::start();
    broker.durable("app", TOPIC, &[]).disconnect();
    broker.publish([Frame::send(TOPIC, "tick").with(PERIOD, 50).with(REPEAT, 1)]);
    let_timers_run(&broker, 100);
    broker.crash_and_restart();
    let mut client = broker.durable("app", TOPIC, &[]);
    client.expect(["tick"; 2]);
    client.expect_no_more_from(TOPIC);
}

#[test]
fn a_refusal_names_what_is_at_fault() {
    let broker = Broker::start();
    assert_refused(broker.client(), subscribe_durably("mine", TOPIC), &["client-id"]);
    for destination in [QUEUE, "/temp-topic/own"] {
        assert_refused(broker.client_named("app"), subscribe_durably("mine", destination), &[destination]);
    }
    broker.durable("owner", TOPIC, &[]).disconnect();
    assert_refused(broker.client_named("another"), delete_subscription(ARCHIVE), &[ARCHIVE]);
}
