//! What becomes of unacknowledged messages when their subscription ends.

use stomp_spec_tests::{Broker, Client, Frame, Version};

use crate::support::*;

const HELD: [&str; 3] = ["oldest", "middle", "newest"];

/// Any retry would wait an hour, so whatever comes back has come back at once.
fn start_broker() -> Broker {
    Broker::with_config("[[policy]]\nmatch = '/queue/work'\nredelivery = { delay = '1h', limit = 2 }")
}

/// Leaves `client` holding three messages, with no room for a fourth.
fn hold_three(client: &mut Client) {
    client.send_all(QUEUE, &HELD);
    client.request(Frame::subscribe(QUEUE).with("ack", "client").with("prefetch-count", 3));
    client.expect(HELD);
}

/// The three must return in order and marked. Gives the delivery count that each shows.
#[track_caller]
fn counts_on_return(client: &mut Client) -> [Option<u64>; 3] {
    client.expect(HELD).map(|message| {
        assert_eq!(&message["redelivered"], "true");
        message.header("JMSXDeliveryCount").map(|count| count.parse().unwrap())
    })
}

#[test]
fn disconnect_unsubscribe_and_a_restart_return_messages_ahead_of_the_backlog_and_charge_nothing() {
    let endings: [fn(&mut Broker, Client); 4] = [
        |_, client| client.disconnect(),
        |_, mut client| drop(client.request(Frame::unsubscribe(QUEUE))),
        |broker, _client| broker.stop_and_restart(),
        |broker, _client| broker.crash_and_restart(),
    ];
    for end in endings {
        let mut broker = start_broker();
        let mut client = broker.connect();
        hold_three(&mut client);
        client.send_all(QUEUE, &["backlog"]);
        end(&mut broker, client);
        let mut successor = broker.subscriber(QUEUE, "auto");
        assert_eq!(counts_on_return(&mut successor), [None; 3]);
        successor.expect(["backlog"]);
    }
}

#[test]
fn a_lost_connection_charges_the_oldest_message_alone() {
    let endings: [fn(Client); 2] = [drop, |client| assert_refused(client, Frame::new("NONSENSE"), &[])];
    for end in endings {
        let broker = start_broker();
        let mut client = broker.connect();
        hold_three(&mut client);
        end(client);
        assert_eq!(counts_on_return(&mut broker.subscriber(QUEUE, "auto")), [Some(2), None, None]);
    }
}

#[test]
fn missed_heart_beats_count_as_a_lost_connection() {
    let broker = start_broker();
    let mut hung =
        Client::connect(broker.address(), Frame::connect(Version::V1_2).with("heart-beat", "700,0"));
    hold_three(&mut hung);
    assert_eq!(counts_on_return(&mut broker.subscriber(QUEUE, "auto")), [Some(2), None, None]);
}

#[test]
fn a_message_that_crashes_its_consumers_is_dead_lettered_and_its_neighbours_are_not() {
    let broker = start_broker();
    hold_three(&mut broker.connect());
    for _ in 0..2 {
        broker.subscriber(QUEUE, "client").expect(HELD);
    }
    let [dead_letter] = broker.subscriber(DEAD_LETTERS, "auto").expect(["oldest"]);
    assert_mentions(&dead_letter["dlqDeliveryFailureCause"].to_lowercase(), &["connection", "lost"]);
    expect_waiting(&broker, QUEUE, ["middle", "newest"]);
}

#[test]
fn a_clean_restart_does_not_mark_what_was_never_delivered() {
    let mut broker = start_broker();
    broker.connect().send_all(QUEUE, &["untouched"]);
    broker.stop_and_restart();
    let [message] = expect_waiting(&broker, QUEUE, ["untouched"]);
    assert_lacks(&message, &["redelivered"]);
}
