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
