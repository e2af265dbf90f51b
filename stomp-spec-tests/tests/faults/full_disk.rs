//! A volume of 256 MiB that fills up.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use stomp_spec_tests::{Broker, Client, Frame, Launch, poll, stompede};
use tempfile::TempDir;

const BODY_BYTES: usize = 60_000;

/// An ext4 file system in a file.
struct Volume(TempDir);

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

impl Volume {
    fn new() -> Self {
        let volume = Self(TempDir::new().unwrap());
        let image = volume.0.path().join("image");
        File::create(&image).unwrap().set_len(256 << 20).unwrap();
        fs::create_dir(volume.path()).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]).arg(&image));
        run(Command::new("mount").args(["-o", "loop"]).arg(image).arg(volume.path()));
        volume
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("mounted")
    }

    fn broker(&self) -> Broker {
        Launch::on_free_port().storing_in(&self.path().join("data")).start()
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}

pub fn body(number: usize) -> String {
    format!("{number:06}").repeat(BODY_BYTES / 6)
}

/// Returns whether it was confirmed. If not, the ERROR must name the disk.
fn try_send(client: &mut Client, frame: Frame) -> bool {
    client.write(frame.with("receipt", "r"));
    let reply = std::iter::repeat_with(|| client.frame()).find(|frame| frame.command != "MESSAGE").unwrap();
    assert!(reply.header("message").is_none_or(|text| text.contains("disk")), "{reply:?}");
    reply.header("message").is_none()
}

/// Returns how many were confirmed.
pub fn fill(broker: &Broker, frame: impl Fn(usize) -> Frame) -> usize {
    let mut client = broker.connect();
    (0..).take_while(|&number| try_send(&mut client, frame(number))).count()
}

pub fn drain(broker: &Broker, queue: &str, numbers: impl Iterator<Item = usize>) {
    let mut consumer = broker.connect();
    consumer.request(Frame::subscribe(queue).with("ack", "client-individual").with("prefetch-count", 50));
    for number in numbers {
        let message = consumer.message();
        assert!(message.text() == body(number), "{number} is not next");
        consumer.write(consumer.ack_for(&message));
    }
    consumer.disconnect();
}

pub fn await_room(broker: &Broker) {
    let large = || Frame::send_bytes("/queue/large", &vec![b'x'; 8 << 20]);
    poll("sends to resume", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        try_send(&mut broker.connect(), large()).then_some(())
    });
}

fn is_reported_full(broker: &Broker) -> bool {
    let url = format!("http://{}", broker.address_of("HTTP"));
    let output = stompede().env("STOMPEDE_URL", url).arg("queues").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).contains("disk is full")
}

pub fn take_all_space(path: &Path) {
    let mut file = File::create(path).unwrap();
    while file.write_all(&[1; 64 << 10]).is_ok() {}
}

#[test]
#[ignore = "needs root, to mount a volume"]
fn senders_are_refused_and_resume_once_a_purge_has_made_room() {
    let volume = Volume::new();
    let mut broker = volume.broker();
    let queue = |number: usize| if number.is_multiple_of(4) { "/queue/kept" } else { "/queue/purged" };
    let sent = fill(&broker, |number| Frame::send(queue(number), body(number)));
    assert!(sent * BODY_BYTES > 180 << 20, "only {sent} messages fit");

    broker.crash_and_restart();
    let url = format!("http://{}", broker.address_of("HTTP"));
    run(stompede().env("STOMPEDE_URL", url).args(["queues", "purge", "/queue/purged", "--yes"]));
    await_room(&broker);
    broker.kill();
    // It takes the space that has come back.
    take_all_space(&volume.path().join("hog"));
    broker.start_again();
    fs::remove_file(volume.path().join("hog")).unwrap();
    await_room(&broker);
    drain(&broker, "/queue/kept", (0..sent).step_by(4));
}

#[test]
#[ignore = "needs root, to mount a volume"]
fn consumers_go_on_when_another_program_has_taken_every_byte() {
    let volume = Volume::new();
    let mut broker = volume.broker();
    broker.connect().request_all((0..1000).map(|number| Frame::send("/queue/a", body(number))));
    // Not while it writes: a broker that loses the race for the last bytes stops.
    broker.kill();
    take_all_space(&volume.path().join("hog"));
    broker.start_again();
    assert!(!try_send(&mut broker.connect(), Frame::send_bytes("/queue/a", &vec![b'x'; 20 << 20])));

    drain(&broker, "/queue/a", 0..500);
    broker.crash_and_restart();
    drain(&broker, "/queue/a", 500..1000);
    fs::remove_file(volume.path().join("hog")).unwrap();
    await_room(&broker);
    broker.subscriber("/queue/a", "auto").expect_no_more_from("/queue/a");
}

#[test]
#[ignore = "needs root, to mount a volume"]
fn a_running_broker_notices_that_another_program_has_filled_the_disk() {
    let volume = Volume::new();
    let broker = volume.broker();
    let mut sender = broker.connect();
    (0..20).for_each(|number| _ = sender.request(Frame::send("/queue/a", body(number))));
    let hog = volume.path().join("hog");
    // It leaves a little, since a broker that loses the race for the last bytes stops.
    let space = rustix::fs::statvfs(volume.path()).unwrap();
    let bytes = space.f_bavail * space.f_frsize - (8 << 20);
    run(Command::new("fallocate").args(["--length", &bytes.to_string()]).arg(&hog));

    let more = fill(&broker, |number| Frame::send("/queue/a", body(20 + number)));
    assert!(is_reported_full(&broker));
    drain(&broker, "/queue/a", 0..20 + more);
    fs::remove_file(hog).unwrap();
    await_room(&broker);
    poll("the disk to be reported well", || (!is_reported_full(&broker)).then_some(()));
}

#[test]
#[ignore = "needs root, to mount a volume"]
fn a_message_that_the_disk_cannot_take_is_refused_alone() {
    let volume = Volume::new();
    run(Command::new("fallocate").args(["--length", "128MiB"]).arg(volume.path().join("hog")));
    let broker = volume.broker();
    assert!(!try_send(&mut broker.connect(), Frame::send_bytes("/queue/a", &vec![b'x'; 90 << 20])));
    assert!(try_send(&mut broker.connect(), Frame::send("/queue/a", "small")));
}

/// A consumer that holds 60 MB, and those messages.
fn hoarder(broker: &Broker, ack: &str) -> (Client, Vec<Frame>) {
    let mut consumer = broker.subscriber("/queue/a", ack);
    let held = (0..1000).map(|_| consumer.message()).collect();
    (consumer, held)
}

#[test]
#[ignore = "needs root, to mount a volume"]
fn a_consumer_may_give_back_or_reject_more_than_the_disk_has_room_for() {
    let volume = Volume::new();
    let broker = volume.broker();
    let sent = fill(&broker, |number| Frame::send("/queue/a", body(number)));

    // A failure stores only a reference to the body, so rejecting 60 MB takes little room.
    let (mut consumer, held) = hoarder(&broker, "client");
    let all_at_once = consumer.nack_for(&held[999]).with("requeue", false);
    assert!(try_send(&mut consumer, all_at_once));
    consumer.write(Frame::new("DISCONNECT"));
    while consumer.frame_unless_closed().is_some() {}

    // It goes on for as long as there is room, which depends on how soon space comes back.
    let (mut consumer, held) = hoarder(&broker, "client-individual");
    let reject = |message: &&Frame| {
        let nack = consumer.nack_for(message).with("requeue", false);
        try_send(&mut consumer, nack)
    };
    let rejected = 1000 + held.iter().take_while(reject).count();
    drop(consumer);
    drain(&broker, "/queue/ActiveMQ.DLQ", 0..rejected);
    drain(&broker, "/queue/a", rejected..sent);
}
