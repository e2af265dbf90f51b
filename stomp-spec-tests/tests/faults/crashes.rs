//! `kill -9` at any moment breaks no promise.

use rustix::process::Signal;
use stomp_spec_tests::Launch;

use crate::trial::{Trial, setting, wait_a_moment};

#[test]
fn nothing_confirmed_is_lost_when_the_broker_is_killed() {
    Trial::new(Launch::on_free_port()).run(setting("CRASH_ROUNDS", 8), |broker, random| {
        wait_a_moment(random);
        broker.stop_with(Signal::KILL);
    });
}
