//! Any frame is refused in one line, or the broker can act on it, and back up what it then stores.
//!
//! The input is frames of STOMP 1.2.

use super::frames::{codec, decode};
use super::import::assert_restorable;
use super::rig::Rig;
use crate::model::Limits;
use crate::protocol::stomp::Version;
use crate::store::memory::MemoryStore;

pub fn options(input: &[u8]) {
    let (frames, _) = decode(codec(Limits::default(), Some(Version::V1_2)), [input]);
    if frames.is_empty() {
        return;
    }
    let store = MemoryStore::default();
    let mut rig = Rig::on(&store);
    frames.into_iter().for_each(|frame| rig.submit(frame));
    rig.run_timers();
    assert_restorable(&store);
}
