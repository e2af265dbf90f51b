use super::sim::Sim;
use crate::broker::Input;

const MIB: u64 = 1 << 20;
const MANAGE: &str = "destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION";

fn set_room(sim: &mut Sim, bytes: u64) {
    sim.broker.handle(Input::DiskRoom(bytes), sim.now);
    sim.settle();
}

fn refusal_of(sim: &mut Sim, heads: &[&str]) -> Box<str> {
    let client = sim.connect();
    heads.iter().for_each(|head| sim.submit(client, head, ""));
    sim.settle();
    sim.client(client).error.take().unwrap().message
}

#[test]
fn a_full_disk_refuses_what_would_add_to_it() {
    let mut sim = Sim::new();
    set_room(&mut sim, 0);
    for heads in [
        &["SEND|destination:a"][..],
        &["SEND|destination:a|persistent:false"],
        &["SEND|destination:a|AMQ_SCHEDULED_DELAY:5"],
        &["BEGIN|transaction:x", "SEND|destination:a|transaction:x", "COMMIT|transaction:x"],
        &[&format!("SEND|{MANAGE}:BROWSE|reply-to:a")],
    ] {
        assert_eq!(&*refusal_of(&mut sim, heads), "the broker's disk is full", "{heads:?}");
    }
    sim.send(&format!("{MANAGE}:REMOVEALL"), "");
    assert!(sim.store_is_empty());
}

#[test]
fn jobs_fire_after_senders_have_been_stopped_and_wait_when_no_room_is_left() {
    let mut sim = Sim::new();
    sim.send("destination:a|AMQ_SCHEDULED_DELAY:10", "first");
    sim.send("destination:a|AMQ_SCHEDULED_DELAY:100", "second");
    let consumer = sim.subscribe("destination:a");

    set_room(&mut sim, MIB);
    refusal_of(&mut sim, &["SEND|destination:a"]);
    sim.advance(50);
    assert_eq!(sim.bodies(consumer), ["first"]);

    set_room(&mut sim, 0);
    sim.advance(1000);
    assert!(sim.bodies(consumer).is_empty());
    set_room(&mut sim, MIB);
    assert_eq!(sim.bodies(consumer), ["second"]);
}
