//! How links work together with other features, such as virtual topics, limits and last values.

use super::*;
use crate::model::Peer;

const VIRTUAL: &str = "Consumer.A.VirtualTopic.t";

#[test]
fn queues_whose_names_no_send_could_have_cross_too() {
    let mut mesh =
        Mesh::with_config(PAIR, "policy = [{ match = '/queue/>', dead_letter = '/queue/DLQ.{name}' }]");
    let reader = mesh[1].subscribe("destination:Consumer.A.VirtualTopic.*|ack:client");
    let monitor = mesh[0].subscribe("destination:DLQ.>");
    send(&mut mesh, 0, "/topic/VirtualTopic.t", 1);
    let message = mesh[1].take_one(reader);
    mesh[1].nack(reader, &message, "requeue:false");
    mesh.settle();
    assert_eq!(mesh[0].bodies(monitor), ["0"]);
}

#[test]
fn a_virtual_topics_queue_with_a_consumer_elsewhere_waits_for_room_and_cannot_be_deleted() {
    let mut mesh = Mesh::with_config(PAIR, "limits.queues = 2");
    mesh[0].send("destination:full", "");
    let reader = mesh[1].subscribe(&format!("destination:{VIRTUAL}"));
    mesh.settle();
    assert_eq!(mesh[0].broker.queues.named_count(), 2);
    assert!(matches!(mesh[0].broker.inspect().links()[0].limit_reached, Some(LinkLimit::Queues { .. })));

    administer(&mut mesh[0], AdminRequest::DeleteQueue(QueueRef::Name(Destination::queue("full")), None));
    assert_eq!(mesh[0].broker.inspect().links()[0].limit_reached, None);
    let operator = mesh[0].connect();
    mesh[0].admin(operator, AdminRequest::DeleteQueue(QueueRef::Name(Destination::queue(VIRTUAL)), None));
    send(&mut mesh, 0, "/topic/VirtualTopic.t", 3);
    assert!(mesh[0].client(operator).error.take().unwrap().message.ends_with("has a consumer"));
    assert_eq!(mesh[1].bodies(reader), numbers(0..3));
}

#[test]
fn a_wildcard_pulls_a_virtual_topics_queue_only_if_its_user_may_read_that() {
    for (rights, expected) in [("'/queue/>'", 0), ("'/queue/>', '/topic/>'", 1)] {
        let mut mesh = Mesh::new(PAIR);
        let owner = mesh[0].subscribe(&format!("destination:{VIRTUAL}"));
        mesh[0].request(owner, "DISCONNECT", "");
        let config = format!("user = [{{ name = 'u', password = 'p', subscribe = [{rights}] }}]");
        mesh[1].broker.cx.rules.users = crate::config::rules_of(&config).users;
        let reader = mesh[1].connect_as(Peer { user: Some("u".into()), ..Peer::default() });
        mesh[1].request(reader, "SUBSCRIBE|id:s|destination:/queue/>", "");
        send(&mut mesh, 0, "/topic/VirtualTopic.t", 1);
        assert_eq!((mesh.crossings, mesh[1].take(reader).len()), (expected, expected));
    }
}

#[test]
fn consumers_that_have_room_but_no_turn_pull_no_more_than_their_prefetch() {
    let standby = ["1|activemq.exclusive:true"; 2];
    for (config, consumers) in [
        ("", &standby[..]),
        ("", &["2|redelivery-ordered:true"]),
        ("policy = [{ match = 'a', max_rate = 0.01 }]", &["2"]),
    ] {
        let mut mesh = Mesh::new(&[]);
        mesh[1] = Sim::numbered(9, config);
        mesh.plug([0, 1]);
        consumers.iter().for_each(|headers| _ = mesh[1].subscribe(&format!("{WORKER}:{headers}")));
        send(&mut mesh, 0, "a", 100);
        assert_eq!(mesh.held(), [98, 2], "{config} {consumers:?}");
    }
}

#[test]
fn a_length_limit_spares_what_has_come_for_a_consumer() {
    let mut mesh = Mesh::new(&[]);
    mesh[1] = Sim::numbered(9, "policy = [{ match = 'a', max_length = 5, overflow = 'drop' }]");
    mesh.plug([0, 1]);
    send(&mut mesh, 0, "a", 100);
    let worker = mesh[1].subscribe(&format!("{WORKER}:50|redelivery-ordered:true"));
    for number in 0..100 {
        mesh.settle();
        let message = mesh[1].take_one(worker);
        assert_eq!(message.body(), number.to_string());
        mesh[1].ack(worker, &message);
    }
}

#[test]
fn credit_returns_when_what_has_come_for_it_expires_or_is_deleted() {
    let queue = || QueueRef::Name(Destination::queue("a"));
    for admin in [
        None,
        Some(AdminRequest::Remove(queue(), MessageFilter::default(), MessageAction::Delete)),
        Some(AdminRequest::DeleteQueue(queue(), None)),
    ] {
        let mut mesh = Mesh::new(&[]);
        mesh[1] = Sim::numbered(9, "policy = [{ match = 'a', max_rate = 0.0001 }]");
        mesh.plug([0, 1]);
        let worker = mesh[1].subscribe("destination:/queue/*|ack:client|prefetch-count:2");
        send(&mut mesh, 1, "a", 1);
        let pacing = mesh[1].take_one(worker);
        mesh[1].ack(worker, &pacing);
        mesh[0].send_numbered(0..2, |_| "destination:a|expiration:60000".into());
        send(&mut mesh, 0, "b", 1);
        assert_eq!(mesh.held(), [1, 2]);
        match admin {
            Some(admin) => administer(&mut mesh[1], admin),
            None => mesh.pass(61_000),
        }
        mesh.settle();
        assert_eq!(mesh[1].bodies(worker), ["0"]);
    }
}

/// Two brokers, of which the first has sent the last value `old` into a link that then broke.
fn with_a_value_in_doubt() -> Mesh {
    let mut mesh = Mesh::new(PAIR);
    let far = mesh[1].subscribe("destination:a");
    mesh.settle();
    mesh.cut(0);
    mesh[0].send("destination:a|_AMQ_LVQ_NAME:k", "old");
    mesh.unplug(0);
    mesh[1].request(far, "DISCONNECT", "");
    mesh
}

#[test]
fn a_last_value_that_is_called_back_gives_way_to_a_newer_one() {
    let mut mesh = with_a_value_in_doubt();
    mesh[0].send("destination:a|_AMQ_LVQ_NAME:k", "new");
    let outbox = outbox_of(&mesh[0]);
    administer(&mut mesh[0], AdminRequest::Remove(outbox, MessageFilter::default(), MessageAction::Replay));
    let worker = mesh[0].subscribe("destination:a");
    assert_eq!(mesh[0].bodies(worker), ["new"]);
}

#[test]
fn a_last_value_that_arrives_late_replaces_none() {
    let mut mesh = with_a_value_in_doubt();
    mesh[1].send("destination:a|_AMQ_LVQ_NAME:k", "new");
    mesh.plug([0, 1]);
    mesh.settle();
    let worker = mesh[1].subscribe("destination:a");
    assert_eq!(mesh[1].bodies(worker), ["new", "old"]);
}

#[test]
fn many_selectors_on_each_side_get_their_own_messages() {
    let mut mesh = Mesh::new(PAIR);
    let consumers = Vec::from_iter((0..300).map(|n| {
        let broker = usize::from(n % 10 > 0);
        (broker, mesh[broker].subscribe(&format!("destination:a|selector:n = {n}")))
    }));
    for origin in [0, 1] {
        mesh[origin].send_numbered(0..300, |n| format!("destination:a|n:{n}"));
    }
    mesh.settle();
    for (n, (broker, consumer)) in consumers.into_iter().enumerate() {
        assert_eq!(mesh[broker].bodies(consumer), [n.to_string(), n.to_string()]);
    }
}
