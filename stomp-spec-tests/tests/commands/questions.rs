//! What the commands ask before they destroy, and what they say about trouble.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::admin::dead_letter;
use crate::http::Http;
use crate::run::{Run, ask};
use crate::steps::*;

/// Runs a command on a terminal, calls `meanwhile` once it has asked, and answers.
/// Returns all that it has printed.
fn answer_on_terminal(command: &Command, meanwhile: impl FnOnce(), answer: &str) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = Vec::from_iter(words.map(|word| format!("'{}'", word.display()))).join(" ");
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", &line, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut script = script.spawn().unwrap();
    let (mut output, mut printed) = (script.stdout.take().unwrap(), Vec::new());
    while !printed.ends_with(b"[y/N] ") {
        let mut byte = [0];
        output.read_exact(&mut byte).unwrap_or_else(|_| panic!("no question: {}", printed.escape_ascii()));
        printed.extend(byte);
    }
    meanwhile();
    writeln!(script.stdin.as_ref().unwrap(), "{answer}").unwrap();
    output.read_to_end(&mut printed).unwrap();
    script.wait().unwrap();
    String::from_utf8(printed).unwrap()
}

fn job(id: &str, queue: &str) -> Frame {
    Frame::send(queue, id).with("schedule-id", id).with(DELAY, HOUR)
}

#[test]
fn a_question_names_the_count_the_queue_and_the_filter() {
    let broker = Broker::start();
    dead_letter(&broker, Frame::send(QUEUE, "a"), "timeout");
    broker.publish([1, 2, 3].map(|n| Frame::send(QUEUE, "").with("n", n)));
    broker.publish([job("a", QUEUE), job("b", OTHER_QUEUE)]);
    for (arguments, question) in [
        (
            &["queues", "purge", "work", "--selector", "n > 1"][..],
            "Delete 2 waiting messages from /queue/work where n > 1?",
        ),
        (&["jobs", "cancel", "--destination", "work"], "Cancel 1 job for /queue/work?"),
        (&["jobs", "cancel", "--all"], "Cancel 2 jobs?"),
        (
            &["dlq", "delete", "--origin", "work", "--cause", "timeout"],
            "Delete 1 message in /queue/ActiveMQ.DLQ from /queue/work with the cause 'timeout'?",
        ),
    ] {
        ask(&broker, arguments).input("").fails_with(&[question, "--yes"]);
    }
}

#[test]
#[ignore = "needs script (Debian: bsdutils)"]
fn what_arrives_while_the_question_waits_is_spared() {
    let broker = Broker::start();
    broker.publish([Frame::send(QUEUE, "early"), job("early", OTHER_QUEUE)]);
    let purge = ask(&broker, &["queues", "purge", QUEUE]);
    assert_mentions(
        &answer_on_terminal(&purge, || broker.publish_texts(QUEUE, &["late"]), "y"),
        &["Deleted 1."],
    );
    broker.expect_queued(QUEUE, ["late"]);
    let cancel = ask(&broker, &["jobs", "cancel", "--all"]);
    assert_mentions(
        &answer_on_terminal(&cancel, || _ = broker.publish([job("late", QUEUE)]), "y"),
        &["Cancelled 1."],
    );
    expect_jobs(&broker, ["late"]);
}

#[test]
#[ignore = "needs script (Debian: bsdutils)"]
fn a_time_that_has_passed_is_asked_about_on_a_terminal_and_told_to_a_script() {
    let broker = Broker::start();
    broker.publish([job("a", QUEUE)]);
    let mut reschedule = ask(&broker, &["jobs", "reschedule", "a", "2020-01-01T00:00:00Z"]);
    assert_mentions(&answer_on_terminal(&reschedule, || (), "n"), &["has passed. Fire job a now?"]);
    expect_jobs(&broker, ["a"]);
    let output = reschedule.input("").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["fires now"]);
    broker.expect_queued(QUEUE, ["a"]);
}

#[test]
fn browse_takes_a_pattern_and_purge_refuses_one() {
    let broker = Broker::start();
    broker.publish(
        [(QUEUE, 1), (OTHER_QUEUE, 2), (QUEUE, 3)].map(|(queue, n)| Frame::send(queue, n).with("n", n)),
    );
    let table = ask(&broker, &["queues", "browse", "/queue/>", "--selector", "n > 1"]).succeeds();
    let rows: Vec<_> = table.lines().map(|line| (line.split(' ').next(), line.rsplit(' ').next())).collect();
    assert_eq!(rows, [("QUEUE", "BODY"), (QUEUE, "3"), (OTHER_QUEUE, "2")].map(|(a, b)| (Some(a), Some(b))));
    ask(&broker, &["queues", "purge", "/queue/>", "--yes"]).fails_with(&["/queue/>", "wildcard"]);
    ask(&broker, &["queues", "browse", "news"]).prints("No messages in /queue/news.\n");
    ask(&broker, &["jobs", "--destination", "news"]).prints("No jobs for /queue/news.\n");
}

#[test]
fn a_prefix_with_no_leading_slash_is_refused() {
    let broker = Broker::start();
    for command in
        [&["send"][..], &["receive"], &["queues", "browse"], &["jobs", "--destination"], &["dlq", "--origin"]]
    {
        ask(&broker, &[command, &["queue/review"]].concat())
            .input("")
            .fails_with(&["leading slash", "/queue/review"]);
    }
}

#[test]
fn the_command_and_the_metrics_name_a_stalled_consumer() {
    let broker = broker_with_policy(QUEUE, "stall_timeout = '10ms'");
    broker.publish_texts(QUEUE, &["a", "b"]);
    let mut worker = broker.client_named("invoicer");
    worker.request(Frame::subscribe(QUEUE).with("ack", "client"));
    worker.expect(["a", "b"]);
    let http = Http::of(&broker);
    let queue = http.await_view("queue?queue=work", "/held_up_by", "stalled_consumer");
    assert_eq!(queue["consumer_list"][0]["held_up_by"], "stalled_consumer");
    let words =
        ["stalled consumer", "(invoicer, 127.0.0.1:", "holds 2 messages, and has acknowledged none for"];
    assert_mentions(&ask(&broker, &["queues"]).succeeds(), &words);
    assert_mentions(&ask(&broker, &["queues", "browse", QUEUE]).succeeds(), &["in flight"]);

    let metrics = http.get("/metrics");
    let sample = |start: &str| -> f64 {
        let line = metrics.text().lines().find(|line| line.starts_with(&format!("stompede_{start}")));
        line.unwrap_or_else(|| panic!("no {start}")).rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert_eq!(sample(r#"stalled_consumer_messages{client="invoicer","#), 2.0);
    assert_eq!(sample("queue_stalled_messages{"), 2.0);
    assert!(sample("stalled_consumer_seconds{") >= 0.01 && sample("queue_oldest_age_seconds{") >= 0.01);
}

#[test]
fn a_link_that_is_down_is_named_with_its_whole_reason() {
    let other = Broker::with_config(&crate::http::user("app", ""));
    let broker = Broker::with_config(&format!("[[link]]\nurl = 'stomp://{}'", other.address()));
    let http = Http::of(&broker);
    let reason =
        stomp_spec_tests::poll("the refusal", || http.view("links")[0]["error"].as_str().map(String::from));
    for command in ["links", "queues"] {
        assert_mentions(&ask(&broker, &[command]).succeeds(), &["is down, with 0 messages waiting", &reason]);
    }
    assert_mentions(http.get("/metrics").text(), &["stompede_link_error{address=\"stomp://"]);
}
