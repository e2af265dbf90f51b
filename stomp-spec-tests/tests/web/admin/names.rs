//! Patterns, composites and names with no prefix, and what a search finds.

use super::*;

#[test]
fn a_pattern_or_composite_is_browsed_a_queue_at_a_time() {
    let (broker, http) = start();
    let send = |n| numbered(&format!("/queue/part.{}", n / 3), n, 10).with("n", n);
    broker.publish((0..600).map(send));
    let browse = |names: &str, more: &str| browse_numbers(&http, &format!("queue={}&{more}", encode(names)));
    assert_eq!(browse("/queue/>", "limit=7"), Vec::from_iter(0..600));
    assert_eq!(browse("part.*", &format!("selector={}", encode("n < 2 OR n = 599"))), [0, 1, 599]);
    assert_eq!(browse("/queue/part.1, part.0,/queue/part.1", "limit=2"), Vec::from_iter(0..6));
    let page = http.view("messages?queue=part.*&limit=4");
    assert_eq!(column(&page, "queue")[2..], ["/queue/part.0", "/queue/part.1"]);
}

#[test]
fn a_pattern_shows_only_the_queues_that_the_user_may_read() {
    let lists = format!("admin = true\nsubscribe = ['{QUEUE}']");
    let broker = Broker::with_config(&[user("app", ""), user("boss", &lists)].concat());
    log_in(&broker, "app").request_all([QUEUE, OTHER_QUEUE].map(|queue| Frame::send(queue, queue)));
    let boss = Http::of(&broker).by("boss");
    assert_eq!(column(&boss.view("messages?queue=*"), "body"), [QUEUE]);
    boss.get(&format!("/api/admin/messages?queue={QUEUE},{OTHER_QUEUE}")).expect_problem(403, &[OTHER_QUEUE]);
}

#[test]
fn what_takes_one_queue_refuses_a_pattern_or_composite_by_name() {
    let (broker, http) = start();
    broker.publish_texts(QUEUE, &["a"]);
    for name in
        ["/queue/>", "/queue/*", "/queue/work,/queue/b", "/queue/work?a=b", "queue/work", "queue://work"]
    {
        let path = format!("/api/admin/queue?queue={}", encode(name));
        for response in [
            http.get(&path),
            http.delete(&path),
            http.order("messages/delete", all_of(name)),
            http.order("messages/delete", json!({ "queue": name, "all": true, "dry_run": true })),
            http.order("messages/replay", all_of(name)),
            http.order("messages/move", json!({ "queue": name, "all": true, "to": OTHER_QUEUE })),
        ] {
            response.expect_problem(400, &[name]);
        }
    }
    http.get("/api/admin/messages?queue=work,/topic/a").expect_problem(400, &["/topic/a", "is a topic"]);
    http.get("/api/admin/jobs?destination=a,b").expect_problem(400, &["more than one"]);
    broker.expect_queued(QUEUE, ["a"]);
}

#[test]
fn a_virtual_topics_queue_with_a_wildcard_is_one_queue() {
    const NAME: &str = "/queue/Consumer.a.VirtualTopic.*";
    let (broker, http) = start();
    let narrow = "/queue/Consumer.a.VirtualTopic.x";
    [NAME, narrow].into_iter().for_each(|queue| broker.worker(queue, &[]).disconnect());
    broker.publish_texts("/topic/VirtualTopic.x", &["a"]);
    assert_eq!(column(&http.view(&format!("messages?queue={NAME}")), "queue"), [NAME]);
    http.order("messages/delete", all_of(NAME)).expect_count(1);
    broker.expect_queued(narrow, ["a"]);
}

#[test]
fn a_prefix_with_no_slash_is_refused_and_a_bare_name_is_answered_in_full() {
    let (broker, http) = start();
    broker.publish_texts(QUEUE, &["a"]);
    for response in [
        http.order("messages", json!({ "destination": "queue/review" })),
        http.order("messages", json!({ "destination": "/queue/a,queue/review" })),
        http.order("messages/move", json!({ "queue": QUEUE, "all": true, "to": "queue/review" })),
        http.order("jobs/cancel", json!({ "destination": "queue/review" })),
        http.get("/api/admin/messages?queue=queue/review"),
        http.get("/api/admin/dead-letters?queue=work&origin=queue/review"),
    ] {
        response.expect_problem(400, &["'queue/review'", "leading slash"]);
    }
    let sent = http.order("messages", json!({ "destination": "review" })).expect(200).json();
    assert_eq!(sent["destination"], "/queue/review");
    assert_eq!(column(&http.view("queues"), "queue"), ["/queue/review", QUEUE]);
}

#[test]
fn an_origin_may_be_a_bare_name_a_pattern_or_a_composite() {
    let (broker, http) = start();
    for name in ["pay.eu", "pay.us", "mail"] {
        make_dead_letters(&broker, &format!("/queue/{name}"), &[name], "timeout");
    }
    broker.publish([Frame::send(DEAD_LETTERS, "forged").with("original-destination", "/queue/mail")]);
    for (origin, expected) in [
        ("mail", &["mail"][..]),
        ("/queue/pay.*", &["pay.eu", "pay.us"]),
        ("mail,/queue/pay.us", &["pay.us", "mail"]),
    ] {
        assert_eq!(
            column(&http.view(&format!("messages?queue={DEAD_LETTERS}&origin={origin}")), "body"),
            expected
        );
    }
}

#[test]
fn a_topic_has_the_subscriptions_that_get_its_messages() {
    let (broker, http) = start();
    let sources = ["/topic/VirtualTopic.a", "/topic/VirtualTopic.ab", "/topic/VirtualTopic.>", "/topic/*.a"];
    let _workers = sources.map(|topic| broker.worker(topic, &[]));
    let _virtual = broker.worker("/queue/Consumer.x.VirtualTopic.a", &[]);
    let topics = http.view("topics");
    let expected = [("/topic/*.a", 1), (sources[2], 1), (sources[0], 4), (sources[1], 2)];
    for (index, (topic, count)) in expected.into_iter().enumerate() {
        assert_eq!(topics["items"][index]["topic"], topic);
        assert_eq!(topics["items"][index]["matching_subscriptions"], count, "{topic}");
        assert_eq!(http.view(&format!("subscriptions?topic={}", encode(topic)))["total"], count, "{topic}");
    }
    assert_eq!(http.view("subscriptions?topic=other.a")["total"], 1);
    http.get("/api/admin/subscriptions?topic=/queue/a").expect_problem(400, &["is a queue"]);
}

#[test]
fn a_search_finds_each_name_that_is_shown_and_takes_a_pattern() {
    let (broker, http) = start();
    let _durable = broker.durable("app", "/topic/a.b", &[("selector", "site = 'leeds'")]);
    let _plain = broker.worker(TOPIC, &[]);
    broker.publish(["/queue/a.b", QUEUE].map(|queue| Frame::send(queue, "")));
    let plain = column(&http.view("subscriptions?search=news"), "queue")[0].to_owned();
    let connection = column(&http.await_view("connections", "/total", 2), "id")[1].to_owned();
    for (list, search) in [
        ("subscriptions", "/topic/a.b → archive"),
        ("subscriptions", "client app"),
        ("subscriptions", "leeds"),
        ("subscriptions", &plain),
        ("subscriptions", &format!("{TOPIC} → {}", plain[1..].replace('/', " "))),
        ("subscriptions", "/topic/a.*"),
        ("topics", "a.>"),
        ("queues", "/queue/a.>"),
        ("queues", "a.b,missing"),
        ("connections", &format!("Connection {connection}")),
    ] {
        assert_eq!(http.view(&format!("{list}?search={}", encode(search)))["total"], 1, "{search} in {list}");
    }
}

#[test]
fn a_search_finds_jobs_by_any_id_or_destination() {
    let (broker, http) = start();
    let jobs = [("/tenant/7", QUEUE), ("Nightly", "/queue/work2"), ("both", "/queue/a,/topic/news")];
    broker.publish(jobs.map(|(id, to)| Frame::send(to, "").with("schedule-id", id).with(DELAY, HOUR)));
    for (search, ids) in [
        ("/tenant/7", &["/tenant/7"][..]),
        ("night", &["Nightly"]),
        (QUEUE, &["/tenant/7"]),
        ("work", &["/tenant/7", "Nightly"]),
        ("news", &["both"]),
        ("/topic/>", &["both"]),
        ("/queue/a,/topic/news", &["both"]),
    ] {
        assert_eq!(column(&http.view(&format!("jobs?search={}", encode(search))), "id"), ids, "{search}");
    }
}

#[test]
fn messages_that_are_out_with_a_consumer_are_listed_and_marked() {
    let (broker, http) = start();
    fill(&broker, 6);
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "4")]);
    expect_numbers(&mut worker, 0..4);
    let page = http.view("messages?queue=work");
    let marks: Vec<_> = page["items"].as_array().unwrap().iter().map(|item| &item["in_flight"]).collect();
    assert_eq!(marks, [true, true, true, true, false, false]);
}
