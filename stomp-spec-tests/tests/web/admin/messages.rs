use super::*;

#[test]
fn a_paged_queue_is_browsed_by_page_and_selector_and_left_as_it_was() {
    let (broker, http) = start();
    fill(&broker, 1500);
    assert_eq!(browse_numbers(&http, "queue=work&limit=170"), Vec::from_iter(0..1500));
    let selector = encode("n < 3 OR n > 1495");
    assert_eq!(
        browse_numbers(&http, &format!("queue=work&limit=2&selector={selector}")),
        [0, 1, 2, 1496, 1497, 1498, 1499]
    );
    broker.expect_queued_numbers(QUEUE, 0..1500);
    http.get("/api/admin/messages?queue=work&selector=n+%3D").expect_problem(400, &["selector"]);
}

#[test]
fn pages_show_retries_first_and_then_follow_priority() {
    let (broker, http) = start();
    broker.publish_texts(QUEUE, &["0", "1"]);
    let mut worker = broker.worker(QUEUE, &[]);
    let [late, soon] = worker.expect(["0", "1"]);
    retry_in(&mut worker, &late, DAY);
    retry_in(&mut worker, &soon, HOUR);
    worker.disconnect();
    broker.publish(
        [(2, 1), (3, 9), (4, 4), (5, 9)]
            .map(|(n, priority)| Frame::send(QUEUE, n).with("priority", priority)),
    );
    assert_eq!(browse_numbers(&http, "queue=work&limit=1"), [1, 0, 3, 5, 4, 2]);
    assert_eq!(browse_numbers(&http, "queue=work&retries=true"), [1, 0]);
    let retry = &http.view("messages?queue=work")["items"][0];
    assert!(retry["failures"] == 1 && retry["due"].as_u64() > Some(now()), "{retry}");
}

#[test]
fn what_is_sent_is_shown_as_text_or_base64_and_cut_to_length() {
    let (_broker, http) = start();
    let text = json!({ "destination": QUEUE, "body": "abé and more", "headers": { "colour": "red" } });
    let sent = http.order("messages", text).expect(200).json();
    http.order("messages", json!({ "destination": QUEUE, "body": "/wABAg==", "base64": true })).expect(200);
    let page = http.view("messages?queue=work&body_bytes=3");
    assert_eq!(
        (column(&page, "body"), column(&page, "encoding")),
        (vec!["ab", "/wAB"], vec!["text", "base64"])
    );
    let first = &page["items"][0];
    assert!(first["id"] == sent["id"] && first["headers"]["colour"] == "red" && first["body_bytes"] == 13);
}

#[test]
fn messages_are_deleted_by_id_key_or_selector_for_good() {
    let (mut broker, http) = start();
    broker.publish((0..1000).map(|n| numbered(QUEUE, n, 1024).with("n", n)));
    let page = http.view("messages?queue=work&limit=1000&body_bytes=0");
    for (field, number) in [("id", 0), ("key", 1), ("id", 998), ("key", 999)] {
        let request = json!({ "queue": QUEUE, "ids": [column(&page, field)[number]] });
        http.order("messages/delete", request.clone()).expect_count(1);
        http.order("messages/delete", request).expect_count(0);
    }
    http.order("messages/delete", json!({ "queue": QUEUE, "selector": "n BETWEEN 100 AND 899" }))
        .expect_count(800);
    assert_eq!(http.view("queue?queue=work")["size"], 196);
    broker.crash_and_restart();
    broker.expect_queued_numbers(QUEUE, (2..100).chain(900..998));
}

#[test]
fn a_slip_empties_no_queue() {
    let (broker, http) = start();
    broker.publish_texts(QUEUE, &["a"]);
    for (request, status) in [
        (json!({ "queue": QUEUE }), 400),
        (json!({ "queue": QUEUE, "selector": "" }), 400),
        (json!({ "queue": QUEUE, "all": true, "to": OTHER_QUEUE }), 400),
        (json!({ "queue": QUEUE, "all": true, "id": "1-1" }), 422),
    ] {
        http.order("messages/delete", request).expect_problem(status, &[]);
    }
    http.order("messages/delete", json!({ "queue": QUEUE, "ids": [] })).expect_count(0);
    for target in [TOPIC, "/queue/a.*", "/queue/a,/queue/b", ""] {
        http.order("messages/move", json!({ "queue": QUEUE, "all": true, "to": target }))
            .expect_problem(400, &["to"]);
    }
    broker.expect_queued(QUEUE, ["a"]);
}

#[test]
fn a_move_keeps_order_and_headers_even_within_one_queue() {
    let (broker, http) = start();
    fill(&broker, 1000);
    http.order("messages/move", json!({ "queue": QUEUE, "selector": "n >= 600", "to": OTHER_QUEUE }))
        .expect_count(400);
    http.order("messages/move", json!({ "queue": QUEUE, "selector": "n < 500", "to": QUEUE }))
        .expect_count(500);
    broker.expect_queued_numbers(QUEUE, (500..600).chain(0..500));
    let moved = drain(&broker, OTHER_QUEUE);
    assert!(moved.iter().map(number_of).eq(600..1000));
    assert_headers(&moved[0], &[("destination", OTHER_QUEUE), ("n", "600")]);
}

#[test]
fn a_purge_takes_what_is_parked_or_retrying_and_spares_what_is_out() {
    for group in [&[][..], &[(GROUP, "g")]] {
        let (mut broker, http) = start();
        let mut worker = broker.worker(QUEUE, &[("redelivery-ordered", "true")]);
        broker.publish((0..600).map(|number| numbered(QUEUE, number, 1024).with_all(group)));
        let failing = worker.message();
        retry_in(&mut worker, &failing, HOUR);
        broker.publish([Frame::send(QUEUE, "out").with(GROUP, "other")]);
        worker.expect(["out"]);
        http.order("messages/delete", all_of(QUEUE)).expect_count(600);
        let queue = http.view("queue?queue=work");
        assert_eq!([&queue["size"], &queue["in_flight"], &queue["retries"]], [1, 1, 0]);
        worker.request(Frame::send(QUEUE, "next").with_all(group));
        let [next] = worker.expect(["next"]);
        worker.ack(&next);
        broker.crash_and_restart();
        broker.expect_queued(QUEUE, ["out"]);
    }
}

#[test]
fn a_purge_takes_the_retries_from_before_a_crash() {
    let (mut broker, _) = start();
    broker.publish([0, 4, 9].map(|priority| Frame::send(QUEUE, "a").with("priority", priority)));
    let mut worker = broker.worker(QUEUE, &[]);
    worker.expect(["a"; 3]).iter().for_each(|message| retry_in(&mut worker, message, HOUR));
    broker.crash_and_restart();
    Http::of(&broker).order("messages/delete", all_of(QUEUE)).expect_count(3);
}

#[test]
fn a_move_keeps_the_order_of_what_is_parked_behind_a_retry() {
    for target in [OTHER_QUEUE, QUEUE] {
        let (broker, http) = start();
        let mut worker = broker.worker(QUEUE, &[("redelivery-ordered", "true")]);
        broker.publish((0..600).map(|number| numbered(QUEUE, number, 1024).with(GROUP, "g")));
        let failing = worker.message();
        retry_in(&mut worker, &failing, HOUR);
        http.order("messages/move", json!({ "queue": QUEUE, "all": true, "to": target })).expect_count(600);
        worker.disconnect();
        broker.expect_queued_numbers(target, 0..600);
    }
}

#[test]
fn a_purge_amid_a_consumer_accounts_for_every_message() {
    let (broker, http) = start();
    fill(&broker, 2000);
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "10")]);
    let (purged, consumed) = std::thread::scope(|scope| {
        let purge = scope.spawn(|| {
            let answer = http.order("messages/delete", all_of(QUEUE)).expect(200).json();
            broker.publish_texts(QUEUE, &["end"]);
            answer["count"].as_u64().unwrap() as usize
        });
        let messages = std::iter::repeat_with(|| {
            let message = worker.message();
            worker.write(worker.ack_for(&message));
            message
        });
        let consumed = messages.take_while(|message| message.text() != "end").count();
        (purge.join().unwrap(), consumed)
    });
    assert_eq!(purged + consumed, 2000);
}

#[test]
fn a_queue_or_subscription_is_deleted_only_once_its_consumer_has_left() {
    let (mut broker, http) = start();
    let consumers = [broker.worker(QUEUE, &[]), broker.durable("app", TOPIC, &[("ack", "client")])];
    broker.publish([QUEUE, TOPIC].map(|destination| Frame::send(destination, "a")));
    let subscriptions = http.view("subscriptions");
    for (consumer, queue) in consumers.into_iter().zip([QUEUE, column(&subscriptions, "queue")[0]]) {
        let path = format!("/api/admin/queue?queue={queue}");
        http.delete(&path).expect_problem(409, &[queue, "consumer"]);
        consumer.disconnect();
        http.delete(&path).expect(204);
        http.delete(&path).expect_problem(404, &[queue]);
    }
    broker.crash_and_restart();
    let overview = Http::of(&broker).view("overview");
    assert_eq!([&overview["queues"], &overview["subscriptions"]], [0, 0]);
}
