//! What happens to messages while a link stays down.

use super::*;

#[test]
fn an_outbox_expires_its_messages_while_its_link_is_down() {
    let mut mesh = Mesh::with_config(PAIR, "policy = [{ match = '/topic/t', dead_letter = '/queue/late' }]");
    let subscriber = mesh[1].subscribe(DURABLE);
    mesh.settle();
    mesh.unplug(0);
    let headers = ["expiration:1m", "expiration:1m|persistent:true", "expiration:1h", ""];
    mesh[0].send_numbered(0..4, |number| format!("destination:/topic/t|{}", headers[number]));
    mesh.take_down(0, Sim::restart);
    mesh.pass(61_000);
    mesh.settle();
    assert_eq!((mesh[0].broker.inspect().links()[0].waiting, mesh[0].broker.counters().expired), (2, 1));
    let late = mesh[0].subscribe("destination:late");
    assert_eq!(mesh[0].bodies(late), ["1"]);

    mesh.plug([0, 1]);
    mesh.settle();
    assert_eq!(mesh[1].bodies(subscriber), numbers(2..4));
}

#[test]
fn a_link_that_is_down_counts_what_waits_in_queues_for_the_consumers_behind_it() {
    let mut mesh = Mesh::new(CHAIN);
    mesh[1].subscribe(DURABLE);
    mesh[2].subscribe("destination:/queue/far.*");
    mesh.settle();
    mesh.unplug(0);
    for (destination, count) in [("/topic/t", 25), ("far.a", 30), ("far.b", 10), ("unread", 7)] {
        send(&mut mesh, 0, destination, count);
    }
    assert_eq!(mesh[0].broker.inspect().links()[0].waiting, 65);
}
