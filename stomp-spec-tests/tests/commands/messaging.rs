//! `send` and `receive`, and how commands reach the broker.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use stomp_spec_tests::poll;

use crate::run::{Run, ask, ask_at};
use crate::steps::*;

#[test]
fn send_takes_a_body_and_headers() {
    let broker = Broker::start();
    ask(&broker, &["send", QUEUE, "héllo", "-H", "priority:9", "-H", r"path=C:\temp"]).prints("Sent.\n");
    let [message] = broker.expect_queued(QUEUE, ["héllo"]);
    assert_headers(&message, &[("priority", "9"), ("path", r"C:\temp")]);
}

#[test]
fn a_large_binary_body_passes_through_both_commands() {
    let broker = Broker::start();
    let body: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    ask(&broker, &["send", QUEUE]).input(&body).succeeds();
    assert!(ask(&broker, &["receive", QUEUE, "-n", "1"]).bytes() == [&body[..], b"\n"].concat());
}

#[test]
fn send_lines_ignores_a_byte_order_mark_line_ends_and_blank_lines() {
    let broker = Broker::start();
    ask(&broker, &["send", QUEUE, "--lines"])
        .input("\u{feff}a\r\n\r\n \n b \nc")
        .prints("Sent 3 messages.\n");
    broker.expect_queued(QUEUE, ["a", " b ", "c"]);
}

#[test]
fn send_lines_does_not_hold_a_line_back_for_the_next() {
    let broker = Broker::start();
    let mut listener = broker.listener(QUEUE, &[]);
    let mut sender = ask(&broker, &["send", QUEUE, "--lines"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    sender.stdin.as_ref().unwrap().write_all(b"whole\nhalf").unwrap();
    listener.expect(["whole"]);
    assert!(sender.wait().unwrap().success());
    listener.expect(["half"]);
}

#[test]
fn many_lines_come_back_in_order() {
    let broker = Broker::start();
    let lines: String = (0..1500).map(|number| format!("{number}\n")).collect();
    let sent = ask(&broker, &["send", QUEUE, "--lines", "--json"]).input(&lines).json_lines();
    assert_eq!(sent, [json!({ "sent": 1500, "duplicates": 0, "job_id": null })]);
    ask(&broker, &["receive", QUEUE, "-n", "1500"]).prints(&lines);
    broker.expect_queued(QUEUE, []);
}

#[test]
fn send_says_how_far_it_came_before_a_refusal() {
    let broker = broker_with_policy(QUEUE, "max_length = 2");
    ask(&broker, &["send", QUEUE, "--lines"]).input("a\nb\nc\nd\n").fails_with(&["first 2 messages", QUEUE]);
}

#[test]
fn send_passes_on_the_brokers_refusal() {
    let broker = Broker::with_config("limits.body = 1000");
    ask(&broker, &["send", QUEUE, "x", "--delay", "soon"]).fails_with(&["soon"]);
    ask(&broker, &["send", "/queue/orders.>", "x"]).fails_with(&["/queue/orders.>"]);
    for size in [1001, 4 << 20] {
        ask(&broker, &["send", QUEUE]).input("x".repeat(size)).fails_with(&["limits.body"]);
    }
}

#[test]
fn send_with_a_delay_names_its_job() {
    let broker = Broker::start();
    let said = ask(&broker, &["send", QUEUE, "later", "--delay", "1h"]).succeeds();
    let [job] = expect_jobs(&broker, ["later"]);
    assert_eq!(said, format!("Scheduled as {}.\n", &job[JOB_ID]));
}

#[test]
fn receive_takes_no_more_than_its_count() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a", "b", "c"]);
    ask(&broker, &["receive", QUEUE, "-n", "0"]).prints("");
    ask(&broker, &["receive", QUEUE, "-n", "2"]).prints("a\nb\n");
    let [rest] = broker.expect_queued(QUEUE, ["c"]);
    assert_lacks(&rest, &["redelivered"]);
}

#[test]
fn receive_fails_at_its_timeout_only_if_it_has_a_count() {
    let broker = Broker::start();
    ask(&broker, &["receive", QUEUE, "--timeout", "50ms"]).prints("");
    ask(&broker, &["receive", QUEUE, "--timeout", "50ms", "-n", "1"]).fails_with(&["only 0"]);
}

#[test]
fn receive_reports_a_refusal_however_short_its_timeout() {
    let broker = Broker::start();
    ask(&broker, &["receive", QUEUE, "--selector", "colour =", "--timeout", "0ms"]).fails_with(&["selector"]);
}

#[test]
fn receive_selects_and_prints_json() {
    let broker = Broker::start();
    broker.publish([
        Frame::send(QUEUE, "skipped"),
        Frame::send(QUEUE, "two\nlines").with("colour", "red"),
        Frame::send_bytes(QUEUE, b"\xff\0").with("colour", "red"),
    ]);
    let rows =
        ask(&broker, &["receive", QUEUE, "-n", "2", "--json", "--selector", "colour = 'red'"]).json_lines();
    assert_eq!([&rows[0]["body"], &rows[0]["headers"]["colour"]], ["two\nlines", "red"]);
    assert_eq!([&rows[1]["body"], &rows[1]["encoding"]], ["/wA=", "base64"]);
    broker.expect_queued(QUEUE, ["skipped"]);
}

#[test]
fn receive_can_browse() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a", "b"]);
    ask(&broker, &["receive", QUEUE, "-H", "browser:true"]).prints("a\nb\n");
    broker.expect_queued(QUEUE, ["a", "b"]);
}

#[test]
fn what_receive_cannot_print_stays_in_the_queue() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a"]);
    let (_, closed_pipe) = std::io::pipe().unwrap();
    assert_eq!(ask(&broker, &["receive", QUEUE]).stdout(closed_pipe).fails_with(&[]), "");
    let [message] = broker.expect_queued(QUEUE, ["a"]);
    assert_lacks(&message, &["JMSXDeliveryCount"]);
}

#[test]
fn ctrl_c_ends_receive_in_good_order() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["a"]);
    let out = tempfile::tempfile().unwrap();
    let mut receiver = ask(&broker, &["receive", QUEUE]).stdout(out.try_clone().unwrap()).spawn().unwrap();
    poll("the message to be printed", || (out.metadata().unwrap().len() > 0).then_some(()));
    kill_process(Pid::from_child(&receiver), Signal::INT).unwrap();
    assert!(receiver.wait().unwrap().success());
    broker.expect_queued(QUEUE, []);
}

#[test]
fn commands_log_in() {
    let broker =
        Launch::on_free_port().env("STOMPEDE_USER", "app").env("STOMPEDE_PASSWORD", r"s3:cr\et").start();
    for command in [&["send", QUEUE, "x"][..], &["queues"], &["export"]] {
        let as_app = [command, &["--user", "app"]].concat();
        ask(&broker, command).fails_with(&["--user"]);
        ask(&broker, &as_app).fails_with(&["STOMPEDE_PASSWORD"]);
        ask(&broker, &as_app).env("STOMPEDE_PASSWORD", "guess").fails_with(&["wrong"]);
        ask(&broker, &as_app).env("STOMPEDE_PASSWORD", r"s3:cr\et").succeeds();
    }
}

#[test]
fn commands_beside_the_broker_find_its_generated_password() {
    let broker = Launch::on_free_port().args(&["--generate-password"]).start();
    ask(&broker, &["send", QUEUE, "x"]).env("STOMPEDE_DATA_DIR", broker.data_dir()).succeeds();
    ask(&broker, &["queues"]).current_dir(broker.working_dir()).succeeds();
}

#[test]
fn the_stomp_port_is_not_taken_for_the_http_port() {
    let broker = Broker::start();
    ask_at(&format!("http://{}", broker.address()), &["queues"]).fails_with(&["HTTP port"]);
    ask_at(&format!("stomp://{}", broker.address()), &["queues"]).fails_with(&["neither http nor https"]);
    ask_at(&format!("http://app:secret@{}", broker.address()), &["queues"]).fails_with(&["give --user"]);
}
