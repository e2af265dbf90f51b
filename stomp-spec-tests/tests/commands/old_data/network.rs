//! A sample of what a broker stores of its network.

use serde_json::{Value, json};

use super::opened::{Opened, message, take};
use crate::http::Http;
use crate::steps::*;

/// A message has come from a broker that has then died, and one waits for its durable subscriber.
pub fn write(broker: &Broker, name: &str) -> Value {
    let (queue, topic) = (format!("/queue/{name}"), format!("/topic/{name}"));
    let mut other = Broker::with_config(&format!("[[link]]\nurl = 'stomp://{}'", broker.address()));
    other.durable("app", &topic, &[]).disconnect();
    let mut probe = other.listener(QUEUE, &[]);
    broker.publish_texts(QUEUE, &["its demand is known"]);
    probe.expect(["its demand is known"]);
    other.publish_texts(&queue, &["came"]);
    let mut worker = broker.worker(&queue, &[]);
    worker.expect(["came"]);
    worker.disconnect();
    let names = [broker, &other].map(|it| Http::of(it).view("overview")["name"].take());
    other.kill();
    broker.publish_texts(&topic, &["waits"]);
    json!(names)
}

pub fn check(opened: &mut Opened, name: &str) {
    let (queue, topic) = (format!("/queue/{name}"), format!("/topic/{name}"));
    let (own, other) = (opened.id(0), opened.id(1));
    let network = opened.line("network", &own);
    let theirs = network["adverts"].as_array().unwrap().iter().find(|advert| advert["broker"] == other);
    assert_eq!(theirs.unwrap()["topics"], json!([{ "topic": topic, "selector": null, "is_durable": true }]));

    let (_, mut arrived) = opened.section_from_abroad("queue", &queue);
    let voyage = take(&mut arrived[0], "voyage");
    assert_eq!((&voyage["origin"], &voyage["targets"]), (&json!(other), &json!([])));
    assert_eq!(opened.line("received", &other)["stamps"], json!([voyage["stamp"]]));
    opened.take_time(&mut arrived[0], "entered_us", 0);
    assert_eq!(arrived, [message(&queue, "came", json!({ "redelivered": true }))]);

    let (_, mut waiting) = opened.section_from_abroad("outbox", &other);
    let voyage = take(&mut waiting[0], "voyage");
    assert_eq!((&voyage["origin"], &voyage["targets"]), (&json!(own), &json!([other])));
    // Whether it has these depends on the moment at which the link broke.
    waiting[0].as_object_mut().unwrap().retain(|field, _| !["redelivered", "entered_us"].contains(&&**field));
    assert_eq!(waiting, [message(&topic, "waits", json!({}))]);
}
