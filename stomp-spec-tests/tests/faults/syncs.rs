//! A receipt waits for its sync. strace makes the syncs of a running broker slow, or makes them fail.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{iter, thread};

use stomp_spec_tests::{Broker, Client, Frame, Process, poll};

const QUEUE: &str = "/queue/work";
const SYNCS: &str = "fsync,fdatasync";
const INDEX: &str = "db/index.0/db";
const FIRST_SEGMENT: &str = "db/log/0000000000.log";
const DELAY: Duration = Duration::from_millis(200);

/// Each kind of request whose receipt is a promise. Its client holds a message and has a job.
/// The last [`SETTLEMENTS`] settle that message.
const PROMISES: [fn(&Client, &Frame) -> Vec<Frame>; 8] = [
    |_, _| vec![Frame::send("/queue/other", "")],
    |_, _| vec![Frame::begin("t"), Frame::send("/queue/other", "").within("t"), Frame::commit("t")],
    |_, _| vec![Frame::send(QUEUE, "").with("AMQ_SCHEDULED_DELAY", "1h")],
    |_, _| {
        let request = Frame::send("/topic/ActiveMQ.Scheduler.Management", "");
        vec![request.with("AMQ_SCHEDULER_ACTION", "REMOVE").with("scheduledJobId", "job")]
    },
    |_, _| vec![Frame::subscribe("/topic/news").with("durable", true).with("auto-delete", false)],
    |client, held| vec![client.ack_for(held)],
    |client, held| vec![client.nack_for(held).with("redelivery-delay", "1h")],
    |client, held| vec![client.nack_for(held).with("requeue", false)],
];
const SETTLEMENTS: usize = 3;

/// A broker, a client of it, and the frames with which that asks for the promise.
fn about_to_ask(promise: fn(&Client, &Frame) -> Vec<Frame>) -> (Broker, Client, Vec<Frame>) {
    let broker = Broker::start();
    let mut client = broker.subscriber(QUEUE, "client-individual");
    client.request(Frame::send(QUEUE, "").with("AMQ_SCHEDULED_DELAY", "1h").with("schedule-id", "job"));
    client.send_all(QUEUE, &["held", "confirmed"]);
    let [held, _] = client.expect(["held", "confirmed"]);
    let frames = promise(&client, &held);
    (broker, client, frames)
}

/// Tampers with the broker's system calls until the result is dropped.
fn inject(broker: &Broker, calls: &str, fault: &str, options: &[&str]) -> Process {
    let strace = Process::spawn(
        Command::new("strace")
            .args(["--follow-forks".into(), format!("--trace={calls}")])
            .args([format!("--inject={calls}:{fault}"), format!("--attach={}", broker.pid())])
            .args(options),
    );
    poll("strace to attach", || strace.log().contains("attached").then_some(()));
    strace
}

fn slow_down(broker: &Broker) -> Process {
    inject(broker, SYNCS, &format!("delay_enter={}ms", DELAY.as_millis()), &[])
}

#[track_caller]
fn assert_delayed(client: &mut Client, frames: Vec<Frame>) {
    let asked = Instant::now();
    client.request_all(frames.clone());
    let wait = asked.elapsed();
    assert!(wait >= DELAY, "the receipt for {frames:?} came after {wait:?}");
}

/// Whether a receipt comes before the connection ends.
fn is_confirmed(client: &mut Client, mut frames: Vec<Frame>) -> bool {
    let last = frames.pop().unwrap().with("receipt", "promise");
    client.write_unless_closed(frames.into_iter().chain([last])).is_some()
        && iter::from_fn(|| client.frame_unless_closed()).any(|frame| frame.command == "RECEIPT")
}

#[track_caller]
fn assert_stops_and_says(reason: &str, broker: &mut Broker) {
    assert_eq!(broker.await_exit().code(), Some(1));
    let reason = format!("{}: {reason}", broker.data_dir().display());
    assert!(broker.log().contains(&reason), "{}", broker.log());
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_slow_sync_delays_each_kind_of_receipt() {
    for promise in PROMISES {
        let (broker, mut client, frames) = about_to_ask(promise);
        let _strace = slow_down(&broker);
        assert_delayed(&mut client, frames);
    }
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_sync_that_began_before_a_send_does_not_confirm_it() {
    let broker = Broker::start();
    let (mut first, mut second) = (broker.connect(), broker.connect());
    let _strace = slow_down(&broker);
    first.write(Frame::send(QUEUE, "first").with("receipt", "first"));
    thread::sleep(DELAY / 2);
    assert_delayed(&mut second, vec![Frame::send(QUEUE, "second")]);
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_failed_sync_gives_no_receipt_and_stops_the_broker() {
    for (index, promise) in PROMISES.into_iter().enumerate() {
        let (mut broker, mut client, frames) = about_to_ask(promise);
        let _strace = inject(&broker, SYNCS, "error=EIO", &[]);
        assert!(!is_confirmed(&mut client, frames.clone()), "{frames:?} had a receipt");
        assert_stops_and_says("Input/output error", &mut broker);

        broker.start_again();
        let mut client = broker.subscriber(QUEUE, "auto");
        // What had no receipt may have happened or not, so a settled message may have gone.
        let (first, may_be_gone) = (client.message(), index >= PROMISES.len() - SETTLEMENTS);
        if !(may_be_gone && first.text() == "confirmed") {
            assert_eq!(first.text(), "held");
            client.expect(["confirmed"]);
        }
    }
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_failed_sync_of_sled_stops_the_broker_and_loses_nothing() {
    assert_loses_nothing_when_a_file_fails(INDEX, SYNCS, "error=EIO", "Input/output error");
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_failed_sync_of_a_new_segments_name_stops_the_broker_and_loses_nothing() {
    assert_loses_nothing_when_a_file_fails("db/log", SYNCS, "error=EIO", "Input/output error");
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_write_that_finds_no_space_stops_the_broker_and_loses_nothing() {
    assert_loses_nothing_when_a_file_fails(INDEX, "pwrite64", "error=ENOSPC", "its disk is full");
    assert_loses_nothing_when_a_file_fails(
        FIRST_SEGMENT,
        "pwritev",
        "error=ENOSPC:when=5+",
        "its disk is full",
    );
}

fn assert_loses_nothing_when_a_file_fails(name: &str, calls: &str, fault: &str, reason: &str) {
    // The most mebibytes that the log takes while its first checkpoint is unfinished.
    const MOST_SENDS: u8 = 140;
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let path = broker.data_dir().join(name);
    let _strace = inject(&broker, calls, fault, &["--trace-path", path.to_str().unwrap()]);
    let body = |number| vec![number; 1 << 20];
    let send = |number: &u8| is_confirmed(&mut client, vec![Frame::send_bytes(QUEUE, &body(*number))]);
    let confirmed: Vec<_> = (0..MOST_SENDS).take_while(send).collect();
    assert!((1..MOST_SENDS.into()).contains(&confirmed.len()), "{} sends had a receipt", confirmed.len());
    assert_stops_and_says(reason, &mut broker);

    broker.start_again();
    let mut client = broker.subscriber(QUEUE, "auto");
    for number in confirmed {
        assert!(client.message().body == body(number), "message {number} is lost");
    }
}
