//! Looking at a queue without taking from it.

use crate::steps::*;

const BROWSER: (&str, &str) = ("browser", "true");

#[track_caller]
fn expect_end(client: &mut Client) -> Frame {
    let [end] = client.expect([""]);
    assert_eq!(&end["browser"], "end");
    end
}

#[track_caller]
fn expect_listed<const N: usize>(mut browser: Client, texts: [&str; N]) {
    browser.expect(texts);
    expect_end(&mut browser);
}

mod portable {
    use super::*;

    #[test]
    fn a_browser_lists_the_queue_marks_the_end_and_takes_nothing() {
        let (server, queue) = (Server::start(), new_queue());
        server.publish_texts(&queue, &["one", "two"]);
        let mut browser = server.listener(&queue, &[BROWSER]);
        let listed = browser.expect(["one", "two"]);
        assert_headers(&expect_end(&mut browser), &[("destination", &queue), ("subscription", &queue)]);

        server.publish_texts(&queue, &["later"]);
        let [one, ..] = server.expect_queued(&queue, ["one", "two", "later"]);
        assert_eq!(one["message-id"], listed[0]["message-id"]);
        assert_lacks(&one, &["redelivered"]);
        browser.expect_idle();
    }

    #[test]
    fn an_empty_queue_gives_only_the_end() {
        expect_listed(Server::start().listener(&new_queue(), &[BROWSER]), []);
    }

    #[test]
    fn a_browser_may_select() {
        let (server, queue) = (Server::start(), new_queue());
        server.publish(["1", "2", "3"].map(|number| Frame::send(&queue, number).with("n", number)));
        expect_listed(server.listener(&queue, &[BROWSER, ("selector", "n <> 2")]), ["1", "3"]);
    }

    #[test]
    fn a_browser_obeys_its_prefetch_and_its_acks_remove_nothing() {
        let (server, queue) = (Server::start(), new_queue());
        server.publish_texts(&queue, &["one", "two", "three"]);
        let mut browser = server.worker(&queue, &[BROWSER, (PREFETCH, "1")]);
        for text in ["one", "two"] {
            let [message] = browser.expect([text]);
            browser.expect_idle();
            browser.ack(&message);
        }
        server.expect_queued(&queue, ["one", "two", "three"]);
    }
}

#[test]
fn browsing_works_in_every_version() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["one"]);
    for version in Version::ALL {
        let mut client = broker.connect_as(version);
        client.request(Frame::subscribe(QUEUE).with_all(&[BROWSER]));
        expect_listed(client, ["one"]);
    }
}

#[test]
fn a_deep_paged_queue_is_listed_whole_and_in_order_before_and_after_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    broker.publish((0..10_000).map(|number| numbered(QUEUE, number, 64)));
    let expect_whole = |broker: &Broker| {
        let mut browser = broker.listener(QUEUE, &[BROWSER]);
        expect_numbers(&mut browser, 0..10_000);
        expect_end(&mut browser);
    };
    expect_whole(&broker);
    broker.crash_and_restart();
    expect_whole(&broker);
}

#[test]
fn messages_are_listed_in_the_order_of_their_delivery() {
    let broker = Broker::start();
    broker.publish([
        Frame::send(QUEUE, "transient").with("persistent", false),
        Frame::send(QUEUE, "stored"),
        Frame::send(QUEUE, "urgent").with("priority", 9),
    ]);
    expect_listed(broker.listener(QUEUE, &[BROWSER]), ["urgent", "transient", "stored"]);
}

#[test]
fn a_browsers_nack_transaction_and_lost_connection_change_nothing() {
    let mut broker = Broker::start();
    broker.publish_texts(QUEUE, &["one", "two", "three"]);
    let mut browser = broker.worker(QUEUE, &[BROWSER]);
    let [one, two, _] = browser.expect(["one", "two", "three"]);
    reject(&mut browser, &one);
    browser.request_all(transaction([browser.ack_for(&two)], Frame::commit));
    drop(browser);
    broker.stop_and_restart();
    for message in broker.expect_queued(QUEUE, ["one", "two", "three"]) {
        assert_lacks(&message, &["redelivered", "JMSXDeliveryCount"]);
    }
    broker.expect_queued(DEAD_LETTERS, []);
}

#[test]
fn unacknowledged_messages_and_retries_are_listed_but_not_jobs_or_open_transactions() {
    let broker = Broker::start();
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
    broker.publish_texts(QUEUE, &["done", "failed", "held", "waiting"]);
    let [done] = worker.expect(["done"]);
    worker.ack(&done);
    let [failed] = worker.expect(["failed"]);
    retry_in(&mut worker, &failed, HOUR);
    worker.expect(["held"]);
    worker.request_all([
        Frame::send(QUEUE, "job").with(DELAY, HOUR),
        Frame::send(QUEUE, "expired").with("expires", now() - 1),
        Frame::begin("open"),
        Frame::send(QUEUE, "uncommitted").within("open"),
    ]);
    let mut browser = broker.listener(QUEUE, &[BROWSER]);
    expect_in_any_order(&mut browser, &["failed", "held", "waiting"]);
    expect_end(&mut browser);
}

#[test]
fn a_stalled_browser_holds_up_no_consumer_and_still_comes_to_an_end() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024)));
    let mut browser = broker.worker(QUEUE, &[BROWSER, (PREFETCH, "1")]);
    let mut listed = browser.message();
    broker.expect_queued_numbers(QUEUE, 0..1000);
    while listed.header("browser").is_none() {
        browser.write(browser.ack_for(&listed));
        listed = browser.message();
    }
}

#[test]
fn a_pattern_or_a_composite_lists_each_queue_and_ends_once() {
    let broker = Broker::start();
    broker.publish(["/queue/a.1", "/queue/a.2", "/queue/b"].map(|queue| Frame::send(queue, queue)));
    for destination in ["/queue/a.*", "/queue/a.1,/queue/a.2"] {
        let mut browser = broker.listener(destination, &[BROWSER]);
        expect_in_any_order(&mut browser, &["/queue/a.1", "/queue/a.2"]);
        expect_end(&mut browser);
        browser.expect_idle();
    }
}

#[test]
fn a_topic_cannot_be_browsed() {
    assert_refused(Broker::start().client(), Frame::subscribe(TOPIC).with_all(&[BROWSER]), &["browser"]);
}
