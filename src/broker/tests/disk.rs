//! What the broker refuses, and what it goes on doing, when the disk is full.

use super::sim::Sim;
use crate::broker::Input;

const MIB: i64 = 1 << 20;
const MANAGE: &str = "destination:/topic/ActiveMQ.Scheduler.Management|AMQ_SCHEDULER_ACTION";

fn set_room(sim: &mut Sim, bytes: i64) {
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

#[test]
fn with_no_room_a_large_message_is_retried_or_dead_lettered_since_its_body_stays_where_it_is() {
    for ending in [
        &["NACK|id:{}"][..],
        &["NACK|id:{}|requeue:false"],
        &["BEGIN|transaction:x", "NACK|id:{}|transaction:x", "COMMIT|transaction:x"],
        &["BEGIN|transaction:x", "ACK|id:{}|transaction:x", "ABORT|transaction:x"],
    ] {
        let (mut sim, body) = (Sim::with_memory(1 << 20), "x".repeat(8 << 20));
        sim.send("destination:a", &body);
        let consumer = sim.subscribe("destination:>|ack:client-individual|redelivery-on-abort:true");
        let (first, pieces) = (sim.take_one(consumer), stored_pieces(&sim));
        assert_eq!(pieces.len(), 128);
        set_room(&mut sim, 0);
        ending.iter().for_each(|head| sim.submit(consumer, &head.replace("{}", &first.ack_id()), ""));
        sim.advance(1000);
        let again = sim.take_one(consumer);
        assert!(again.body() == body && (again.delivery.failures == 1 || again.delivery.message.dead_letter));
        assert_eq!(stored_pieces(&sim), pieces, "{ending:?}");
    }
}

#[test]
fn with_no_room_many_small_messages_return_uncharged_from_one_nack() {
    let mut sim = Sim::new();
    (0..300).for_each(|_| _ = sim.send("destination:a", &"x".repeat(4000)));
    let consumer = sim.subscribe("destination:a|ack:client");
    let last = sim.take(consumer).pop().unwrap();
    set_room(&mut sim, 0);
    sim.submit(consumer, &format!("NACK|id:{}", last.ack_id()), "");
    sim.settle();
    let error = sim.client(consumer).error.take().unwrap().message;
    assert!(error.starts_with("the broker's disk is too full to retry"), "{error}");
    let successor = sim.subscribe("destination:a|ack:client");
    let uncharged = sim.take(successor).iter().filter(|again| again.delivery.failures == 0).count();
    // The ERROR has closed the connection, which counts against its oldest message.
    assert_eq!(uncharged, 299);
}

#[test]
fn even_a_small_message_is_not_written_anew_with_the_room_that_removals_need() {
    let mut sim = Sim::new();
    sim.send("destination:a", "small");
    set_room(&mut sim, -3 * MIB);
    let consumer = sim.subscribe("destination:a|ack:client");
    let message = sim.take_one(consumer);
    sim.submit(consumer, &format!("NACK|id:{}", message.ack_id()), "");
    sim.settle();
    assert!(sim.client(consumer).error.take().unwrap().message.contains("too full to retry"));
    let successor = sim.subscribe("destination:a|ack:client");
    let again = sim.take_one(successor);
    sim.ack(successor, &again);
    assert!(again.delivery.failures == 0 && sim.store_is_empty());
}

fn stored_pieces(sim: &Sim) -> Vec<Vec<u8>> {
    sim.store.disk().data.keys().filter(|key| key.starts_with(b"B")).cloned().collect()
}

#[test]
fn expired_messages_wait_for_room_to_become_dead_letters_and_others_go_at_once() {
    let mut sim = Sim::new();
    let expires = sim.now.millis() + 100;
    sim.send_numbered(0..10, |_| format!("destination:kept|persistent:true|expires:{expires}"));
    sim.send_numbered(0..10, |_| format!("destination:dropped|expires:{expires}"));
    let consumer = sim.subscribe("destination:ActiveMQ.DLQ");
    set_room(&mut sim, 0);
    sim.advance(60_000);
    assert_eq!((sim.bodies(consumer), sim.broker.counters().expired), (vec!["0".into()], 10));

    set_room(&mut sim, MIB);
    sim.advance(1000);
    assert_eq!(sim.bodies(consumer).len(), 9);
}

#[test]
fn the_overview_says_that_the_disk_is_full_while_senders_are_refused() {
    let mut sim = Sim::new();
    let is_full = |sim: &Sim| sim.broker.inspect().overview().disk_full;
    let send_large = |sim: &mut Sim| {
        let client = sim.connect();
        sim.submit(client, "SEND|destination:a", &"x".repeat(4 << 20));
        sim.settle();
        assert!(sim.client(client).error.take().unwrap().message.contains("too full"));
    };
    set_room(&mut sim, 0);
    assert!(is_full(&sim));
    set_room(&mut sim, 5 * MIB);
    assert!(!is_full(&sim));

    send_large(&mut sim);
    assert!(is_full(&sim));
    set_room(&mut sim, 7 * MIB);
    assert!(is_full(&sim));
    set_room(&mut sim, 23 * MIB);
    assert!(!is_full(&sim));

    set_room(&mut sim, 5 * MIB);
    send_large(&mut sim);
    sim.advance(10 * 60 * 1000);
    assert!(!is_full(&sim));
}
