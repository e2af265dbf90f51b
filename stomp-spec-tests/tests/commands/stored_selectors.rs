//! Selectors that read a hyphenated name as a subtraction: refused when new, and loaded when stored.

use serde_json::json;
use stomp_spec_tests::stompede;

use crate::http::{Http, encode};
use crate::run::{Run, ask, import_into};
use crate::steps::*;

const MISTAKEN: &str = "order-id IS NULL";
const ADVICE: &str = "write \"order-id\"";

#[test]
fn a_new_request_is_refused_by_every_front_end_and_deletes_nothing() {
    let broker = Broker::start();
    broker.publish([Frame::send(QUEUE, "kept").with("order-id", "A7")]);
    for subscribe in [Frame::subscribe(QUEUE), subscribe_durably(ARCHIVE, TOPIC)] {
        assert_refused(broker.client_named("app"), subscribe.with("selector", MISTAKEN), &[ADVICE]);
    }
    let http = Http::of(&broker);
    for response in [
        http.get(&format!("/api/message/work?selector={}", encode(MISTAKEN))),
        http.order("messages/delete", json!({ "queue": QUEUE, "selector": MISTAKEN })),
    ] {
        response.expect_problem(400, &["order-id as a subtraction"]);
    }
    for command in [&["receive", QUEUE][..], &["queues", "browse", QUEUE]] {
        ask(&broker, command).args(["--selector", MISTAKEN]).fails_with(&[ADVICE]);
    }
    broker.listener(QUEUE, &[("selector", "\"order-id\" = 'A7'")]).expect(["kept"]);
}

#[test]
fn an_imported_subscription_loads_with_a_warning_and_its_subscriber_is_let_in() {
    let subscription =
        json!({ "client_id": "app", "name": ARCHIVE, "topics": [TOPIC], "selector": MISTAKEN });
    let lines = [
        json!({ "stompede": { "export": 1, "epoch": 1 } }),
        json!({ "subscription": subscription }),
        json!({ "end": {} }),
    ];
    let launch = Launch::on_free_port();
    let export = lines.map(|line| line.to_string()).join("\n");
    let import = import_into(&launch.directory().join("stompede-data"), export).output().unwrap();
    assert!(import.status.success(), "{import:?}");
    assert_mentions(&String::from_utf8_lossy(&import.stderr), &[ADVICE, ARCHIVE]);

    let broker = launch.start();
    assert_mentions(&broker.log(), &["order-id as a subtraction", ARCHIVE]);
    broker.publish_texts(TOPIC, &["one", "two"]);
    let mut subscriber = broker.durable("app", TOPIC, &[("selector", MISTAKEN), ("max-messages", "1")]);
    subscriber.expect(["one"]);
    subscriber.disconnect();
    let another_mistake = subscribe_durably(ARCHIVE, TOPIC).with("selector", "order-id = 'A7'");
    assert_refused(broker.client_named("app"), another_mistake, &[ADVICE]);
    broker.durable("app", TOPIC, &[("selector", "\"order-id\" IS NULL")]).expect(["two"]);
}

#[test]
fn a_route_loads_with_a_warning() {
    let config = format!("[[route]]\nfrom = '{QUEUE}'\nwhen = '{MISTAKEN}'\ncopy_to = '{OTHER_QUEUE}'");
    let warnings = |broker: &Broker| broker.log().matches("order-id as a subtraction").count();
    let mut broker = Launch::on_free_port().file("routes.toml", &config).config(&config).start();
    assert_eq!(warnings(&broker), 1);
    broker.reload();
    assert_eq!(warnings(&broker), 2);
    let check = stompede()
        .args(["check-config", "--config"])
        .arg(broker.working_dir().join("routes.toml"))
        .output()
        .unwrap();
    assert!(check.status.success(), "{check:?}");
    assert_mentions(&String::from_utf8_lossy(&check.stderr), &[ADVICE, QUEUE]);
}
