//! Whatever a linked broker sends, this one goes on, and what it stores can be restored.
//!
//! The input is the bodies of frames, with `|||` between them. One that starts with `{` is a signal.

use bytes::Bytes;
use memchr::memmem;

use super::import::assert_restorable;
use super::rig::Rig;
use crate::protocol::stomp::{Command, Frame};
use crate::store::memory::MemoryStore;

pub fn links(input: &[u8]) {
    let store = MemoryStore::default();
    let mut rig = Rig::on(&store);
    let subscribe = |id, source| Frame::new(Command::Subscribe).with("id", id).with("destination", source);
    rig.submit(subscribe("queue", "/queue/in").with("ack", "client"));
    rig.submit(subscribe("topic", "/topic/news").with("activemq.subscriptionName", "archive"));
    let (link, mut start) = (rig.open_link(), 0);
    for end in memmem::find_iter(input, "|||").chain([input.len()]) {
        let body = Bytes::copy_from_slice(&input[start..end]);
        let kind = if body.starts_with(b"{") { "signal" } else { "message" };
        rig.submit_over(link, Frame { body, ..Frame::new(Command::Send).with("destination", kind) });
        start = end + 3;
    }
    for destination in ["/queue/out", "/topic/out"] {
        rig.submit(Frame::new(Command::Send).with("destination", destination));
    }
    rig.run_timers();
    assert_restorable(&store);
}
