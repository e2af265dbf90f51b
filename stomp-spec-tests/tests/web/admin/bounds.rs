//! A dry run counts, and its `as_of` keeps the real request to what was counted.

use super::*;

/// Checks the count of a dry run, and returns the request with its bound.
#[track_caller]
fn counted(http: &Http, path: &str, mut request: Value, expected: usize) -> Value {
    request["dry_run"] = true.into();
    let answer = http.order(path, request.clone()).expect(200).json();
    assert_eq!(answer["count"], expected);
    (request["dry_run"], request["as_of"]) = (false.into(), answer["as_of"].clone());
    request
}

#[test]
fn a_purge_of_no_waiting_messages_spares_those_that_are_given_back() {
    let (broker, http) = start();
    fill(&broker, 40);
    let mut worker = broker.worker(QUEUE, &[]);
    expect_numbers(&mut worker, 0..40);
    let purge = counted(&http, "messages/delete", all_of(QUEUE), 0);
    worker.disconnect();
    http.order("messages/delete", purge).expect_count(0);
    broker.expect_queued_numbers(QUEUE, 0..40);
}

#[test]
fn a_group_of_dead_letters_is_taken_without_those_that_joined_it() {
    for action in ["messages/delete", "messages/replay"] {
        let (broker, http) = start();
        make_dead_letters(&broker, QUEUE, &["early"; 12], "timeout");
        make_dead_letters(&broker, QUEUE, &["other"], "declined");
        let group = json!({ "queue": DEAD_LETTERS, "origin": QUEUE, "cause": "timeout" });
        let request = counted(&http, action, group, 12);
        make_dead_letters(&broker, QUEUE, &["late"; 2], "timeout");
        http.order(action, request).expect_count(12);
        broker.expect_queued(DEAD_LETTERS, ["other", "late", "late"]);
    }
}

#[test]
fn a_selector_is_counted_through_a_paged_queue_without_what_is_in_flight() {
    let (broker, http) = start();
    fill(&broker, 1500);
    let mut worker = broker.worker(QUEUE, &[(PREFETCH, "10")]);
    expect_numbers(&mut worker, 0..10);
    let request = json!({ "queue": QUEUE, "selector": "n < 20 OR n >= 1400", "to": "other" });
    let request = counted(&http, "messages/move", request, 110);
    worker.disconnect();
    fill(&broker, 20);
    let answer = http.order("messages/move", request).expect(200).json();
    assert_eq!(answer, json!({ "count": 110, "skipped": 0, "to": "/queue/other" }));
}

#[test]
fn a_bound_that_is_mangled_or_from_another_queue_is_refused() {
    let (broker, http) = start();
    broker.publish([QUEUE, OTHER_QUEUE].map(|queue| Frame::send(queue, "a")));
    let mut request = counted(&http, "messages/delete", all_of(OTHER_QUEUE), 1);
    request["queue"] = QUEUE.into();
    http.order("messages/delete", request.clone()).expect_problem(400, &["another queue"]);
    request["as_of"] = now().to_string().into();
    http.order("messages/delete", request).expect_problem(400, &["as_of", "dry run"]);
    broker.expect_queued(QUEUE, ["a"]);
}

#[test]
fn a_queue_is_not_deleted_if_it_has_more_than_was_counted() {
    let (broker, http) = start();
    let path_for = |size| {
        let purge = counted(&http, "messages/delete", all_of(QUEUE), size);
        format!("/api/admin/queue?queue=work&as_of={}", purge["as_of"].as_str().unwrap())
    };
    broker.publish_texts(QUEUE, &["a"]);
    let stale = path_for(1);
    broker.publish_texts(QUEUE, &["b"]);
    http.delete(&stale).expect_problem(409, &[QUEUE, "since it was counted"]);
    http.delete(&path_for(2)).expect(204);
}

#[test]
fn a_cancellation_spares_the_jobs_that_were_sent_since_the_count() {
    let (broker, http) = start();
    let job = |id, queue| Frame::send(queue, id).with("schedule-id", id).with(DELAY, HOUR);
    broker.publish([job("a", QUEUE), job("b", QUEUE), job("other", "/queue/work2")]);
    let request = counted(&http, "jobs/cancel", json!({ "search": QUEUE }), 2);
    broker.publish([job("late", QUEUE)]);
    http.order("jobs/cancel", request).expect_count(2);
    expect_jobs(&broker, ["other", "late"]);
}

#[test]
fn an_admin_is_told_of_a_job_that_they_may_see_but_not_change() {
    let lists = format!("admin = true\nsubscribe = ['/queue/>']\nsend = ['{OTHER_QUEUE}']");
    let broker = Broker::with_config(&[user("root", "admin = true"), user("auditor", &lists)].concat());
    let [root, auditor] = ["root", "auditor"].map(|name| Http::of(&broker).by(name));
    for (id, destination) in [("theirs", QUEUE), ("own", OTHER_QUEUE), ("hidden", TOPIC)] {
        let headers = json!({ "schedule-id": id, DELAY: "1h" });
        root.order("messages", json!({ "destination": destination, "headers": headers })).expect(200);
    }
    for (path, request) in [
        ("jobs/run", json!({ "id": "theirs" })),
        ("jobs/cancel", json!({ "id": "theirs" })),
        ("jobs/reschedule", json!({ "id": "theirs", "due": rfc_3339(now()) })),
    ] {
        auditor.order(path, request).expect_problem(403, &["theirs", "may not send"]);
    }
    auditor.order("jobs/run", json!({ "id": "hidden" })).expect_problem(404, &["hidden from this user"]);
    let answer = auditor.order("jobs/cancel", json!({ "all": true })).expect(200).json();
    assert_eq!(answer, json!({ "count": 1, "forbidden": 1 }));
    assert_eq!(column(&root.view("jobs"), "id"), ["theirs", "hidden"]);
}

#[test]
fn dead_letters_that_are_moved_within_their_queue_can_still_be_replayed() {
    let (broker, http) = start();
    make_dead_letters(&broker, QUEUE, &["a", "b"], "timeout");
    let request = json!({ "queue": DEAD_LETTERS, "all": true, "to": DEAD_LETTERS });
    http.order("messages/move", request).expect_count(2);
    assert_eq!(http.view("overview")["dead_letters"], 2);
    http.order("messages/replay", all_of(DEAD_LETTERS)).expect_count(2);
    broker.expect_queued(QUEUE, ["a", "b"]);
}

#[test]
fn a_connection_says_what_closing_it_would_redeliver_and_drop() {
    let (broker, http) = start();
    let mut worker = broker.worker(&format!("{QUEUE},{TOPIC}"), &[(PREFETCH, "3")]);
    broker.publish_texts(QUEUE, &["a", "b"]);
    worker.expect(["a", "b"]);
    broker.publish_texts(TOPIC, &["c"; 5]);
    let page = http.await_view("connections", "/total", 1);
    let connection = &page["items"][0];
    assert_eq!([&connection["redelivered_on_close"], &connection["dropped_on_close"]], [2, 5]);
    http.delete(&format!("/api/admin/connections/{}", column(&page, "id")[0])).expect(204);
    let overview = http.view("overview");
    assert_eq!([&overview["contents"]["size"], &overview["counters"]["discarded"]], [2, 5]);
}
