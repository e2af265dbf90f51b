//! Damage to confirmed data is named, and `stompede check` salvages the rest.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Output;

use stomp_spec_tests::{Broker, Frame, Launch, poll, stompede};

const MESSAGES: usize = 300;

/// Together they fill a log, so that the first ones move on to sled.
fn body(number: usize) -> String {
    format!("<{number:04}>").repeat(6000)
}

fn stopped_broker() -> Broker {
    let mut broker = Launch::on_free_port().args(&["--log-level", "debug"]).start();
    let mut client = broker.connect();
    client.request(Frame::send("/queue/later", "a job").with("AMQ_SCHEDULED_DELAY", "1h"));
    (0..MESSAGES).for_each(|number| _ = client.request(Frame::send("/queue/a", body(number))));
    poll("a checkpoint", || broker.log().contains("checkpoint finished").then_some(()));
    broker.kill();
    broker
}

/// Flips a bit in each copy of the message that one of these files has.
fn damage(data_dir: &Path, files: &[&str], number: usize) {
    for path in files.iter().map(|name| data_dir.join("db").join(name)) {
        let (bytes, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(path).unwrap());
        let text = String::from_utf8(bytes.iter().map(|byte| byte & 0x7f).collect()).unwrap();
        for (at, _) in text.match_indices(&body(number)[..3000]) {
            file.write_all_at(b"=", at as u64).unwrap();
        }
    }
}

fn check(data_dir: &Path, more: &[&Path]) -> (bool, String) {
    let Output { status, stdout, stderr } =
        stompede().args(["check", "--data-dir"]).arg(data_dir).args(more).output().unwrap();
    assert!(matches!(status.code(), Some(0 | 1)), "{status}");
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

/// The numbers of the messages that a broker serves after a salvage, each of which must be whole.
fn salvaged(broker: &Broker) -> Vec<usize> {
    let (file, new) = (broker.working_dir().join("whole.jsonl"), broker.working_dir().join("new"));
    assert!(check(&broker.data_dir(), &[Path::new("--salvage"), &file]).0);
    assert!(!check(&broker.data_dir(), &[Path::new("--salvage"), &file]).0, "it overwrote a file");
    let import =
        stompede().args(["import", "--data-dir"]).arg(&new).stdin(fs::File::open(file).unwrap()).status();
    assert!(import.unwrap().success());
    let (is_whole, report) = check(&new, &[]);
    assert!(is_whole && report.contains("jobs 1,"), "{report}");

    let rescued = Launch::on_free_port().storing_in(&new).start();
    rescued.connect().send_all("/queue/a", &["end"]);
    let mut consumer = rescued.subscriber("/queue/a", "auto");
    let texts =
        std::iter::repeat_with(|| consumer.message().text().to_owned()).take_while(|text| text != "end");
    let whole = |text: String| text[1..5].parse().ok().filter(|&number| text == body(number)).unwrap();
    texts.map(whole).collect()
}

#[test]
fn a_directory_that_a_crash_has_left_is_whole() {
    let mut broker = stopped_broker();
    let report =
        "Whole: queues and subscriptions 1, messages 300, jobs 1, duplicate ids 0.\nNothing is damaged.\n";
    assert_eq!(check(&broker.data_dir(), &[]), (true, report.into()));
    assert_eq!(salvaged(&broker), Vec::from_iter(0..MESSAGES));

    broker.start_again();
    let (is_whole, report) = check(&broker.data_dir(), &[]);
    assert!(!is_whole && report.contains("in use"), "{report}");
}

#[test]
fn damage_in_sled_stops_the_start_and_the_rest_is_salvaged() {
    let broker = stopped_broker();
    damage(&broker.data_dir(), &["sled.0/db"], 100);

    let log = Launch::on_free_port().storing_in(&broker.data_dir()).failure();
    assert!(log.contains("sled.0/db has a bad record at byte") && log.contains("stompede check"), "{log}");
    let (is_whole, report) = check(&broker.data_dir(), &[]);
    let numbers = salvaged(&broker);
    let loss = format!("the messages of /queue/a: {} of 300 are lost", MESSAGES - numbers.len());
    assert!(!is_whole && report.contains(&loss), "{report}");
    assert!(!numbers.contains(&100) && numbers.len() > MESSAGES - 30 && numbers.is_sorted(), "{numbers:?}");
}

#[test]
fn damage_to_the_last_confirmed_write_is_not_taken_for_a_torn_one() {
    let broker = stopped_broker();
    damage(&broker.data_dir(), &["log.0", "log.1"], MESSAGES - 1);

    assert!(Launch::on_free_port().storing_in(&broker.data_dir()).failure().contains("has a bad record"));
    assert_eq!(salvaged(&broker), Vec::from_iter(0..MESSAGES - 1));
}

#[test]
fn damage_under_a_running_broker_is_never_served() {
    let mut broker = stopped_broker();
    broker.start_again();
    damage(&broker.data_dir(), &["sled.0/db"], 100);

    let mut consumer = broker.connect();
    consumer.write(Frame::subscribe("/queue/a"));
    let frames = std::iter::from_fn(|| consumer.frame_unless_closed());
    let served = frames.zip(0..).inspect(|(frame, number)| assert!(frame.text() == body(*number))).count();
    assert!(served <= 100 && broker.await_exit().code() == Some(1));
    assert!(broker.log().contains("its data is damaged"), "{}", broker.log());
}
