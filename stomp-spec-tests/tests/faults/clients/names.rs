//! Clients that make up names without end. A queue and a last-value name each stay in memory.

use serde_json::json;

use super::{Scene, assert_stopped_by, encoded};
use crate::steps::*;

fn queue(number: usize) -> String {
    format!("/queue/{number}")
}

#[test]
fn every_way_for_a_client_to_make_a_queue_ends_at_the_limit() {
    let mut scene = Scene::new("limits.queues = 500\n[[policy]]\nmatch = '/queue/>'\nmax_length = 10");
    let send = |number| encoded(Frame::send(&queue(number), "kept"));
    assert_stopped_by("limits.queues", scene.broker.connect(), send);
    scene.assert_serves_bystander();

    for frame in [
        Frame::send("/queue/new", ""),
        Frame::send("/queue/0,/queue/new", ""),
        Frame::send("/temp-queue/new", ""),
        Frame::send("/queue/new", "").with(DELAY, 1),
        Frame::subscribe("/queue/new"),
        subscribe_durably("new", TOPIC),
    ] {
        assert_refused(scene.broker.client_named("a"), frame, &["limits.queues", "new"]);
    }
    let mut client = scene.broker.connect();
    client.write_all([
        Frame::begin("t"),
        Frame::send("0", "").within("t"),
        Frame::send("new", "").within("t"),
    ]);
    assert_refused(client, Frame::commit("t"), &["limits.queues"]);
    scene.http.post("/api/message/new", "").expect_problem(409, &["limits.queues"]);
    assert_eq!(scene.http.view("overview")["queues"], 500);

    // A topic needs no queue of that kind, and a queue that is empty gives up its place.
    scene.broker.listener(TOPIC, &[]).expect_no_more_from(TOPIC);
    scene.broker.expect_queued(&queue(0), ["kept"]);
    scene.assert_serves_others();
}

#[test]
fn new_last_value_names_end_at_the_limit_which_holds_after_a_restart() {
    let mut scene = Scene::new("limits.last_values = 500");
    let value = |number: usize| Frame::send(&queue(number % 2), number).with(LAST_VALUE, number);
    assert_stopped_by("limits.last_values", scene.broker.connect(), |number| encoded(value(number)));
    scene.assert_serves_others();

    scene.broker.stop_and_restart();
    scene.broker.publish([value(0), value(499)]);
    assert_refused(scene.broker.connect(), value(500), &["limits.last_values", "'500'"]);
    let purge = json!({ "queue": queue(0), "all": true });
    crate::http::Http::of(&scene.broker).order("messages/delete", purge).expect_count(250);
    scene.broker.publish((500..750).map(value));
}

#[test]
fn small_requests_with_a_reply_for_each_queue_wait_for_the_disk() {
    let mut scene = Scene::new("limits.queue_memory = '1MiB'");
    scene.broker.publish((0..2000).map(|number| Frame::send(&format!("{number:0400}"), "")));
    let request =
        Frame::send("/queue/ActiveMQ.Statistics.Destination.>", "").with("reply-to", "/temp-queue/a");
    let request = request.with("correlation-id", "x".repeat(1000));
    // Their replies come to 1.3 GB.
    let mut asker = scene.broker.connect();
    asker.write_all(vec![request; 400]);
    (0..2).for_each(|_| scene.assert_serves_bystander());
}
