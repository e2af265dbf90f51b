//! ActiveMQ's REST messaging, and leases.

use crate::http::*;
use crate::steps::*;

const WORK: &str = "/api/message/work?type=queue";
const NEWS: &str = "/api/message/news?type=topic";
const FORM: &str = "application/x-www-form-urlencoded";

fn start() -> (Broker, Http) {
    let broker = Broker::start();
    let http = Http::of(&broker);
    (broker, http)
}

/// Takes the next message for `term`, and returns the path of its lease.
#[track_caller]
fn lease(http: &Http, term: &str, text: &str) -> String {
    format!("/api/lease/{}", &http.get(&format!("{WORK}&lease={term}")).expect_text(text)["lease-id"])
}

#[test]
fn a_post_that_was_answered_survives_a_crash() {
    let (mut broker, http) = start();
    let sent = http.post(WORK, "kept").expect_text("Message sent");
    broker.crash_and_restart();
    let [message] = broker.expect_queued(QUEUE, ["kept"]);
    assert_eq!(&message["message-id"], &sent["messageID"]);
}

#[test]
fn a_raw_body_comes_back_byte_for_byte() {
    let (_broker, http) = start();
    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    for body in [&b""[..], b"two\r\nlines", b"a\0b", &every_byte] {
        http.with("Content-Type", "image/png").post(WORK, body).expect(200);
        let received = http.get(WORK).expect(200);
        assert!(received.body == body, "{received:?}");
        assert_eq!(&received["content-type"], "image/png");
    }
    http.await_view("queue?queue=work", "/size", 0);
}

#[test]
fn a_body_with_a_nul_reaches_a_stomp_client_whole() {
    let (broker, http) = start();
    http.post(WORK, "a\0b").expect(200);
    broker.expect_queued(QUEUE, ["a\0b"]);
}

#[test]
fn the_body_may_be_a_field_of_a_form_or_of_the_query() {
    let (broker, http) = start();
    let form = http.with("Content-Type", FORM);
    form.post(WORK, "colour=red&body=caf%C3%A9+%26+tea").expect(200);
    form.post(&format!("{WORK}&body=query"), "colour=blue").expect(200);
    form.post(WORK, r#"{"as":"curl -d sends it"}"#).expect(200);
    let [first, second, _] =
        broker.expect_queued(QUEUE, ["café & tea", "query", r#"{"as":"curl -d sends it"}"#]);
    assert_eq!((&first["colour"], &second["colour"]), ("red", "blue"));
    assert_lacks(&first, &["body", "type", "content-type"]);
}

#[test]
fn parameters_become_headers_and_those_of_jms_are_translated() {
    let (broker, http) = start();
    let jms = "JMSCorrelationID=c1&JMSType=order&JMSReplyTo=replies&JMSPriority=7&JMSTimeToLive=3600000";
    let before = now();
    http.post(&format!("{WORK}&note=a%3Ab%0Ac&{jms}"), "full").expect(200);
    http.post(&format!("{WORK}&JMSDeliveryMode=NON_PERSISTENT"), "light").expect(200);
    let [full, light] = broker.expect_queued(QUEUE, ["full", "light"]);
    assert_headers(&full, &[("note", "a:b\nc"), ("correlation-id", "c1"), ("type", "order")]);
    assert_headers(&full, &[("reply-to", "replies"), ("priority", "7"), ("persistent", "true")]);
    assert!((before + HOUR..=now() + HOUR).contains(&full.number("expires")));
    assert_ne!(light.header("persistent"), Some("true"));
}

#[test]
fn a_post_can_schedule() {
    let (broker, http) = start();
    let sent = http.post(&format!("{WORK}&{DELAY}={HOUR}"), "later").expect(200);
    let [job] = expect_jobs(&broker, ["later"]);
    assert_eq!(&job[JOB_ID], &sent[JOB_ID]);
    let due = now() + 200;
    http.post(&format!("{WORK}&{DELAY}=200"), "soon").expect(200);
    http.get(WORK).expect_text("soon");
    assert!(now() >= due);
}

#[test]
fn a_destination_is_named_as_in_activemq() {
    let (broker, http) = start();
    for (path, destination) in [
        ("/a/b?type=queue", "/queue/a.b"),
        ("/a?type=topic", "/topic/a"),
        ("/a?type=topic&destination=queue://b", "/queue/b"),
        ("?destination=topic://c", "/topic/c"),
        ("/?destination=queue://d", "/queue/d"),
    ] {
        let mut listener = broker.listener(destination, &[]);
        http.post(&format!("/api/message{path}"), path).expect(200);
        listener.expect([path]);
    }
}

#[test]
fn get_and_delete_each_take_one_message_and_strand_no_other() {
    let (broker, http) = start();
    broker.publish(["a", "b", "c"].map(|text| Frame::send(QUEUE, text).with("colour", "red")));
    let first = http.get(&format!("{WORK}&clientId=me")).expect_text("a");
    assert_eq!((&first["destination"], &first["colour"]), ("queue://work", "red"));
    http.delete(WORK).expect_text("b");
    let [last] = broker.expect_queued(QUEUE, ["c"]);
    assert_lacks(&last, &["redelivered"]);
    http.get(&format!("{WORK}&readTimeout=0")).expect(204);
}

#[test]
fn a_get_waits_for_a_message_or_for_its_timeout() {
    let (broker, http) = start();
    let due = now() + 300;
    http.get(&format!("{WORK}&readTimeout=300")).expect(204);
    assert!(now() >= due);
    let mut waiting = http.begin("GET", NEWS, b"");
    http.await_view("overview", "/consumers", 1);
    broker.publish_texts(TOPIC, &["fresh"]);
    Response::read(&mut waiting).expect_text("fresh");
}

#[test]
fn a_caller_that_stops_waiting_takes_nothing() {
    let (broker, http) = start();
    let waiting = http.begin("GET", &format!("{WORK}&readTimeout=1h"), b"");
    http.await_view("overview", "/consumers", 1);
    drop(waiting);
    http.await_view("overview", "/consumers", 0);
    broker.publish_texts(QUEUE, &["a"]);
    assert_eq!(Response::read_head(&mut http.begin("HEAD", WORK, b"")).status, 405);
    broker.expect_queued(QUEUE, ["a"]);
}

#[test]
fn callers_that_compete_get_each_message_once() {
    let (broker, http) = start();
    let mut waiting: Vec<_> = (0..20).map(|_| http.begin("GET", WORK, b"")).collect();
    broker.publish((0..21).map(|number| numbered(QUEUE, number, 2)));
    let mut bodies: Vec<_> =
        waiting.iter_mut().map(|caller| Response::read(caller).expect(200).body).collect();
    bodies.extend(drain(&broker, QUEUE).into_iter().map(|message| message.body));
    bodies.sort();
    assert_eq!(bodies, (0..21).map(|number| numbered(QUEUE, number, 2).body).collect::<Vec<_>>());
}

#[test]
fn a_selector_picks_the_message() {
    let (broker, http) = start();
    broker.publish(["1", "2", "3"].map(|text| Frame::send(QUEUE, text).with("n", text)));
    http.with("selector", "n = 3").get(WORK).expect_text("3");
    http.get(&format!("{WORK}&selector={}", encode("n > 1"))).expect_text("2");
    broker.expect_queued(QUEUE, ["1"]);
}

#[test]
fn a_client_id_collects_a_topics_messages_until_it_unsubscribes() {
    let (broker, http) = start();
    let mine = format!("{NEWS}&clientId=me");
    http.get(&format!("{mine}&readTimeout=0")).expect(204);
    broker.publish_texts(TOPIC, &["a", "b", "c"]);
    http.get(&mine).expect_text("a");
    http.get(&mine).expect_text("b");
    http.post(&format!("{mine}&action=unsubscribe"), "").expect(200);
    assert_eq!(http.view("subscriptions")["total"], 0);
}

#[test]
fn a_bad_request_is_explained() {
    let (_broker, http) = start();
    http.get(&format!("{WORK}&readTimeout=soon")).expect_problem(400, &["readTimeout", "soon"]);
    http.with("selector", "n =").get(WORK).expect_problem(400, &["selector"]);
    http.post("/api/message/work?type=pipe", "").expect_problem(400, &["pipe"]);
    http.post("/api/message/a.*?type=queue", "").expect_problem(400, &["wildcard"]);
    http.post("/api/message/%FF", "").expect_problem(400, &["UTF-8"]);
    http.post("/api/message/", "").expect_problem(400, &["name"]);
    http.post(&format!("{WORK}&{DELAY}=soon"), "").expect_problem(400, &[DELAY]);
    http.post(&format!("{WORK}&body=one"), "two").expect_problem(400, &["body"]);
    http.request("PUT", WORK, b"").expect_problem(405, &["PUT"]);
}

#[test]
fn a_leased_message_is_held_until_its_ack_which_survives_a_crash() {
    let (mut broker, http) = start();
    broker.publish_texts(QUEUE, &["acknowledged", "held"]);
    let (first, _) = (lease(&http, "1h", "acknowledged"), lease(&http, "1h", "held"));
    http.get(&format!("{WORK}&readTimeout=0")).expect(204);
    http.post(&format!("{first}/ack"), "").expect(204);
    http.post(&format!("{first}/ack"), "").expect_problem(404, &["lease"]);
    broker.crash_and_restart();
    broker.expect_queued(QUEUE, ["held"]);
}

#[test]
fn a_nack_of_a_lease_retries_or_dead_letters() {
    let (broker, http) = start();
    broker.publish_texts(QUEUE, &["a"]);
    http.post(&format!("{}/nack?redelivery-delay=0", lease(&http, "1h", "a")), "").expect(204);
    http.post(&format!("{}/nack?requeue=false&reason=broken", lease(&http, "1h", "a")), "").expect(204);
    let [letter] = broker.expect_queued(DEAD_LETTERS, ["a"]);
    assert_mentions(&letter["dlqDeliveryFailureCause"], &["broken"]);
}

#[test]
fn a_lease_that_runs_out_counts_as_a_failed_attempt() {
    let broker = broker_with_policy(QUEUE, "redelivery = { delay = 0, limit = 1 }");
    let http = Http::of(&broker);
    broker.publish_texts(QUEUE, &["a"]);
    let lapsed = lease(&http, "50", "a");
    let again = http.get(&format!("{WORK}&lease=50")).expect_text("a");
    assert_eq!((&again["redelivered"], &again["JMSXDeliveryCount"]), ("true", "2"));
    http.post(&format!("{lapsed}/ack"), "").expect_problem(404, &["lease"]);
    broker.expect_queued(DEAD_LETTERS, ["a"]);
}

#[test]
fn a_waiting_caller_and_an_open_lease_do_not_hold_up_a_stop() {
    let (mut broker, http) = start();
    broker.publish_texts(QUEUE, &["held"]);
    lease(&http, "1h", "held");
    let mut waiting = http.begin("GET", &format!("{NEWS}&readTimeout=1h"), b"");
    http.await_view("topics", "/total", 1);
    broker.stop_and_restart();
    Response::read(&mut waiting).expect(503);
    broker.expect_queued(QUEUE, ["held"]);
}

#[test]
fn a_slip_in_a_parameter_costs_neither_the_message_nor_its_lease() {
    let broker = Broker::start();
    let http = Http::of(&broker);
    broker.publish_texts(QUEUE, &["held"]);
    http.get("/api/message/work?lease=0").expect_problem(400, &["lease"]);
    let response = http.get("/api/message/work?Lease=1h").expect_text("held");
    let lease = format!("/api/lease/{}", response.header("lease-id").unwrap());
    http.post(&format!("{lease}/nack?redelivery-delay=soon"), "").expect_problem(400, &["redelivery-delay"]);
    http.post(&format!("{lease}/ack"), "").expect(204);
}

#[test]
fn a_client_id_has_one_lease_on_a_topic_at_a_time() {
    let broker = Broker::start();
    let (http, path) = (Http::of(&broker), "/api/message/news?type=topic&clientId=c&lease=1h");
    http.get(&format!("{path}&readTimeout=0")).expect(204);
    broker.publish_texts(TOPIC, &["once"]);
    http.get(path).expect_text("once");
    http.get(path).expect_problem(409, &["clientId"]);
}

#[test]
fn text_that_only_looks_like_a_form_is_kept_whole_and_a_multipart_form_is_refused() {
    let broker = Broker::start();
    let (http, text) = (Http::of(&broker), r#"{"url":"http://example.test/?a=1&body=2"}"#);
    http.with("Content-Type", "application/x-www-form-urlencoded")
        .post("/api/message/work", text)
        .expect(200);
    let multipart = http.with("Content-Type", "multipart/form-data; boundary=x");
    multipart.post("/api/message/work", "--x--").expect_problem(415, &["multipart"]);
    broker.expect_queued(QUEUE, [text]);
}

#[test]
fn a_get_finds_a_match_at_any_depth_however_short_its_timeout() {
    let (broker, http) = start();
    let mut sender = broker.connect();
    sender.write_all((0..40_000).map(|number| numbered(QUEUE, number, 200)));
    sender.request_all((0..2).map(|_| Frame::send(QUEUE, "deep").with("wanted", true)));
    let get = |options| http.get(&format!("{WORK}&readTimeout=0&selector=wanted%3Dtrue{options}"));
    get("&browser=true").expect_text("deep");
    let leased = get("&lease=1m").expect_text("deep");
    http.post(&format!("/api/lease/{}/ack", &leased["lease-id"]), "").expect(204);
    get("").expect_text("deep");
    get("").expect(204);
    get("&browser=true").expect(204);
}

#[test]
fn parameters_are_read_as_the_headers_of_a_frame_are() {
    let (_broker, http) = start();
    let options = "persistent=1&x-queue-name=q&redelivery-count=2&JMSTimeToLive=-1";
    http.post(&format!("{WORK}&{options}"), "{}").expect(200);
    let response = http.get(&format!("{WORK}&auto-delete=true&json=True")).expect_text("{}");
    let expected =
        [("redelivery-count", "2"), ("message-expires", "0"), ("content-type", "application/json")];
    expected.iter().for_each(|(name, value)| assert_eq!(&response[*name], *value));
    for name in [DELAY, "JMSTimeToLive"] {
        http.post(&format!("{WORK}&{name}=5M"), "").expect_problem(400, &[name, "minutes or months"]);
    }
    for name in ["readTimeout", "lease"] {
        http.get(&format!("{WORK}&{name}=5M")).expect_problem(400, &[name, "minutes or months"]);
    }
}
