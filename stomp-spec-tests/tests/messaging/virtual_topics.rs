//! Topics that also copy to a queue for each group of consumers.

use crate::steps::*;

mod portable {
    use super::*;

    /// A new virtual topic and two of its queues.
    fn new_names() -> (String, [String; 2]) {
        let name = format!("VirtualTopic.{}", new_name());
        (format!("/topic/{name}"), ["A", "B"].map(|consumer| format!("/queue/Consumer.{consumer}.{name}")))
    }

    #[test]
    fn each_queue_collects_from_its_first_use_also_with_no_consumer() {
        let (server, (topic, queues)) = (Server::start(), new_names());
        server.publish_texts(&topic, &["too early"]);
        queues.iter().for_each(|queue| server.listener(queue, &[]).disconnect());
        let mut subscriber = server.listener(&topic, &[]);
        server.publish_texts(&topic, &["order"]);

        let [published] = subscriber.expect(["order"]);
        let id = &published["message-id"];
        for queue in queues {
            let [copy] = server.expect_queued(&queue, ["order"]);
            assert_headers(
                &copy,
                &[("destination", &queue), ("original-destination", &topic), ("message-id", id)],
            );
        }
    }

    #[test]
    fn the_consumers_of_one_queue_share_its_copies() {
        let (server, (topic, [queue, _])) = (Server::start(), new_names());
        let workers = [(); 2].map(|()| server.worker(&queue, &[(PREFETCH, "1")]));
        server.publish_texts(&topic, &["one", "two"]);
        let [first, second] = &workers.map(|mut worker| (worker.message(), worker));
        assert_ne!(first.0.text(), second.0.text());
    }

    #[test]
    fn a_queue_gets_only_what_was_committed_to_its_own_topic() {
        let (server, (topic, [queue, _])) = (Server::start(), new_names());
        server.listener(&queue, &[]).disconnect();
        server.publish_texts(&new_names().0, &["elsewhere"]);
        server.publish(transaction([Frame::send(&topic, "aborted")], Frame::abort));
        server.publish(transaction([Frame::send(&topic, "committed")], Frame::commit));
        server.expect_queued(&queue, ["committed"]);
    }
}

const ORDERS: &str = "/topic/VirtualTopic.Orders";
const BILLING: &str = "/queue/Consumer.Billing.VirtualTopic.Orders";
const SHIPPING: &str = "/queue/Consumer.Shipping.VirtualTopic.Orders";

#[test]
fn empty_queues_go_on_filling_after_a_crash_with_no_consumer() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    broker.listener(BILLING, &[]).disconnect();
    let _attached = broker.listener(SHIPPING, &[]);
    broker.crash_and_restart();
    crash_amid(&mut broker, 500, (0..2000).map(|number| numbered(ORDERS, number, 1024)));
    let kept = drain_numbers(&broker, BILLING).len();
    assert!(kept >= 500);
    broker.expect_queued_numbers(SHIPPING, 0..kept);
}

#[test]
fn a_queue_with_a_wildcard_collects_every_virtual_topic_that_matches() {
    let all = "/queue/Consumer.Audit.VirtualTopic.>";
    let mut broker = Broker::start();
    broker.listener(all, &[]).disconnect();
    broker.crash_and_restart();
    broker
        .publish([ORDERS, TOPIC, "/topic/VirtualTopic.Refunds.Late"].map(|topic| Frame::send(topic, topic)));
    for message in broker.listener(all, &[]).expect([ORDERS, "/topic/VirtualTopic.Refunds.Late"]) {
        assert_eq!(&message["original-destination"], message.text());
    }
}

#[test]
fn a_fired_job_reaches_each_queue_and_a_retry_only_the_one_that_failed() {
    let broker = Broker::start();
    broker.listener(SHIPPING, &[]).disconnect();
    let mut billing = broker.worker(BILLING, &[]);
    broker.publish([Frame::send(ORDERS, "order").with(DELAY, 50)]);
    let [copy] = billing.expect(["order"]);
    retry_in(&mut billing, &copy, 0);
    billing.expect(["order"]);
    broker.expect_queued(SHIPPING, ["order"]);
}

#[test]
fn a_full_queue_refuses_the_publisher_and_no_other_gets_the_message() {
    let broker = broker_with_policy(SHIPPING, "max_length = 1");
    [BILLING, SHIPPING].iter().for_each(|queue| broker.listener(queue, &[]).disconnect());
    broker.publish_texts(ORDERS, &["fits"]);
    assert_refused(broker.client(), Frame::send(ORDERS, "refused"), &["max_length", SHIPPING]);
    broker.expect_queued(BILLING, ["fits"]);
}
