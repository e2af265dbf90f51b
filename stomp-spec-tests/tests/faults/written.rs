//! How much a backlog writes to the disk, and how much of that comes back.

use std::time::Duration;

use stomp_spec_tests::{Broker, Frame, poll};

use crate::footprint::{self, MIB};

const MESSAGES: u64 = 640;
const BODY: &[u8] = &[b'x'; 64 << 10];

#[test]
fn a_backlog_is_written_once_and_its_space_comes_back_although_a_few_messages_stay() {
    let broker = Broker::start();
    let (mut client, before) = (broker.connect(), footprint::written(&broker));
    for number in 0..MESSAGES {
        client.request(Frame::send_bytes(if number % 64 == 0 { "/queue/old" } else { "/queue/a" }, BODY));
    }
    let ratio = (footprint::written(&broker) - before) as f64 / (MESSAGES * BODY.len() as u64) as f64;
    assert!(ratio <= 1.3, "it wrote {ratio} times the bodies");

    let mut consumer = broker.subscriber("/queue/a", "auto");
    (0..MESSAGES - MESSAGES / 64).for_each(|_| assert!(consumer.message().body == BODY));
    poll("a compaction", || {
        std::thread::sleep(Duration::from_millis(100));
        client.request(Frame::send("/queue/traffic", ""));
        broker.data_dir().join("db/log/0000000000.compacted").exists().then_some(())
    });
    poll("the space to come back", || (footprint::disk(&broker) < 16 * MIB).then_some(()));
    let mut consumer = broker.subscriber("/queue/old", "auto");
    (0..MESSAGES / 64).for_each(|_| assert!(consumer.message().body == BODY));
}
