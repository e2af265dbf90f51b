//! Names and steps that tests of several subjects share.

use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use stomp_spec_tests::{Broker, Client, Frame};

pub const QUEUE: &str = "/queue/work";
pub const OTHER_QUEUE: &str = "/queue/other";
pub const TOPIC: &str = "/topic/news";
pub const DEAD_LETTERS: &str = "/queue/ActiveMQ.DLQ";
pub const MANAGEMENT: &str = "/topic/ActiveMQ.Scheduler.Management";

pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub const TIME: &str = "AMQ_SCHEDULED_TIME";
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub const CRON: &str = "AMQ_SCHEDULED_CRON";
pub const JOB_ID: &str = "scheduledJobId";

pub const MINUTE: u64 = 60_000;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// Epoch milliseconds, the unit in which the broker's headers give instants.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

pub fn rfc_3339(instant: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(instant)).to_string()
}

pub fn sleep_past(instant: u64) {
    sleep(Duration::from_millis((instant + 1).saturating_sub(now())));
}

/// The next message, which must have this body and must not come before `due`.
#[track_caller]
pub fn expect_not_before(client: &mut Client, due: u64, text: &str) -> Frame {
    let [message] = client.expect([text]);
    let arrival = now();
    assert!(arrival >= due, "{} ms early: {message:?}", due - arrival);
    message
}

/// Shows that no job or retry reaches `destination` within `wait` milliseconds.
#[track_caller]
pub fn expect_nothing_for(client: &mut Client, wait: u64, destination: &str) {
    client.request(Frame::send(destination, "late marker").with(DELAY, wait));
    client.expect(["late marker"]);
}

/// A new connection with one `client-individual` subscription that has these headers.
#[track_caller]
pub fn consumer_with(broker: &Broker, destination: &str, headers: Headers) -> Client {
    let mut client = broker.connect();
    client.request(Frame::subscribe(destination).with_all(headers).with("ack", "client-individual"));
    client
}

/// Takes everything that waits in a queue.
#[track_caller]
pub fn drain(broker: &Broker, queue: &str) -> Vec<Frame> {
    let mut client = broker.subscriber(queue, "auto");
    client.send_all(queue, &["end of queue"]);
    let mut messages = Vec::new();
    loop {
        let message = client.message();
        if message.body == b"end of queue" {
            client.disconnect();
            return messages;
        }
        messages.push(message);
    }
}

/// Takes what waits in a queue, which must be exactly these messages.
#[track_caller]
pub fn expect_waiting<const N: usize>(broker: &Broker, queue: &str, expected: [&str; N]) -> [Frame; N] {
    let messages = drain(broker, queue);
    assert_eq!(texts(&messages), expected, "in {queue}");
    messages.try_into().unwrap()
}

pub fn texts(messages: &[Frame]) -> Vec<&str> {
    messages.iter().map(Frame::text).collect()
}

/// A SEND whose body is `size` bytes long and tells its number.
pub fn numbered(destination: &str, number: usize, size: usize) -> Frame {
    let digits = number.to_string();
    Frame::send(destination, " ".repeat(size.saturating_sub(digits.len())) + &digits)
}

#[track_caller]
pub fn number_of(message: &Frame) -> usize {
    message.text().trim_start().parse().unwrap_or_else(|_| panic!("not numbered: {message:?}"))
}

/// The next messages, which must have exactly these numbers.
#[track_caller]
pub fn expect_numbers(client: &mut Client, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        assert_eq!(number_of(&client.message()), number);
    }
}

#[track_caller]
pub fn assert_headers(frame: &Frame, expected: Headers) {
    for (name, value) in expected {
        assert_eq!(&frame[name], *value, "`{name}` in {frame:?}");
    }
}

#[track_caller]
pub fn assert_lacks(frame: &Frame, names: &[&str]) {
    for name in names {
        assert_eq!(frame.header(name), None, "`{name}` in {frame:?}");
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}

/// An ERROR has a one-line `message` that holds `words`, and advice in its body.
#[track_caller]
pub fn assert_explains(error: &Frame, words: &[&str]) {
    assert_eq!(error.command, "ERROR", "got {error:?}");
    assert_mentions(&error["message"], words);
    assert!(!error["message"].contains(['\r', '\n']), "more than one line: {error:?}");
    assert!(!error.text().trim().is_empty(), "no advice: {error:?}");
}

/// The broker answers `frame` with an ERROR that holds `words`, and closes the connection.
#[track_caller]
pub fn assert_refused(mut client: Client, frame: Frame, words: &[&str]) {
    assert_explains(&client.refusal_of(frame), words);
    client.expect_closed();
}

/// Each of these headers, added to `frame` on its own, is refused by its name and value.
#[track_caller]
pub fn assert_each_refused(broker: &Broker, frame: &Frame, headers: Headers) {
    for (name, value) in headers {
        assert_refused(broker.connect(), frame.clone().with(name, value), &[name, value]);
    }
}

pub fn management(action: &str) -> Frame {
    Frame::send(MANAGEMENT, "").with("AMQ_SCHEDULER_ACTION", action)
}

/// The jobs that match `filters`. Both the end marker and the RECEIPT must count them rightly.
#[track_caller]
pub fn browse(broker: &Broker, filters: Headers) -> Vec<Frame> {
    let replies = "/temp-queue/jobs";
    let mut client = broker.subscriber(replies, "auto");
    let request = management("BROWSE").with("reply-to", replies).with("browse-end", true);
    let receipt = client.request(request.with_all(filters));
    let jobs = (0..receipt.number("job-count")).map(|_| client.message()).collect();
    let [end] = client.expect([""]);
    assert_headers(&end, &[("browser", "end"), ("job-count", &receipt["job-count"])]);
    jobs
}

#[track_caller]
pub fn expect_jobs<const N: usize>(broker: &Broker, expected: [&str; N]) -> [Frame; N] {
    let jobs = browse(broker, &[]);
    assert_eq!(texts(&jobs), expected);
    jobs.try_into().unwrap()
}

/// Schedules a message with these headers, and returns when the broker says that it is next due.
#[track_caller]
pub fn due_time(broker: &Broker, headers: Headers) -> u64 {
    let receipt = broker.connect().request(Frame::send(QUEUE, "job").with_all(headers));
    browse(broker, &[(JOB_ID, &receipt[JOB_ID])]).first().expect("no job is listed").number("scheduled-time")
}

/// Stops the broker, and checks the counters in its last log line.
#[track_caller]
pub fn assert_counted(mut broker: Broker, counters: &[(&str, u64)]) {
    assert!(broker.terminate().success());
    let last = broker.events().pop().unwrap();
    assert_eq!(last["message"], "stopped");
    for (name, count) in counters {
        assert_eq!(last[name], *count, "`{name}` in {last}");
    }
}
