use super::*;

#[test]
fn queues_are_searched_sorted_and_paged() {
    let (broker, http) = start();
    for (name, size) in [("orders.us", 1), ("mail", 2), ("Orders.eu", 3)] {
        broker.publish_texts(name, &vec!["a"; size]);
        sleep_past(now() + 1);
    }
    for (query, total, names) in [
        ("", 3, &["Orders.eu", "mail", "orders.us"][..]),
        ("search=ORDERS", 2, &["Orders.eu", "orders.us"]),
        ("sort=age", 3, &["orders.us", "mail", "Orders.eu"]),
        ("sort=size&limit=2", 3, &["Orders.eu", "mail"]),
        ("sort=size&offset=1&limit=1", 3, &["mail"]),
        ("offset=9", 3, &[]),
        ("dead_letters=true", 0, &[]),
    ] {
        let page = http.view(&format!("queues?{query}"));
        assert_eq!(
            column(&page, "queue"),
            names.iter().map(|name| format!("/queue/{name}")).collect::<Vec<_>>()
        );
        assert_eq!(page["total"], total, "{query}");
    }
    http.get("/api/admin/queues?sort=colour").expect_problem(400, &["colour"]);
}

#[test]
fn by_trouble_a_failing_queue_comes_first() {
    let (broker, http) = start();
    let _idle = broker.listener("/queue/idle", &[]);
    broker.publish(["/queue/unread", QUEUE].map(|queue| Frame::send(queue, "a")));
    let mut worker = broker.worker(QUEUE, &[]);
    let message = worker.message();
    retry_in(&mut worker, &message, HOUR);
    assert_eq!(column(&http.view("queues?sort=trouble"), "queue"), [QUEUE, "/queue/unread", "/queue/idle"]);
}

#[test]
fn a_queue_has_its_depth_and_age_after_a_restart() {
    let (mut broker, _) = start();
    broker.publish((0..500).map(|number| numbered(QUEUE, number, 1024)));
    let sent = now();
    broker.crash_and_restart();
    let (http, waited) = (Http::of(&broker), now() - sent);
    let queue = http.view("queue?queue=work");
    assert_eq!(queue["size"], 500);
    assert!(queue["oldest_age_ms"].as_u64().is_some_and(|age| age >= waited), "{waited}: {queue}");
}

#[test]
fn topics_sum_up_their_subscriptions() {
    let (broker, http) = start();
    broker.durable("app", TOPIC, &[("selector", "n IS NULL")]).disconnect();
    let _workers = [TOPIC, "/topic/a.>"].map(|topic| broker.worker(topic, &[]));
    broker.publish_texts(TOPIC, &["a", "b"]);
    assert_eq!(column(&http.view("topics"), "topic"), ["/topic/a.>", TOPIC]);
    let news = &http.view("topics?sort=size")["items"][0];
    assert_eq!([&news["subscriptions"], &news["consumers"], &news["size"]], [2, 1, 4]);
    let found = http.view("subscriptions?search=archive");
    let durable = json!({ "topics": TOPIC, "selector": "n IS NULL", "name": ARCHIVE, "client_id": "app" });
    assert_eq!((&found["total"], &found["items"][0]["subscription"]), (&json!(1), &durable));
    let messages = http.view(&format!("messages?queue={}", column(&found, "queue")[0]));
    assert_eq!(column(&messages, "body"), ["a", "b"]);
}

#[test]
fn connections_of_every_protocol_are_listed() {
    let (broker, http) = start();
    let _stomp = broker.client_named("billing");
    let _socket = WebSocket::connect(&http, &[]);
    let _rest = http.begin("GET", "/api/message/work?type=queue", b"");
    assert_eq!(
        column(&http.await_view("connections", "/total", 3), "protocol"),
        ["stomp", "websocket", "rest"]
    );
    assert_eq!(column(&http.view("connections?search=bill"), "client_id"), ["billing"]);
}
