//! `queues`, `jobs` and `dlq`.

use std::collections::HashSet;
use std::io::BufRead;

use serde_json::{Value, json};

use crate::run::{Run, ask};
use crate::steps::*;

/// One field of each row that a command prints with `--json`.
#[track_caller]
fn column(broker: &Broker, arguments: &[&str], field: &str) -> Vec<Value> {
    ask(broker, arguments).arg("--json").json_lines().iter().map(|row| row[field].clone()).collect()
}

fn broker_with_dead_letters() -> Broker {
    let broker = Broker::start();
    for [queue, body, cause] in [[QUEUE, "a", "declined"], [QUEUE, "b", "timeout"], [QUEUE, "c", "timeout"]]
        .into_iter()
        .chain([[OTHER_QUEUE, "d", "timeout"]])
    {
        dead_letter(&broker, Frame::send(queue, body), cause);
    }
    broker
}

pub fn dead_letter(broker: &Broker, send: Frame, cause: &str) {
    let mut worker = broker.worker(&send["destination"], &[]);
    worker.request(send);
    let message = worker.message();
    worker.request(worker.nack_for(&message).with("requeue", false).with("reason", cause));
    worker.disconnect();
}

fn job(id: &str, queue: &str, due: &str) -> Frame {
    Frame::send(queue, id).with("schedule-id", id).with(TIME, due)
}

#[test]
fn an_empty_list_is_a_sentence_or_no_json() {
    let broker = Broker::start();
    for (command, sentence) in
        [("queues", "No queues.\n"), ("jobs", "No jobs.\n"), ("dlq", "No dead letters.\n")]
    {
        ask(&broker, &[command]).prints(sentence);
        ask(&broker, &[command, "--json"]).prints("");
    }
    ask(&broker, &["dlq", "list"]).prints("No dead letters.\n");
    ask(&broker, &["dlq", "replay", "--all"]).prints("Replayed 0.\n");
}

#[test]
fn queues_shows_what_holds_each_up() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a", "b", "c"]);
    broker.publish_texts(OTHER_QUEUE, &["d", "e"]);
    let mut worker = broker.worker(OTHER_QUEUE, &[(PREFETCH, "1")]);
    worker.expect(["d"]);

    let table = ask(&broker, &["queues", "--sort", "size"]).succeeds();
    let lines: Vec<_> = table.lines().collect();
    assert_mentions(lines[0], &["QUEUE", "SIZE", "OLDEST", "HELD UP BY"]);
    assert_mentions(lines[1], &[QUEUE, " 3 ", "no consumer"]);
    assert_mentions(lines[2], &[OTHER_QUEUE, " 2 ", "prefetch full"]);
    assert_eq!(column(&broker, &["queues", "--search", "other"], "in_flight"), [1]);
}

#[test]
fn queues_lists_subscriptions() {
    let broker = Broker::start();
    broker.durable("billing", TOPIC, &[]).disconnect();
    broker.publish_texts(TOPIC, &["a"]);
    assert_mentions(&ask(&broker, &["queues", "--subscriptions"]).succeeds(), &[TOPIC, "billing", ARCHIVE]);
    let queues = column(&broker, &["queues", "--subscriptions"], "queue");
    assert_eq!(column(&broker, &["queues", "browse", queues[0].as_str().unwrap()], "body"), ["a"]);
}

#[test]
fn lists_go_on_past_a_page_and_say_when_they_stop_short() {
    let broker = Broker::start();
    broker.publish((0..1100).flat_map(|number| {
        [
            Frame::send(&format!("/queue/many.{number}"), ""),
            Frame::send(QUEUE, number),
            Frame::send(QUEUE, "").with(DELAY, HOUR),
        ]
    }));
    for (list, key) in [
        (&["queues", "--search", "many"][..], "queue"),
        (&["queues", "browse", QUEUE], "id"),
        (&["jobs"], "id"),
    ] {
        let all = column(&broker, &[list, &["--limit", "2000"]].concat(), key);
        assert_eq!((all.len(), HashSet::<_>::from_iter(&all).len()), (1100, 1100), "{list:?}");
        let output = ask(&broker, list).arg("--json").output().unwrap();
        assert_eq!(output.stdout.lines().count(), 100);
        assert_mentions(&String::from_utf8_lossy(&output.stderr), &["--limit"]);
    }
}

#[test]
fn browse_shortens_bodies_in_a_table_but_not_in_json() {
    let broker = Broker::start();
    let long = "é".repeat(5000);
    broker.publish([Frame::send(QUEUE, &long), Frame::send_bytes(QUEUE, b"\xff\0\x01")]);
    assert_mentions(&ask(&broker, &["queues", "browse", QUEUE]).succeeds(), &["é...\n", "3 bytes of binary"]);
    assert_eq!(column(&broker, &["queues", "browse", QUEUE], "body"), [&long, "/wAB"]);
}

#[test]
fn purge_needs_a_yes() {
    let broker = Broker::start();
    broker.publish(["red", "blue", "red"].map(|colour| Frame::send(QUEUE, colour).with("colour", colour)));
    ask(&broker, &["queues", "purge", QUEUE]).input("y\n").fails_with(&["--yes"]);
    ask(&broker, &["queues", "purge", QUEUE, "--yes", "--selector", "colour = 'red'"]).prints("Deleted 2.\n");
    assert_eq!(column(&broker, &["queues", "purge", QUEUE, "--yes"], "count"), [1]);
    broker.expect_queued(QUEUE, []);
}

#[test]
fn jobs_are_listed_soonest_first_and_filtered() {
    let broker = Broker::start();
    broker.publish([
        job("late", QUEUE, "2091-01-01T00:00:00Z").with(PERIOD, "1h").with(REPEAT, 2),
        job("soon", OTHER_QUEUE, "2090-01-01T00:00:00Z"),
        Frame::send(QUEUE, "")
            .with("schedule-id", "cron")
            .with(CRON, "0 9 1 1 *")
            .with("schedule-timezone", "Asia/Tokyo"),
    ]);
    let table = ask(&broker, &["jobs"]).succeeds();
    assert_mentions(&table, &["2090-01-01T00:00:00Z", "every 1h, 2 more", "0 9 1 1 * Asia/Tokyo"]);
    assert_eq!(column(&broker, &["jobs"], "id"), ["cron", "soon", "late"]);
    assert_eq!(column(&broker, &["jobs", "--destination", OTHER_QUEUE], "id"), ["soon"]);
    assert_eq!(column(&broker, &["jobs", "--start", "2090-06-01T00:00:00+02:00"], "id"), ["late"]);
    ask(&broker, &["jobs", "--end", "tomorrow"]).fails_with(&["tomorrow"]);
}

#[test]
fn a_job_is_run_and_rescheduled() {
    let broker = Broker::start();
    broker.publish(["a", "b"].map(|id| job(id, QUEUE, "2090-01-01T00:00:00Z")));
    ask(&broker, &["jobs", "run", "a"]).prints("Fired 1.\n");
    broker.expect_queued(QUEUE, ["a"]);
    ask(&broker, &["jobs", "run", "a"]).fails_with(&["does not exist"]);
    ask(&broker, &["jobs", "reschedule", "b", "2080-01-01T00:00:00Z"]).prints("Rescheduled 1.\n");
    assert_mentions(&ask(&broker, &["jobs"]).succeeds(), &["2080-01-01T00:00:00Z"]);
}

#[test]
fn cancelling_many_jobs_needs_a_filter_and_a_yes() {
    let broker = Broker::start();
    let jobs = [("a", QUEUE), ("b", QUEUE), ("c", OTHER_QUEUE), ("d", QUEUE)];
    broker.publish(jobs.map(|(id, queue)| job(id, queue, "2090-01-01T00:00:00Z")));
    ask(&broker, &["jobs", "cancel", "--yes"]).fails_with(&["which jobs"]);
    ask(&broker, &["jobs", "cancel", "--all"]).fails_with(&["--yes"]);
    ask(&broker, &["jobs", "cancel", "a"]).prints("Cancelled 1.\n");
    ask(&broker, &["jobs", "--destination", OTHER_QUEUE, "cancel", "--yes"]).prints("Cancelled 1.\n");
    expect_jobs(&broker, ["b", "d"]);
    ask(&broker, &["jobs", "cancel", "--all", "--yes"]).prints("Cancelled 2.\n");
}

#[test]
fn dlq_counts_by_origin_and_cause() {
    let broker = broker_with_dead_letters();
    let groups = ask(&broker, &["dlq", "--json"]).json_lines();
    let groups: Vec<_> =
        groups.iter().map(|row| json!([row["origin"], row["cause"], row["count"]])).collect();
    assert_eq!(
        groups,
        [json!([QUEUE, "timeout", 2]), json!([OTHER_QUEUE, "timeout", 1]), json!([QUEUE, "declined", 1])]
    );
    assert_mentions(&ask(&broker, &["dlq", "list"]).succeeds(), &[OTHER_QUEUE, "declined"]);
    assert_eq!(
        column(&broker, &["dlq", "list", "--origin", QUEUE, "--cause", "timeout"], "body"),
        ["b", "c"]
    );
    ask(&broker, &["dlq", "--queue", OTHER_QUEUE]).prints("No dead letters.\n");
}

#[test]
fn dlq_replays_one_a_selection_or_all() {
    let broker = broker_with_dead_letters();
    ask(&broker, &["dlq", "replay"]).fails_with(&["which letters"]);
    let ids = column(&broker, &["dlq", "list"], "id");
    ask(&broker, &["dlq", "replay", ids[2].as_str().unwrap()]).prints("Replayed 1.\n");
    ask(&broker, &["dlq", "replay", "--cause", "timeout"]).prints("Replayed 2.\n");
    ask(&broker, &["dlq", "replay", "--all"]).prints("Replayed 1.\n");
    broker.expect_queued(QUEUE, ["c", "b", "a"]);
    broker.expect_queued(OTHER_QUEUE, ["d"]);
}

#[test]
fn dlq_deletes_with_a_yes() {
    let broker = broker_with_dead_letters();
    ask(&broker, &["dlq", "delete", "--origin", QUEUE]).fails_with(&["--yes"]);
    ask(&broker, &["dlq", "delete", "--origin", QUEUE, "--yes"]).prints("Deleted 3.\n");
    broker.expect_queued(DEAD_LETTERS, ["d"]);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    const NOISE: &str = "\x1b[2J\x07\u{9b}\u{202e}\r";
    let broker = Broker::start();
    let queue = "/queue/a\u{202e}b";
    dead_letter(&broker, Frame::send(queue, NOISE), NOISE);
    broker.publish([
        Frame::send(queue, NOISE),
        Frame::send(queue, NOISE).with(DELAY, HOUR).with("schedule-id", NOISE),
    ]);
    let is_active = |character| NOISE.replace(['[', '2', 'J'], "").contains::<char>(character);
    for list in [&["queues"][..], &["queues", "browse", queue], &["jobs"], &["dlq"], &["dlq", "list"]] {
        let table = ask(&broker, list).succeeds();
        assert!(table.contains(r"\u{202e}") && !table.contains(is_active), "{table:?}");
        let json = ask(&broker, list).arg("--json").succeeds();
        assert!(!json.contains(is_active), "{json:?}");
    }
    assert_eq!(column(&broker, &["jobs"], "body"), [NOISE]);
    let complaint = ask(&broker, &["jobs", "run", &NOISE.repeat(2)]).fails_with(&["does not exist"]);
    assert!(!complaint.contains(is_active), "{complaint:?}");
}
