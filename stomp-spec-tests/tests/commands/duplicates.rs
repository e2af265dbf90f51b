//! Duplicates as REST, the admin API and the commands report them, and their ids in an export.

use serde_json::json;

use crate::http::Http;
use crate::run::{Run, ask, restore};
use crate::steps::*;

#[test]
fn every_front_end_says_that_it_has_dropped_a_duplicate() {
    let broker = Broker::start();
    let http = Http::of(&broker);
    let post = |parameters| http.post(&format!("/api/message/work?{parameters}"), "first").expect(200);
    assert_eq!(post("_AMQ_DUPL_ID=1").header("duplicate"), None);
    assert_eq!(post("_AMQ_DUPL_ID=1").header("duplicate"), Some("true"));
    let [job, again] = ["_AMQ_DUPL_ID=2&AMQ_SCHEDULED_DELAY=1h"; 2].map(post);
    assert_eq!((again.header("duplicate"), &again[JOB_ID]), (Some("true"), &job[JOB_ID]));

    let message = json!({ "destination": QUEUE, "body": "again", "headers": { DUPLICATE_ID: "1" } });
    assert_eq!(http.order("messages", message).expect(200).json()["duplicate"], true);
    ask(&broker, &["send", QUEUE, "again", "-H", "_AMQ_DUPL_ID:1"]).prints("Dropped as a duplicate.\n");
    broker.expect_queued(QUEUE, ["first"]);
}

#[test]
fn the_longest_pair_of_ids_is_still_known_after_a_restore() {
    let broker = Broker::start();
    let forward =
        Frame::send(QUEUE, "once").with(DUPLICATE_ID, "d".repeat(255)).with("message-id", "m".repeat(1000));
    broker.publish([forward.clone()]);
    let restored = restore(ask(&broker, &["export"]).succeeds());
    assert_headers(&restored.publish([forward]), &[("duplicate", "true")]);
    restored.expect_queued(QUEUE, ["once"]);
}
