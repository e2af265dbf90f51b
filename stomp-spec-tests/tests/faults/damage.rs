//! Damage to confirmed data is named, and `stompede check` salvages the rest.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Output;

use stomp_spec_tests::{Broker, Frame, Launch, poll, stompede};

const MESSAGES: usize = 300;

/// Together they fill more than one segment of the log.
fn body(number: usize) -> String {
    format!("<{number:04}>").repeat(6000)
}

/// A broker that was killed. Its index has all but the last message, which only the end of the log has.
fn stopped_broker() -> Broker {
    let mut broker = Launch::on_free_port().args(&["--log-level", "debug"]).start();
    let mut client = broker.connect();
    client.request(Frame::send("/queue/later", "a job").with("AMQ_SCHEDULED_DELAY", "1h"));
    (0..MESSAGES - 1).for_each(|number| _ = client.request(Frame::send("/queue/a", body(number))));
    // A start makes a checkpoint of what it has replayed.
    broker.crash_and_restart();
    poll("a checkpoint", || broker.log().contains("checkpoint finished").then_some(()));
    broker.connect().request(Frame::send("/queue/a", body(MESSAGES - 1)));
    broker.kill();
    broker
}

/// Changes a byte of the message's body, and returns the name of the segment that holds it.
fn damage(data_dir: &Path, number: usize) -> String {
    let mut segments = fs::read_dir(data_dir.join("db/log")).unwrap().map(|entry| entry.unwrap());
    let damage = |segment: fs::DirEntry| {
        let ascii = fs::read(segment.path()).unwrap().iter().map(|byte| byte & 0x7f).collect();
        let at = String::from_utf8(ascii).unwrap().find(&body(number)[..3000])?;
        fs::File::options().write(true).open(segment.path()).unwrap().write_all_at(b"=", at as u64).unwrap();
        segment.file_name().into_string().ok()
    };
    segments.find_map(damage).unwrap()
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
fn damage_in_the_index_stops_the_start_and_the_messages_are_salvaged_from_the_log() {
    let broker = stopped_broker();
    let path = broker.data_dir().join("db/index.0/db");
    let mut bytes = fs::read(&path).unwrap();
    // This damages every copy of the index's first block, which has the key of the epoch.
    let places =
        Vec::from_iter(bytes.windows(5).enumerate().filter(|(_, text)| text == b"epoch").map(|(at, _)| at));
    places.into_iter().for_each(|at| bytes[at] ^= 1);
    fs::write(path, bytes).unwrap();

    let log = Launch::on_free_port().storing_in(&broker.data_dir()).failure();
    assert!(log.contains("index.0/db has a bad record at byte") && log.contains("stompede check"), "{log}");
    assert!(!check(&broker.data_dir(), &[]).0);
    assert_eq!(salvaged(&broker), Vec::from_iter(0..MESSAGES));
}

#[test]
fn damage_in_the_backlog_is_found_by_the_scrub_and_the_rest_is_salvaged() {
    let mut broker = stopped_broker();
    let fault = format!("{} has a bad value at byte", damage(&broker.data_dir(), 100));

    broker.start_again();
    poll("the scrub to find it", || broker.log().contains(&fault).then_some(()));
    assert!(broker.await_exit().code() == Some(1) && broker.log().contains("stompede check"));
    let (is_whole, report) = check(&broker.data_dir(), &[]);
    assert!(!is_whole && report.contains(&fault), "{report}");
    assert!(report.contains("the messages of /queue/a: 1 of 300 are lost"), "{report}");
    assert_eq!(salvaged(&broker), Vec::from_iter((0..MESSAGES).filter(|&number| number != 100)));
}

#[test]
fn a_missing_segment_stops_the_start() {
    let broker = stopped_broker();
    fs::remove_file(broker.data_dir().join("db/log/0000000000.log")).unwrap();
    let log = Launch::on_free_port().storing_in(&broker.data_dir()).failure();
    assert!(log.contains("0000000000.log is missing"), "{log}");
}

#[test]
fn damage_to_the_last_confirmed_write_is_not_taken_for_a_torn_one() {
    let broker = stopped_broker();
    damage(&broker.data_dir(), MESSAGES - 1);

    assert!(Launch::on_free_port().storing_in(&broker.data_dir()).failure().contains("has a bad value"));
    assert_eq!(salvaged(&broker), Vec::from_iter(0..MESSAGES - 1));
}

#[test]
fn damage_under_a_running_broker_is_never_served() {
    let mut broker = stopped_broker();
    broker.start_again();
    damage(&broker.data_dir(), 100);

    let mut consumer = broker.connect();
    consumer.write(Frame::subscribe("/queue/a"));
    let frames = std::iter::from_fn(|| consumer.frame_unless_closed());
    let served = frames.zip(0..).inspect(|(frame, number)| assert!(frame.text() == body(*number))).count();
    assert!(served <= 100 && broker.await_exit().code() == Some(1));
    assert!(broker.log().contains("its data is damaged"), "{}", broker.log());
}
