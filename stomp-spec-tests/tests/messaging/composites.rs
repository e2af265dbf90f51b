//! Several destinations in one `destination` header.

use crate::steps::*;

mod portable {
    use super::*;

    #[test]
    fn a_send_reaches_every_member_under_one_message_id() {
        let (server, queue, topic, bare) = (Server::start(), new_queue(), new_topic(), new_name());
        let mut subscriber = server.listener(&topic, &[]);
        server.publish_texts(&format!("{queue},{topic},{bare}"), &["for all"]);
        let [published] = subscriber.expect(["for all"]);
        assert_eq!(&published["destination"], topic);
        for queue in [queue, format!("/queue/{bare}")] {
            let [queued] = server.expect_queued(&queue, ["for all"]);
            assert_headers(&queued, &[("destination", &queue), ("message-id", &published["message-id"])]);
        }
    }

    #[test]
    fn a_subscription_listens_to_every_member() {
        let server = Server::start();
        for members in [[new_queue(), new_queue()], [new_topic(), new_topic()]] {
            let composite = members.join(",");
            let mut client = server.listener(&composite, &[]);
            for member in &members {
                server.publish_texts(member, &["one"]);
                assert_headers(
                    &client.expect(["one"])[0],
                    &[("destination", member), ("subscription", &composite)],
                );
            }
        }
    }

    #[test]
    fn a_member_that_is_named_twice_gets_one_copy() {
        let (server, queue) = (Server::start(), new_queue());
        server.publish_texts(&format!("{queue},{queue}"), &["once"]);
        server.expect_queued(&queue, ["once"]);
    }

    #[test]
    fn a_message_that_matches_several_members_of_a_subscription_comes_once() {
        let (server, topic) = (Server::start(), new_topic());
        let mut client = server.listener(&format!("{topic},{topic}.>"), &[]);
        server.publish_texts(&topic, &["once"]);
        client.expect(["once"]);
        client.expect_no_more_from(&topic);
    }

    #[test]
    fn a_transaction_holds_back_every_copy() {
        let (server, queues) = (Server::start(), [new_queue(), new_queue()]);
        server.publish(transaction([Frame::send(&queues.join(","), "aborted")], Frame::abort));
        server.publish(transaction([Frame::send(&queues.join(","), "committed")], Frame::commit));
        for queue in queues {
            server.expect_queued(&queue, ["committed"]);
        }
    }
}

const BOTH: &str = "/queue/work,/queue/other";

#[test]
fn each_copy_names_the_composite_as_its_origin() {
    let broker = Broker::start();
    broker.publish_texts(BOTH, &["copy"]);
    for queue in [QUEUE, OTHER_QUEUE] {
        assert_eq!(&broker.expect_queued(queue, ["copy"])[0]["original-destination"], BOTH);
    }
}

#[test]
fn members_may_be_of_both_kinds_and_a_space_may_follow_the_comma() {
    let broker = Broker::start();
    let mut client = broker.listener("/queue/work, /topic/news", &[]);
    broker.publish_texts("/queue/other, /topic/news", &["spaced"]);
    assert_eq!(&client.expect(["spaced"])[0]["destination"], TOPIC);
    client.expect_no_more_from(QUEUE);
}

#[test]
fn a_member_that_is_refused_keeps_the_message_from_all() {
    let broker = broker_with_policy("/queue/full", "max_length = 1");
    broker.publish_texts("/queue/full", &["filler"]);
    let mut subscriber = broker.listener(TOPIC, &[]);
    for member in ["/queue/full", "/queue/orders.*", "/qeueu/typo"] {
        let send = Frame::send(&format!("{QUEUE},{TOPIC},{member}"), "refused");
        assert_refused(broker.client(), send, &[member]);
    }
    subscriber.expect_no_more_from(TOPIC);
    broker.expect_queued(QUEUE, []);
}

#[test]
fn a_crash_leaves_each_message_in_every_member_or_in_none() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    crash_amid(&mut broker, 500, (0..3000).map(|number| numbered(BOTH, number, 1024)));
    let kept = drain_numbers(&broker, QUEUE).len();
    assert!(kept >= 500);
    broker.expect_queued_numbers(OTHER_QUEUE, 0..kept);
}

#[test]
fn a_scheduled_send_is_one_job_that_fires_into_every_member() {
    let mut broker = Broker::start();
    broker
        .publish([Frame::send(BOTH, "later").with(DELAY, HOUR), Frame::send(BOTH, "soon").with(DELAY, 200)]);
    broker.crash_and_restart();
    let [[first], [second]] = [QUEUE, OTHER_QUEUE].map(|queue| broker.expect_queued(queue, ["soon"]));
    assert_eq!(first["message-id"], second["message-id"]);
    assert_eq!(&expect_jobs(&broker, ["later"])[0]["original-destination"], BOTH);
}

#[test]
fn copies_that_share_an_id_are_settled_and_retried_each_by_itself() {
    let broker = Broker::start();
    let mut client = broker.worker(BOTH, &[]);
    broker.publish_texts(BOTH, &["copy"]);
    let [first, second] = client.expect(["copy"; 2]);
    retry_in(&mut client, &second, 0);
    let [retry] = client.expect(["copy"]);
    assert_eq!(retry["destination"], second["destination"]);
    reject(&mut client, &retry);
    reject(&mut client, &first);
    broker.expect_queued(DEAD_LETTERS, ["copy"; 2]);
}

#[test]
fn options_cannot_hide_a_member() {
    let send = Frame::send("/queue/work?x=1,/queue/other", "");
    assert_refused(Broker::start().client(), send, &["?options"]);
}
