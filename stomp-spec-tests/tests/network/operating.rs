//! Watching, changing and moving a broker that has links.

use std::fs;

use serde_json::json;

use crate::cable::Cable;
use crate::http::{Http, encode};
use crate::run::{Run, ask, restore};
use crate::steps::*;
use crate::{await_failure, await_link, link_to, linked_to, share_demand};

fn reload(broker: &mut Broker, config: &str) {
    fs::write(broker.working_dir().join("stompede.toml"), config).unwrap();
    assert_eq!(broker.reload()["message"], "reloaded the settings");
}

#[test]
fn both_ends_show_the_link_and_what_has_crossed_it() {
    let called = Broker::start();
    let caller = linked_to(called.address(), "");
    share_demand(&caller, &called);
    await_link(&caller, "waiting", 0);
    let url = format!("stomp://{}", called.address());
    for (broker, other, address, [sent, received]) in
        [(&caller, &called, &*url, [1, 0]), (&called, &caller, "127.0.0.1", [0, 1])]
    {
        let (http, name) = (Http::of(broker), Http::of(other).view("overview")["name"].take());
        let mut link = http.view("links")[0].take();
        let outbox = link["outbox"].take();
        let expected = json!({
            "kind": "link", "address": address, "broker": name, "up": true, "error": null,
            "outbox": null, "waiting": 0, "sent": sent, "received": received,
        });
        assert_eq!(link, expected);
        assert_eq!(http.view(&format!("queue?queue={}", encode(outbox.as_str().unwrap())))["enqueued"], sent);
        let labels = format!("{{address=\"{address}\",broker={name}}}");
        let samples =
            [format!("stompede_link_up{labels} 1"), format!("stompede_link_sent_total{labels} {sent}")];
        assert_mentions(http.get("/metrics").text(), &[&samples[0], &samples[1]]);
    }
}

#[test]
fn a_link_that_fails_says_why_once_and_comes_up_by_itself() {
    let cable = Cable::loose();
    let near = Broker::with_config(&link_to(cable.address, ""));
    await_failure(&near, "closed the connection");
    assert_mentions(Http::of(&near).get("/metrics").text(), &["broker=\"\"} 0"]);
    cable.lead_to(near.address());
    await_failure(&near, "to itself");
    cable.lead_to(near.address_of("HTTP"));
    await_failure(&near, "does not speak STOMP");
    let far = Broker::start();
    cable.lead_to(far.address());
    assert_eq!(await_link(&near, "up", true)["error"], json!(null));
    assert_eq!(near.log().matches(r#""reason":"127.0.0.1 does not speak STOMP"#).count(), 1);
}

#[test]
fn a_reload_adds_and_removes_links() {
    let (mut near, far) = (Broker::with_config(""), Broker::start());
    reload(&mut near, &link_to(far.address(), ""));
    share_demand(&near, &far);
    reload(&mut near, &(link_to(far.address(), "") + &link_to(Cable::loose().address, "")));
    share_demand(&near, &far);
    assert_eq!(await_link(&near, "waiting", 0)["sent"], 2, "it has not stayed connected");
    reload(&mut near, "");
    await_link(&far, "up", false);
}

/// The first has a message for a durable subscriber at the second, and cannot reach it.
fn parted() -> (Broker, Broker) {
    let far = Broker::start();
    let cable = Cable::to(far.address());
    let near = linked_to(cable.address, "");
    far.durable("app", TOPIC, &[]).disconnect();
    share_demand(&near, &far);
    await_link(&near, "waiting", 0);
    cable.cut();
    near.publish_texts(TOPIC, &["waiting"]);
    await_link(&near, "up", false);
    (near, far)
}

#[test]
fn an_export_keeps_a_brokers_place_in_the_network() {
    let (near, far) = parted();
    let name = Http::of(&near).view("overview")["name"].take();
    let near = restore(ask(&near, &["export"]).bytes());
    near.publish_texts(TOPIC, &["later"]);
    assert_eq!(Http::of(&near).view("overview")["name"], name);

    let launch = Launch::on_free_port().config(&link_to(near.address(), ""));
    crate::run::import_into(launch.data_dir(), ask(&far, &["export"]).bytes()).succeeds();
    launch.start().durable("app", TOPIC, &[]).expect(["waiting", "later"]);
}

#[test]
fn deleting_an_outbox_forgets_a_broker_that_has_gone() {
    let (mut near, _) = parted();
    reload(&mut near, "");
    let (http, link) = (Http::of(&near), await_link(&near, "waiting", 1));
    http.delete(&format!("/api/admin/queue?queue={}", encode(link["outbox"].as_str().unwrap()))).expect(204);
    near.crash_and_restart();
    near.publish_texts(TOPIC, &["for nobody"]);
    let overview = Http::of(&near).view("overview");
    assert_eq!((&overview["links"], &overview["contents"]["size"]), (&json!(0), &json!(0)));
}

#[test]
fn bench_measures_across_a_link() {
    let far = Broker::start();
    let near = linked_to(far.address(), "");
    let _known_subscriber = far.listener(TOPIC, &[]);
    share_demand(&near, &far);
    for kind in [&[QUEUE][..], &[TOPIC, "--consumers", "2"]] {
        let addresses = [("--address", &near), ("--consumer-address", &far)];
        let mut bench = stomp_spec_tests::stompede();
        bench.args(["bench", "--count", "500", "--json"]).args(kind);
        bench.args(addresses.map(|(flag, broker)| format!("{flag}={}", broker.address()))).succeeds();
    }
    assert_eq!(await_link(&near, "waiting", 0)["sent"], 1001);
}

#[test]
fn a_restore_loses_nothing_that_was_called_back_after_the_export() {
    let far = Broker::start();
    let cable = Cable::to(far.address());
    let mut near = linked_to(cable.address, "");
    far.durable("app", TOPIC, &[]).disconnect();
    share_demand(&near, &far);
    cable.cut();
    near.publish_texts(TOPIC, &["exported"]);
    await_link(&near, "up", false);
    let outbox = await_link(&near, "waiting", 1)["outbox"].take();
    let export = ask(&near, &["export"]).bytes();

    Http::of(&near).order("messages/replay", json!({ "queue": outbox, "all": true })).expect_count(1);
    Http::of(&near).order("messages/delete", json!({ "queue": outbox, "all": true })).expect_count(1);
    cable.lead_to(far.address());
    near.publish_texts(TOPIC, &["later"]);
    let mut subscriber = far.durable("app", TOPIC, &[]);
    subscriber.expect(["later"]);
    near.kill();

    let launch = Launch::on_free_port().config(&link_to(far.address(), ""));
    crate::run::import_into(launch.data_dir(), export).succeeds();
    let _restored = launch.start();
    assert_headers(&subscriber.expect(["exported"])[0], &[("redelivered", "true")]);
}

#[test]
fn a_copy_of_a_broker_is_refused_until_the_original_has_stopped() {
    let hub = Broker::start();
    let edge = linked_to(hub.address(), "");
    let mut original = linked_to(hub.address(), "");
    share_demand(&edge, &original);
    let export = ask(&original, &["export"]).bytes();
    let copy_linked_to = |other: &Broker| {
        let launch = Launch::on_free_port().config(&link_to(other.address(), ""));
        crate::run::import_into(launch.data_dir(), &export).succeeds();
        let copy = launch.start();
        stomp_spec_tests::poll("the refusal", || copy.log().contains("a copy of its data").then_some(()));
        copy
    };
    drop(copy_linked_to(&edge));
    let copy = copy_linked_to(&hub);
    share_demand(&hub, &original);
    original.kill();
    share_demand(&hub, &copy);
}

#[test]
fn a_queue_whose_consumers_are_cut_off_waits_for_the_link() {
    let far = Broker::start();
    let cable = Cable::to(far.address());
    let near = linked_to(cable.address, "");
    let mut consumer = far.listener(QUEUE, &[]);
    share_demand(&near, &far);
    cable.cut();
    await_link(&near, "up", false);
    for (queue, reason) in [(QUEUE, "link_down"), ("/queue/unread", "no_consumer")] {
        near.publish_texts(queue, &["waits"]);
        Http::of(&near).await_view(&format!("queue?queue={}", encode(queue)), "/held_up_by", reason);
    }
    cable.lead_to(far.address());
    consumer.expect(["waits"]);
}

#[test]
fn a_link_names_the_limit_that_keeps_it_from_taking_messages() {
    let far = Broker::with_config("limits.queues = 2");
    let near = linked_to(far.address(), "");
    let mut consumer = far.subscriber("/queue/q.*", "client");
    near.publish_texts("/queue/q.a", &["fits"]);
    consumer.expect(["fits"]);
    near.publish_texts("/queue/q.b", &["declined"]);
    await_failure(&far, "a new queue for /queue/q.b is over this broker's limits.queues (2)");
}
