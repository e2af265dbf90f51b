//! The admin API.

use serde_json::{Value, json};

use crate::http::*;
use crate::socket::WebSocket;
use crate::steps::*;

fn start() -> (Broker, Http) {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let http = Http::of(&broker);
    (broker, http)
}

fn all_of(queue: &str) -> Value {
    json!({ "queue": queue, "all": true })
}

/// The numbers of the messages on all pages.
#[track_caller]
fn browse_numbers(http: &Http, query: &str) -> Vec<usize> {
    let (mut numbers, mut from) = (Vec::new(), String::new());
    loop {
        let page = http.view(&format!("messages?{query}{from}"));
        numbers.extend(column(&page, "body").iter().map(|body| body.trim().parse::<usize>().unwrap()));
        let Some(next) = page["next"].as_str() else { return numbers };
        from = format!("&from={}", encode(next));
    }
}

/// Sends 1 KiB messages with the header `n`, of which every third is transient.
fn fill(broker: &Broker, count: usize) {
    broker.publish((0..count).map(|n| numbered(QUEUE, n, 1024).with("n", n).with("persistent", n % 3 > 0)));
}

/// Dead-letters the next messages of `worker`.
#[track_caller]
fn reject_next(worker: &mut Client, count: usize, reason: &str) {
    for _ in 0..count {
        let message = worker.message();
        worker.write(worker.nack_for(&message).with("requeue", false).with("reason", reason));
    }
    worker.request(Frame::send("/topic/unheard", ""));
}

#[track_caller]
fn make_dead_letters(broker: &Broker, queue: &str, texts: &[&str], reason: &str) {
    broker.publish_texts(queue, texts);
    let mut worker = broker.worker(queue, &[]);
    reject_next(&mut worker, texts.len(), reason);
    worker.disconnect();
}

mod lists {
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
        assert_eq!(
            column(&http.view("queues?sort=trouble"), "queue"),
            [QUEUE, "/queue/unread", "/queue/idle"]
        );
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
        let durable =
            json!({ "topics": TOPIC, "selector": "n IS NULL", "name": ARCHIVE, "client_id": "app" });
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
}

mod hold_ups {
    use super::*;

    #[track_caller]
    fn await_hold_up(broker: &Broker, cause: impl Into<Value>) -> Value {
        Http::of(broker).await_view("queue?queue=work", "/held_up_by", cause)
    }

    #[test]
    fn no_consumer_then_a_selector_then_a_full_prefetch_then_nothing() {
        let broker = Broker::start();
        broker.publish_texts(QUEUE, &["a", "b"]);
        await_hold_up(&broker, "no_consumer");
        let picky = broker.worker(QUEUE, &[("selector", "colour = 'red'")]);
        await_hold_up(&broker, "selector");
        picky.disconnect();
        let mut worker = broker.worker(QUEUE, &[(PREFETCH, "1")]);
        let first = worker.message();
        assert_eq!(await_hold_up(&broker, "prefetch_full")["consumer_list"][0]["unacknowledged"], 1);
        worker.ack(&first);
        await_hold_up(&broker, Value::Null);
    }

    #[test]
    fn the_rate_of_the_queue_or_of_its_consumer() {
        let by_policy = (broker_with_policy(QUEUE, "max_rate = 0.01"), &[][..]);
        for (broker, headers) in [by_policy, (Broker::start(), &[("consumerMaxRate", "0.01")])] {
            broker.publish_texts(QUEUE, &["a", "b", "c"]);
            let _listener = broker.listener(QUEUE, headers);
            await_hold_up(&broker, "rate");
        }
    }

    #[test]
    fn a_retry_that_is_not_due_or_that_keeps_the_order() {
        for (ordered, cause) in [("false", "retry_delay"), ("true", "ordered_retry")] {
            let broker = Broker::start();
            broker.publish_texts(QUEUE, &["a", "b"]);
            let mut worker = broker.worker(QUEUE, &[("redelivery-ordered", ordered), (PREFETCH, "2")]);
            let message = worker.message();
            retry_in(&mut worker, &message, HOUR);
            assert_eq!(await_hold_up(&broker, cause)["retries"], 1);
        }
    }

    #[test]
    fn a_group_whose_consumer_is_busy() {
        let broker = Broker::start();
        let mut busy = broker.worker(QUEUE, &[(PREFETCH, "1")]);
        broker.publish(["a", "b"].map(|text| Frame::send(QUEUE, text).with(GROUP, "g")));
        busy.expect(["a"]);
        let _free = broker.worker(QUEUE, &[]);
        await_hold_up(&broker, "group");
    }

    #[test]
    fn a_slow_connection_and_a_consumer_on_standby() {
        let broker = Broker::with_config("limits.unacknowledged = 1000");
        let _workers = [(); 2].map(|()| broker.worker(QUEUE, &[("activemq.exclusive", "true")]));
        fill(&broker, 5);
        assert_eq!(await_hold_up(&broker, "slow_connection")["consumer_list"][1]["held_up_by"], "standby");
    }
}

mod messages {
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
        http.order("messages", json!({ "destination": QUEUE, "body": "/wABAg==", "base64": true }))
            .expect(200);
        let page = http.view("messages?queue=work&body_bytes=3");
        assert_eq!(
            (column(&page, "body"), column(&page, "encoding")),
            (vec!["ab", "/wAB"], vec!["text", "base64"])
        );
        let first = &page["items"][0];
        assert!(
            first["id"] == sent["id"] && first["headers"]["colour"] == "red" && first["body_bytes"] == 13
        );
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
            http.order("messages/move", json!({ "queue": QUEUE, "all": true, "to": target }))
                .expect_count(600);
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
}

mod dead_letters {
    use super::*;

    #[test]
    fn they_are_grouped_and_replayed_by_id_origin_cause_or_all() {
        let (mut broker, _) = start();
        make_dead_letters(&broker, QUEUE, &["a", "b", "c"], "timeout");
        make_dead_letters(&broker, QUEUE, &["d", "e"], "bad input");
        make_dead_letters(&broker, OTHER_QUEUE, &["f"], "timeout");
        broker.crash_and_restart();
        let http = Http::of(&broker);
        assert_eq!(column(&http.view("queues?dead_letters=true"), "queue"), [DEAD_LETTERS]);
        let groups = http.view(&format!("dead-letters?queue={DEAD_LETTERS}"));
        assert_eq!(column(&groups, "origin"), [QUEUE, QUEUE, OTHER_QUEUE]);
        assert_eq!([0, 1, 2].map(|group| &groups["items"][group]["count"]), [3, 2, 1]);

        let key = &http.view(&format!("messages?queue={DEAD_LETTERS}"))["items"][2]["key"];
        let replay = |request| http.order("messages/replay", request);
        replay(json!({ "queue": DEAD_LETTERS, "ids": [key] })).expect_count(1);
        replay(json!({ "queue": DEAD_LETTERS, "origin": QUEUE, "cause": groups["items"][1]["cause"] }))
            .expect_count(2);
        replay(all_of(DEAD_LETTERS)).expect_count(3);
        broker.expect_queued(QUEUE, ["c", "d", "e", "a", "b"]);
        let [replayed] = broker.expect_queued(OTHER_QUEUE, ["f"]);
        assert_lacks(&replayed, &["original-destination", "dlqDeliveryFailureCause", "redelivered"]);
        broker.expect_queued(DEAD_LETTERS, []);
    }

    #[test]
    fn one_that_fails_again_is_dead_lettered_again() {
        let (broker, http) = start();
        let mut worker = broker.worker(QUEUE, &[]);
        broker.publish_texts(QUEUE, &["a"]);
        reject_next(&mut worker, 1, "first");
        http.order("messages/replay", all_of(DEAD_LETTERS)).expect_count(1);
        reject_next(&mut worker, 1, "second");
        let [letter] = broker.expect_queued(DEAD_LETTERS, ["a"]);
        assert_mentions(&letter["dlqDeliveryFailureCause"], &["second"]);
    }

    #[test]
    fn one_from_a_topic_returns_only_to_the_subscription_where_it_failed() {
        let (broker, http) = start();
        let mut failing = broker.durable("failing", "/topic/news.>", &[("ack", "client-individual")]);
        let mut healthy = broker.durable("healthy", TOPIC, &[]);
        broker.publish_texts(TOPIC, &["a"]);
        healthy.expect(["a"]);
        reject_next(&mut failing, 1, "broken");
        http.order("messages/replay", all_of(DEAD_LETTERS)).expect_count(1);
        assert_eq!(&failing.expect(["a"])[0]["destination"], TOPIC);
        healthy.expect_no_more_from(TOPIC);
    }

    #[test]
    fn what_has_nowhere_to_return_to_stays() {
        let (mut broker, http) = start();
        let mut durable = broker.durable("app", TOPIC, &[("ack", "client-individual")]);
        broker.publish_texts(TOPIC, &["orphan"]);
        reject_next(&mut durable, 1, "broken");
        durable.request(delete_subscription(ARCHIVE));
        broker.publish([Frame::send(DEAD_LETTERS, "forged").with("original-destination", QUEUE)]);
        let answer = http.order("messages/replay", all_of(DEAD_LETTERS)).expect(200).json();
        assert_eq!(answer, json!({ "count": 0, "skipped": 2 }));
        broker.crash_and_restart();
        broker.expect_queued(DEAD_LETTERS, ["orphan", "forged"]);
    }

    const LETTERS: usize = 800;

    /// Kills the broker as soon as it shows that the replay has begun, and then has it replay the rest.
    fn replay_across_a_crash(broker: &mut Broker, mut worker: Client, destination: &str) {
        broker.publish((0..LETTERS).map(|number| numbered(destination, number, 1024)));
        reject_next(&mut worker, LETTERS, "broken");
        worker.disconnect();
        let (http, request) = (Http::of(broker), all_of(DEAD_LETTERS).to_string());
        let ordering = http.with("Content-Type", "application/json").with("Content-Length", request.len());
        let _replay = ordering.begin("POST", "/api/admin/messages/replay", request.as_bytes());
        let is_under_way = || http.view("overview")["dead_letters"].as_u64() < Some(LETTERS as u64 * 3 / 4);
        stomp_spec_tests::poll("the replay", || is_under_way().then_some(()));
        broker.crash_and_restart();
        let http = Http::of(broker);
        assert_eq!(http.view("overview")["contents"]["size"], LETTERS);
        http.order("messages/replay", all_of(DEAD_LETTERS)).expect(200);
        broker.expect_queued(DEAD_LETTERS, []);
    }

    #[test]
    fn a_crash_amid_a_replay_to_a_queue_loses_and_doubles_nothing() {
        let (mut broker, _) = start();
        let worker = broker.worker(QUEUE, &[]);
        replay_across_a_crash(&mut broker, worker, QUEUE);
        broker.expect_queued_numbers(QUEUE, 0..LETTERS);
    }

    #[test]
    fn a_crash_amid_a_replay_to_a_durable_subscription_loses_and_doubles_nothing() {
        let (mut broker, _) = start();
        let worker = broker.durable("app", TOPIC, &[("ack", "client-individual")]);
        replay_across_a_crash(&mut broker, worker, TOPIC);
        let mut subscriber = broker.durable("app", TOPIC, &[]);
        expect_numbers(&mut subscriber, 0..LETTERS);
        subscriber.expect_no_more_from(TOPIC);
    }
}

mod jobs {
    use super::*;

    const FAR: u64 = 4_000_000_000_000;

    fn job(id: &str, destination: &str, due: u64) -> Frame {
        Frame::send(destination, id).with("schedule-id", id).with(TIME, due)
    }

    #[test]
    fn they_are_filtered_paged_and_cancelled() {
        let (mut broker, http) = start();
        broker.publish([job("c", TOPIC, FAR + 3), job("a", QUEUE, FAR + 1), job("b", OTHER_QUEUE, FAR + 2)]);
        let listed = |query: &str| column(&http.view(&format!("jobs?{query}")), "id").concat();
        let next = http.view("jobs?limit=2")["next"].clone();
        assert_eq!(listed("limit=2"), "ab");
        assert_eq!(listed(&format!("from={}", encode(next.as_str().unwrap()))), "c");
        assert_eq!(listed("id=b"), "b");
        assert_eq!(listed("destination=/queue/%3E"), "ab");
        assert_eq!(listed(&format!("start={}&end={}", FAR + 2, rfc_3339(FAR + 3))), "bc");

        http.order("jobs/cancel", json!({})).expect_problem(400, &["which jobs"]);
        http.order("jobs/cancel", json!({ "id": "a" })).expect_count(1);
        http.order("jobs/cancel", json!({ "destination": TOPIC })).expect_count(1);
        broker.crash_and_restart();
        expect_jobs(&broker, ["b"]);
    }

    #[test]
    fn running_one_now_ends_it_unless_it_repeats() {
        let (broker, http) = start();
        broker.publish([
            job("once", QUEUE, FAR),
            job("series", QUEUE, FAR).with(PERIOD, HOUR).with(REPEAT, 2),
            Frame::send(QUEUE, "cron").with("schedule-id", "cron").with(CRON, "0 0 29 2 *"),
        ]);
        for id in ["once", "series", "cron"] {
            http.order("jobs/run", json!({ "id": id })).expect_count(1);
        }
        broker.expect_queued(QUEUE, ["once", "series", "cron"]);
        let page = http.view("jobs");
        assert_eq!(column(&page, "id"), ["cron", "series"]);
        assert!(page["items"][0]["cron"] == "0 0 29 2 *" && page["items"][1]["due"] == FAR, "{page}");
        http.order("jobs/run", json!({ "id": "once" })).expect_problem(404, &["once"]);
    }

    #[test]
    fn a_new_time_holds_across_a_crash_and_one_that_is_past_fires() {
        let (mut broker, http) = start();
        broker.publish([
            job("sooner", QUEUE, FAR),
            Frame::send(QUEUE, "").with("schedule-id", "cron").with(CRON, "0 0 29 2 *"),
        ]);
        http.order("jobs/reschedule", json!({ "id": "cron", "due": rfc_3339(FAR + DAY) })).expect_count(1);
        broker.crash_and_restart();
        let http = Http::of(&broker);
        assert_eq!(http.view("jobs?id=cron")["items"][0]["due"], FAR + DAY);
        http.order("jobs/reschedule", json!({ "id": "sooner", "due": now().to_string() })).expect_count(1);
        broker.expect_queued(QUEUE, ["sooner"]);
        assert_eq!(http.view("overview")["jobs"], 1);
    }
}

#[test]
fn a_closed_connection_is_told_why_and_its_messages_are_charged_no_attempt() {
    let (broker, http) = start();
    let mut worker = broker.worker(QUEUE, &[("redelivery-limit", "0")]);
    worker.send_all(QUEUE, &["a"]);
    worker.expect(["a"]);
    let path = format!("/api/admin/connections/{}", column(&http.view("connections"), "id")[0]);
    http.delete(&path).expect(204);
    assert_explains(&worker.frame(), &["operator"]);
    worker.expect_closed();
    broker.expect_queued(QUEUE, ["a"]);
    http.delete(&path).expect_problem(404, &["connection"]);
}

const ROUTES: [&str; 24] = [
    "DELETE /api/admin/connections/{id}",
    "DELETE /api/admin/queue",
    "DELETE /api/message/{name}",
    "GET /api/admin/connections",
    "GET /api/admin/dead-letters",
    "GET /api/admin/export",
    "GET /api/admin/jobs",
    "GET /api/admin/messages",
    "GET /api/admin/overview",
    "GET /api/admin/queue",
    "GET /api/admin/queues",
    "GET /api/admin/subscriptions",
    "GET /api/admin/topics",
    "GET /api/message/{name}",
    "POST /api/admin/jobs/cancel",
    "POST /api/admin/jobs/reschedule",
    "POST /api/admin/jobs/run",
    "POST /api/admin/messages",
    "POST /api/admin/messages/delete",
    "POST /api/admin/messages/move",
    "POST /api/admin/messages/replay",
    "POST /api/lease/{id}/ack",
    "POST /api/lease/{id}/nack",
    "POST /api/message/{name}",
];

#[test]
fn openapi_describes_every_route_and_each_needs_a_login() {
    let broker = Broker::with_config(&user("root", "admin = true"));
    let http = Http::of(&broker);
    let description = http.get("/api/openapi.json").expect(200).json();
    let (mut routes, mut operations) = (Vec::new(), std::collections::HashSet::new());
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let method = method.to_uppercase();
            http.request(&method, &path.replace(['{', '}'], ""), b"").expect_problem(401, &["login"]);
            assert!(operations.insert(&operation["operationId"]), "{} names two", operation["operationId"]);
            routes.push(format!("{method} {path}"));
        }
    }
    routes.sort();
    assert_eq!(routes, ROUTES);
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer} is not described");
    }
}

#[test]
fn each_action_is_logged_with_its_user_and_looking_is_not() {
    let broker = Broker::with_config(&user("root", "admin = true"));
    let root = Http::of(&broker).by("root");
    root.view("queues");
    root.order("messages", json!({ "destination": QUEUE, "body": "private" }));
    root.order("messages/move", json!({ "queue": QUEUE, "all": true, "to": OTHER_QUEUE }));
    root.order("messages/replay", all_of(DEAD_LETTERS));
    root.order("messages/delete", all_of(OTHER_QUEUE));
    root.order("jobs/run", json!({ "id": "nightly" }));
    root.order("jobs/reschedule", json!({ "id": "nightly", "due": rfc_3339(now()) }));
    root.order("jobs/cancel", json!({ "id": "nightly" }));
    root.delete("/api/admin/queue?queue=work");
    root.delete("/api/admin/connections/9-9");
    let actions: Vec<_> =
        broker.events().into_iter().filter(|event| event["message"] == "admin action").collect();
    let subjects =
        [QUEUE, OTHER_QUEUE, DEAD_LETTERS, OTHER_QUEUE, "nightly", "nightly", "nightly", "work", "9-9"];
    assert_eq!(actions.len(), subjects.len());
    for (action, subject) in actions.iter().zip(subjects) {
        assert_eq!(action["user"], "root");
        assert_mentions(&action["request"].to_string(), &[subject]);
    }
    assert!(!broker.log().contains("private"));
}
