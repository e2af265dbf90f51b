//! Message groups, which stay with one consumer.
//!
//! A consumer of higher priority gets whatever is free to go to it, so these tests use one as a
//! rival to show whether a group is held.

use crate::steps::*;

const RIVAL: Headers = &[("activemq.priority", "5")];

fn in_group(group: &str, queue: &str, text: &str) -> Frame {
    Frame::send(queue, text).with(GROUP, group)
}

/// A consumer that has taken and acknowledged the first message of group `a`.
fn owner_of_a(server: &impl Endpoint, queue: &str, headers: Headers) -> Client {
    let mut owner = server.worker(queue, headers);
    server.publish([in_group("a", queue, "first")]);
    let [first] = owner.expect(["first"]);
    owner.ack(&first);
    owner
}

mod portable {
    use super::*;

    #[test]
    fn groups_are_spread_over_the_consumers_and_each_stays_with_one_in_order() {
        let (server, queue) = (Server::start(), new_queue());
        let clients = [(); 2].map(|()| server.listener(&queue, &[]));
        let groups = ["a", "b", "b", "b", "a", "a", "b", "a"];
        server.publish(
            groups.iter().enumerate().map(|(number, group)| numbered(&queue, number, 0).with(GROUP, group)),
        );
        let mut shares = clients.map(|mut client| [(); 4].map(|()| number_of(&client.message())));
        shares.sort_unstable();
        assert_eq!(shares, [[0, 4, 5, 7], [1, 2, 3, 6]]);
    }

    #[test]
    fn a_sequence_of_minus_one_closes_a_group_after_that_message() {
        let (server, queue) = (Server::start(), new_queue());
        let mut owner = owner_of_a(&server, &queue, &[]);
        let mut rival = server.listener(&queue, RIVAL);
        server.publish([
            in_group("a", &queue, "second"),
            in_group("a", &queue, "last").with("JMSXGroupSeq", -1),
        ]);
        owner.expect(["second", "last"]).iter().for_each(|message| owner.ack(message));
        server.publish([in_group("a", &queue, "afresh")]);
        rival.expect(["afresh"]);
    }

    #[test]
    fn a_group_moves_on_in_order_when_its_consumer_leaves() {
        let (server, queue) = (Server::start(), new_queue());
        let mut owner = owner_of_a(&server, &queue, &[(PREFETCH, "1")]);
        let mut rival = server.listener(&queue, RIVAL);
        server.publish([in_group("a", &queue, "held"), in_group("a", &queue, "waiting")]);
        owner.expect(["held"]);
        owner.disconnect();
        rival.expect(["held", "waiting"]);
    }
}

#[test]
fn the_paged_group_of_a_busy_consumer_holds_up_no_other() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let mut owner = owner_of_a(&broker, QUEUE, &[(PREFETCH, "1")]);
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024).with(GROUP, "a")));
    broker.publish([in_group("b", QUEUE, "other group"), Frame::send(QUEUE, "no group")]);
    let mut rival = broker.listener(QUEUE, RIVAL);
    assert_eq!(&rival.expect(["other group", "no group"])[0][GROUP], "b");
    for number in 0..1000 {
        let message = owner.message();
        assert_eq!(number_of(&message), number);
        owner.write(owner.ack_for(&message));
    }
}

#[test]
fn committed_fired_and_retried_messages_go_to_the_owner_of_their_group() {
    let broker = Broker::start();
    let mut owner = owner_of_a(&broker, QUEUE, &[]);
    let _rival = broker.listener(QUEUE, RIVAL);
    broker.publish(transaction([in_group("a", QUEUE, "aborted").with("JMSXGroupSeq", -1)], Frame::abort));
    broker.publish(transaction([in_group("a", QUEUE, "committed")], Frame::commit));
    broker.publish([in_group("a", QUEUE, "fired").with(DELAY, 20)]);
    let [committed, fired] = owner.expect(["committed", "fired"]);
    owner.ack(&committed);
    retry_in(&mut owner, &fired, 20);
    owner.expect(["fired"]);
}

#[test]
fn after_a_crash_a_group_goes_whole_to_one_new_consumer() {
    let mut broker = Broker::start();
    let _owner = owner_of_a(&broker, QUEUE, &[]);
    broker.publish(["one", "two"].map(|text| in_group("a", QUEUE, text)));
    broker.crash_and_restart();
    let mut heir = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    let [one] = heir.expect(["one"]);
    broker.listener(QUEUE, RIVAL).expect_no_more_from(QUEUE);
    heir.ack(&one);
    heir.expect(["two"]);
}

#[test]
fn a_group_stays_with_its_consumer_while_thousands_of_others_come_and_go() {
    let broker = Broker::start();
    let mut owner = owner_of_a(&broker, QUEUE, &[]);
    let mut rival = broker.listener(QUEUE, &[RIVAL, &[(PREFETCH, "10000")]].concat());
    broker.publish((0..5000).map(|number| numbered(QUEUE, number, 0).with(GROUP, number)));
    broker.publish([in_group("a", QUEUE, "second"), Frame::send(QUEUE, "no group")]);
    // Groups may share an owner to save memory, so the owner can get some of the others too.
    while owner.message().text() != "second" {}
    while rival.message().text() != "no group" {}
}

#[test]
fn on_a_topic_every_subscriber_gets_every_group() {
    let broker = Broker::start();
    let clients = [(); 2].map(|()| broker.listener(TOPIC, &[]));
    broker.publish(["a", "b"].map(|group| in_group(group, TOPIC, group)));
    for mut client in clients {
        client.expect(["a", "b"]);
    }
}

#[test]
fn a_sequence_that_is_no_number_is_refused() {
    assert_each_refused(&Broker::start(), &in_group("a", QUEUE, ""), &[("JMSXGroupSeq", "last")]);
}
