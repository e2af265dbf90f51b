//! Which consumer gets a message: exclusive consumers, consumer priority and no-local.

use crate::steps::*;

const EXCLUSIVE: (&str, &str) = ("activemq.exclusive", "true");
const NO_LOCAL: (&str, &str) = ("activemq.noLocal", "true");

mod portable {
    use super::*;

    #[test]
    fn an_exclusive_consumer_gets_the_whole_queue_until_it_leaves() {
        let (server, queue) = (Server::start(), new_queue());
        let mut ordinary = server.listener(&queue, &[]);
        let mut exclusive = server.listener(&queue, &[EXCLUSIVE]);
        server.publish_texts(&queue, &["one", "two", "three"]);
        exclusive.expect(["one", "two", "three"]);
        exclusive.disconnect();
        ordinary.expect_no_more_from(&queue);
    }

    #[test]
    fn the_oldest_exclusive_consumer_holds_the_queue_and_the_next_takes_over() {
        let (server, queue) = (Server::start(), new_queue());
        let clients = [(); 3].map(|()| server.worker(&queue, &[EXCLUSIVE]));
        server.publish_texts(&queue, &["one", "two"]);
        for mut client in clients {
            client.expect(["one", "two"]);
            client.disconnect();
        }
    }

    #[test]
    fn the_consumer_of_higher_priority_gets_everything_until_its_prefetch_is_full() {
        let (server, queue) = (Server::start(), new_queue());
        let mut low = server.worker(&queue, &[]);
        let mut high = server.worker(&queue, &[("activemq.priority", "5"), (PREFETCH, "3")]);
        server.publish_texts(&queue, &["one", "two", "three", "spilt"]);
        high.expect(["one", "two", "three"]);
        low.expect(["spilt"]);
    }

    #[test]
    fn no_local_skips_what_the_same_connection_publishes() {
        let (server, topic) = (Server::start(), new_topic());
        let mut other = server.listener(&topic, &[]);
        let mut client = server.listener(&topic, &[NO_LOCAL]);
        client.send_all(&topic, &["own"]);
        other.send_all(&topic, &["foreign"]);
        client.expect(["foreign"]);
        other.expect(["own", "foreign"]);
    }

    #[test]
    fn no_local_leaves_a_connections_own_messages_in_a_queue_for_others() {
        let (server, queue) = (Server::start(), new_queue());
        let mut client = server.listener(&queue, &[NO_LOCAL]);
        client.send_all(&queue, &["own"]);
        server.publish_texts(&queue, &["foreign"]);
        client.expect(["foreign"]);
        client.disconnect();
        server.expect_queued(&queue, ["own"]);
    }
}

#[test]
fn a_standby_gets_nothing_while_the_holder_is_full_and_everything_once_it_is_lost() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let mut holder = broker.worker(QUEUE, &[EXCLUSIVE, (PREFETCH, "1")]);
    let mut standby = broker.listener(QUEUE, &[EXCLUSIVE]);
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024)));
    let first = holder.message();
    retry_in(&mut holder, &first, 0);
    expect_numbers(&mut holder, [0]);
    standby.expect_idle();
    drop(holder);
    expect_numbers(&mut standby, 0..1000);
}

#[test]
fn an_exclusive_pattern_holds_each_queue_that_it_matches() {
    let broker = Broker::start();
    let mut exclusive = broker.listener("/queue/*", &[EXCLUSIVE]);
    let _ordinary = broker.listener(QUEUE, &[]);
    broker.publish_texts(QUEUE, &["one", "two"]);
    exclusive.expect(["one", "two"]);
}

#[test]
fn consumers_of_equal_priority_take_turns_and_a_lower_one_waits_in_either_spelling() {
    for name in ["activemq.priority", "x-priority"] {
        let broker = Broker::start();
        let [_low, high @ ..] = ["1", "2", "2"].map(|priority| broker.listener(QUEUE, &[(name, priority)]));
        broker.publish_texts(QUEUE, &["work"; 6]);
        for mut client in high {
            client.expect(["work"; 3]);
        }
    }
}

#[test]
fn no_local_knows_committed_and_paged_messages_in_either_spelling() {
    for name in ["activemq.noLocal", "no-local"] {
        let broker = Broker::with_config(LITTLE_MEMORY);
        let mut client = broker.client();
        client.request_all(transaction((0..500).map(|number| numbered(QUEUE, number, 1024)), Frame::commit));
        broker.publish_texts(QUEUE, &["foreign"]);
        client.request(Frame::subscribe(QUEUE).with(name, true));
        client.expect(["foreign"]);
    }
}

#[test]
fn no_local_does_not_mistake_a_connection_of_an_earlier_run_for_its_own() {
    let mut broker = Broker::start();
    broker.publish_texts(QUEUE, &["earlier run"]);
    broker.crash_and_restart();
    broker.listener(QUEUE, &[NO_LOCAL]).expect(["earlier run"]);
}

#[test]
fn a_value_that_makes_no_sense_is_refused_by_name() {
    let headers = [("activemq.exclusive", "maybe"), ("activemq.noLocal", "maybe")];
    assert_each_refused(&Broker::start(), &Frame::subscribe(QUEUE), &headers);
}

#[test]
fn a_header_that_asks_for_nothing_is_accepted() {
    let switches =
        ["browser", "durable", "activemq.exclusive", "activemq.noLocal", "activemq.retroactive", "exclusive"];
    Broker::start().listener(TOPIC, &switches.map(|name| (name, "false"))).expect_no_more_from(TOPIC);
}
