//! The limits that protect a broker from a linked one.

use std::sync::Arc;

use super::*;
use crate::model::{
    Action, Advert, BrokerName, ConnectionId, Greeting, Interest, LinkPermissions, Peer, Protocol, Reply,
    Request, Signal,
};

#[test]
fn a_message_that_needs_a_queue_past_the_limit_waits_with_the_neighbour() {
    let mut mesh = Mesh::with_config(PAIR, "limits.queues = 3");
    mesh[1].send("destination:own", "");
    let worker = mesh[1].subscribe("destination:/queue/q.*|ack:client-individual");
    ["q.a", "q.b"].into_iter().for_each(|queue| send(&mut mesh, 0, queue, 1));
    assert_eq!((mesh[1].broker.queues.named_count(), mesh.held()), (3, vec![1, 2]));
    let limit = mesh[1].broker.inspect().links().remove(0).limit_reached;
    assert!(matches!(limit, Some(LinkLimit::Queues { new, .. }) if new == Destination::queue("q.b")));

    let first = mesh[1].take_one(worker);
    mesh[1].ack(worker, &first);
    mesh.settle();
    mesh.plug([0, 1]);
    mesh.settle();
    assert_eq!(&*mesh[1].take_one(worker).delivery.message.destination.name, "q.b");
    assert_eq!((mesh[1].broker.queues.named_count(), mesh.held()), (3, vec![0, 2]));
}

/// Opens a link whose other end is the test, which greets as broker 1.
fn open_link(sim: &mut Sim) -> ConnectionId {
    let link = super::mesh::open_link(sim, Peer { protocol: Protocol::Link, ..Peer::default() });
    assert_eq!(
        signal(
            sim,
            link,
            Signal::Greeting(Greeting { broker: BrokerName(1), run: 1, permissions: LinkPermissions(None) })
        ),
        None
    );
    link
}

/// Sends a signal over a link, and returns the error if it is refused.
fn signal(sim: &mut Sim, link: ConnectionId, signal: Signal) -> Option<String> {
    let request = Request::new(Action::Signal(signal.into()), None);
    sim.input(Input::Requests(link, vec![request], 0));
    sim.settle();
    sim.client(link).frames.as_mut()?.drain(..).find_map(|reply| match reply {
        Reply::Error(_, error) => Some(crate::protocol::describe(&error).message.into()),
        _ => None,
    })
}

fn advert(broker: u64, version: u64, topics: usize) -> Signal {
    let interest = |number| Interest {
        topic: Pattern(Destination::topic(&format!("t{number}"))),
        selector: None,
        is_durable: true,
    };
    let topics = (0..topics).map(interest).collect();
    Signal::Advert(Arc::new(Advert { version, topics, ..Advert::blank(BrokerName(broker)) }))
}

#[test]
fn adverts_for_too_many_brokers_end_the_link_and_are_forgotten() {
    let mut sim = Sim::new();
    let link = open_link(&mut sim);
    let refused = (1..1000).find_map(|broker| Some((broker, signal(&mut sim, link, advert(broker, 2, 1))?)));
    assert_eq!(refused, Some((256, "the network would have more than 256 brokers".into())));
    sim.restart();
    let link = open_link(&mut sim);
    assert_eq!(signal(&mut sim, link, advert(1000, 2, 1)), None);
}

#[test]
fn adverts_that_together_pass_the_limit_end_the_link() {
    let mut sim = Sim::with_config("limits.network = '100KiB'");
    let link = open_link(&mut sim);
    for version in [2, 4, 6] {
        assert_eq!(signal(&mut sim, link, advert(1, version, 60)), None);
    }
    assert!(signal(&mut sim, link, advert(2, 2, 60)).unwrap().contains("limits.network"));
}

#[test]
fn the_dead_letter_queues_that_a_neighbours_messages_name_end_at_the_limit() {
    let mut mesh = Mesh::with_config(PAIR, "limits.queues = 4");
    let worker = mesh[1].subscribe("destination:a|ack:client");
    mesh.settle();
    mesh[0].send_numbered(0..10, |number| format!("destination:a|dead-letter-to:/queue/dead.{number}"));
    mesh.settle();
    let last = mesh[1].take(worker).pop().unwrap();
    mesh[1].nack(worker, &last, "requeue:false");
    assert_eq!((mesh[1].broker.queues.named_count(), mesh.held()[1]), (5, 10));
}

#[test]
fn a_copy_that_was_linked_to_another_part_of_the_network_is_cut_off_when_the_parts_join() {
    let mut mesh = Mesh::new(&[[0, 1], [2, 3]]);
    mesh.unplug(1);
    let data = mesh[0].store.disk().data.clone();
    mesh.take_down(3, |copy| {
        copy.store.disk().data = data;
        copy.crash(0);
    });
    mesh.plug([3, 2]);
    mesh.settle();
    assert!(mesh.is_whole(0) && mesh.is_whole(2));

    mesh.plug([1, 2]);
    for _ in 0..3 {
        mesh.settle();
        for link in [[0, 1], [3, 2]] {
            let is_it = |&wire: &usize| mesh.wires[wire].ends.iter().map(|end| end.broker).eq(link);
            if !(0..mesh.wires.len()).filter(is_it).any(|wire| mesh.is_whole(wire)) {
                mesh.plug(link);
                mesh.settle();
            }
        }
    }
    let is_linked = |broker: usize| mesh[broker].broker.inspect().links().iter().any(|link| link.up);
    assert_ne!(is_linked(0), is_linked(3));
}
