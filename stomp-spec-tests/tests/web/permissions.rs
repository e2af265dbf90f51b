//! What a user may do, by whichever front end.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use stomp_spec_tests::stompede;

use crate::http::*;
use crate::socket::WebSocket;
use crate::steps::*;

const ORDERS: &str = "/queue/orders.eu";
const SECRET: &str = "/queue/secret";
const REPLIES: &str = "/temp-queue/replies";
const ADVISORIES: &str = "/topic/ActiveMQ.Advisory.Connection";
const STATISTICS: &str = "/queue/ActiveMQ.Statistics.Broker";

fn start() -> (Broker, Http) {
    let orders = "['/queue/orders.>', '/topic/orders.*']";
    let everything = "['/queue/>', '/topic/>']";
    let users = [
        user("root", "admin = true"),
        user("free", ""),
        user("shop", &format!("send = {orders}\nsubscribe = {orders}")),
        user("boss", &format!("send = {orders}\nsubscribe = {orders}\nadmin = true")),
        user("writer", &format!("send = {orders}")),
        user("reader", &format!("subscribe = {orders}")),
        user("wide", &format!("send = {everything}\nsubscribe = {everything}")),
        user(
            "monitor",
            "send = ['/queue/ActiveMQ.Statistics.>']\nsubscribe = ['/topic/ActiveMQ.Advisory.>']",
        ),
    ];
    let broker = Broker::with_config(&users.concat());
    let http = Http::of(&broker);
    (broker, http)
}

fn over_websocket(broker: &Broker, name: &str) -> WebSocket {
    WebSocket::connect(&Http::of(broker), &[("login", name), ("passcode", PASSWORD)])
}

/// Makes the REST request that stands for a SEND or SUBSCRIBE.
fn over_rest(broker: &Broker, name: &str, frame: &Frame) -> Response {
    let (kind, _) = frame["destination"][1..].split_once('/').unwrap();
    let names = frame["destination"].replace(&format!("/{kind}/"), "");
    let others = frame.headers.iter().filter(|(name, _)| name != "destination" && name != "id");
    let query: String = others.map(|(name, value)| format!("&{name}={}", encode(value))).collect();
    let method = if frame.command == "SEND" { "POST" } else { "GET" };
    let path = format!("/api/message/{}?type={kind}&readTimeout=0{query}", encode(names));
    Http::of(broker).by(name).request(method, &path, &frame.body)
}

#[track_caller]
fn assert_allowed_everywhere(broker: &Broker, name: &str, frame: Frame) {
    let response = over_rest(broker, name, &frame);
    assert!(matches!(response.status, 200 | 204), "{response:?}");
    log_in(broker, name).request(frame.clone());
    over_websocket(broker, name).request(frame);
}

/// Each refusal must name `destination`.
#[track_caller]
fn assert_refused_everywhere(broker: &Broker, name: &str, frame: Frame, destination: &str) {
    assert_refused(log_in(broker, name), frame.clone(), &[name, destination]);
    assert_explains(&over_websocket(broker, name).refusal_of(frame.clone()), &[name, destination]);
    over_rest(broker, name, &frame).expect_problem(403, &[name, destination]);
}

fn job(id: &str, destination: &str) -> Frame {
    Frame::send(destination, id).with("schedule-id", id).with(DELAY, HOUR)
}

#[track_caller]
fn jobs_seen_by(broker: &Broker, name: &str) -> Vec<String> {
    let mut client = log_in(broker, name);
    client.subscribe(REPLIES, "auto");
    let count = client.request(management("BROWSE").with("reply-to", REPLIES)).number("job-count");
    (0..count).map(|_| client.message().text().into()).collect()
}

#[test]
fn no_list_allows_all_and_one_list_leaves_the_other_empty() {
    let (broker, _) = start();
    assert_allowed_everywhere(&broker, "free", Frame::send(SECRET, "a"));
    assert_allowed_everywhere(&broker, "free", Frame::subscribe("/topic/>"));
    assert_allowed_everywhere(&broker, "writer", Frame::send(ORDERS, "a"));
    assert_allowed_everywhere(&broker, "reader", Frame::subscribe("/queue/orders.us"));
    assert_refused_everywhere(&broker, "writer", Frame::subscribe(ORDERS), ORDERS);
    assert_refused_everywhere(&broker, "reader", Frame::send(ORDERS, "a"), ORDERS);
}

#[test]
fn a_refusal_names_the_destination_and_nothing_is_sent() {
    let (broker, http) = start();
    for frame in [
        Frame::send(SECRET, "a"),
        job("later", SECRET),
        Frame::send(&format!("{ORDERS},{SECRET}"), "a"),
        Frame::send(ORDERS, "a").with("dead-letter-to", SECRET),
        Frame::subscribe(SECRET),
        Frame::subscribe(SECRET).with("browser", true),
        Frame::subscribe(&format!("{ORDERS},{SECRET}")),
        Frame::subscribe(ORDERS).with("dead-letter-to", SECRET),
    ] {
        assert_refused_everywhere(&broker, "shop", frame, SECRET);
    }
    let mut client = log_in(&broker, "shop");
    client.request_all([Frame::begin("tx"), Frame::send(ORDERS, "a").within("tx")]);
    assert_refused(client, Frame::send(SECRET, "a").within("tx"), &[SECRET]);
    let overview = http.by("root").view("overview");
    assert_eq!([&overview["contents"]["size"], &overview["jobs"]], [0, 0]);
}

#[test]
fn a_wildcard_wider_than_the_rights_is_refused() {
    let (broker, _) = start();
    for pattern in ["/queue/orders.>", "/queue/orders.*.new", "/topic/orders.*"] {
        assert_allowed_everywhere(&broker, "shop", Frame::subscribe(pattern));
    }
    for pattern in ["/queue/>", "/queue/*.eu", "/topic/orders.>"] {
        assert_refused_everywhere(&broker, "shop", Frame::subscribe(pattern), pattern);
    }
}

#[test]
fn a_nack_cannot_dead_letter_to_a_closed_queue() {
    let (broker, http) = start();
    let mut client = log_in(&broker, "shop");
    client.subscribe(ORDERS, "client");
    client.send_all(ORDERS, &["a"]);
    let message = client.message();
    let nack = client.nack_for(&message).with("requeue", false).with("dead-letter-to", SECRET);
    assert_refused(client, nack, &[SECRET]);

    let shop = http.by("shop");
    let leased = shop.get("/api/message/orders.eu?type=queue&lease=1h").expect_text("a");
    let lease = format!("/api/lease/{}", &leased["lease-id"]);
    http.by("reader").post(&format!("{lease}/ack"), "").expect_problem(404, &["lease"]);
    shop.post(&format!("{lease}/nack?requeue=false&dead-letter-to={SECRET}"), "")
        .expect_problem(403, &[SECRET]);
}

#[test]
fn a_temporary_queue_takes_replies_from_anyone_and_is_read_by_its_owner_alone() {
    let (broker, _) = start();
    let (mut asker, mut answerer) = (log_in(&broker, "writer"), log_in(&broker, "reader"));
    asker.subscribe(REPLIES, "auto");
    answerer.subscribe(ORDERS, "auto");
    asker.request(Frame::send(ORDERS, "question").with("reply-to", REPLIES));
    let question = answerer.message();
    answerer.send_all(&question["reply-to"], &["answer"]);
    asker.expect(["answer"]);
    answerer.refusal_of(Frame::subscribe(&question["reply-to"]));
}

#[test]
fn the_reply_to_of_a_management_request_is_checked() {
    let (broker, _) = start();
    assert_refused_everywhere(&broker, "shop", management("BROWSE").with("reply-to", SECRET), SECRET);
    assert_refused_everywhere(
        &broker,
        "monitor",
        Frame::send(STATISTICS, "").with("reply-to", SECRET),
        SECRET,
    );
}

#[test]
fn a_user_lists_the_jobs_they_may_read_and_removes_those_they_may_send() {
    let (broker, http) = start();
    let both = format!("{ORDERS},{SECRET}");
    log_in(&broker, "root").request_all([job("order", ORDERS), job("secret", SECRET), job("both", &both)]);
    assert_eq!(jobs_seen_by(&broker, "reader"), ["order"]);
    assert_eq!(jobs_seen_by(&broker, "writer"), [""; 0]);

    let remove_secret = management("REMOVE").with(JOB_ID, "secret");
    assert_eq!(&log_in(&broker, "reader").request(management("REMOVEALL"))["job-count"], "0");
    assert_allowed_everywhere(&broker, "writer", remove_secret.clone());
    log_in(&broker, "writer").request_all(transaction([remove_secret], Frame::commit));
    let boss = http.by("boss");
    assert_eq!(column(&boss.view("jobs"), "id"), ["order"]);
    boss.order("jobs/run", json!({ "id": "secret" })).expect(404);
    boss.order("jobs/reschedule", json!({ "id": "both", "due": rfc_3339(now()) })).expect(404);
    boss.order("jobs/cancel", json!({ "id": "secret" })).expect(404);
    assert_eq!(&log_in(&broker, "writer").request(management("REMOVEALL"))["job-count"], "1");
    assert_eq!(jobs_seen_by(&broker, "root"), ["secret", "both"]);
}

#[test]
fn a_user_replaces_only_a_job_that_they_may_send() {
    let (broker, _) = start();
    let both = format!("{ORDERS},{SECRET}");
    log_in(&broker, "root").request_all([job("secret", SECRET), job("both", &both), job("order", ORDERS)]);
    let replacement = |id| Frame::send(ORDERS, "replaced").with("schedule-id", id).with(DELAY, DAY);
    assert_allowed_everywhere(&broker, "shop", replacement("order"));
    for id in ["secret", "both"] {
        assert_refused(log_in(&broker, "shop"), replacement(id), &["schedule-id", id]);
        over_rest(&broker, "shop", &replacement(id)).expect_problem(400, &["schedule-id", id]);
    }
    let mut client = log_in(&broker, "shop");
    client.write_all([Frame::begin("tx"), replacement("secret").within("tx")]);
    client.refusal_of(Frame::commit("tx"));
    assert_eq!(jobs_seen_by(&broker, "root"), ["secret", "both", "replaced"]);
}

#[test]
fn a_durable_subscription_stays_its_users_across_a_restart() {
    const ORDER_NEWS: &str = "/topic/orders.eu";
    let (mut broker, http) = start();
    let connect = |broker: &Broker, name| {
        broker.connect_with(&[("login", name), ("passcode", PASSWORD), ("client-id", "app")])
    };
    let by_rest = "/api/message/orders.eu?type=topic&clientId=rest";
    http.by("shop").get(&format!("{by_rest}&readTimeout=0")).expect(204);
    let mut owner = connect(&broker, "shop");
    owner.request(subscribe_durably(ARCHIVE, ORDER_NEWS));
    assert_refused(connect(&broker, "free"), subscribe_durably(ARCHIVE, ORDER_NEWS), &["another user"]);
    owner.expect_idle();
    owner.disconnect();
    log_in(&broker, "writer").send_all(ORDER_NEWS, &["a"]);

    broker.crash_and_restart();
    for frame in [
        subscribe_durably(ARCHIVE, ORDER_NEWS),
        subscribe_durably(ARCHIVE, TOPIC),
        delete_subscription(ARCHIVE),
    ] {
        assert_refused(connect(&broker, "free"), frame, &["another user"]);
    }
    let http = Http::of(&broker);
    http.by("free").get(by_rest).expect_problem(403, &["another user"]);
    http.by("free").post(&format!("{by_rest}&action=unsubscribe"), "").expect_problem(403, &["another user"]);
    http.by("shop").get(by_rest).expect_text("a");
    let mut owner = connect(&broker, "shop");
    owner.request(subscribe_durably(ARCHIVE, ORDER_NEWS));
    owner.expect(["a"]);
}

#[test]
fn advisories_statistics_and_metrics_need_a_right_of_their_own() {
    let (broker, http) = start();
    let ask = Frame::send(STATISTICS, "").with("reply-to", REPLIES);
    assert_refused_everywhere(&broker, "wide", Frame::subscribe(ADVISORIES), ADVISORIES);
    assert_refused_everywhere(&broker, "wide", ask.clone(), STATISTICS);
    http.by("wide").get("/metrics").expect_problem(403, &["Statistics"]);
    http.by("monitor").get("/metrics").expect(200);

    let (mut wide, mut monitor) = (log_in(&broker, "wide"), log_in(&broker, "monitor"));
    wide.subscribe("/topic/>", "auto");
    monitor.request(ask);
    monitor.subscribe(ADVISORIES, "auto");
    log_in(&broker, "root").send_all(TOPIC, &["plain"]);
    assert_eq!(&monitor.message()["destination"], ADVISORIES);
    wide.expect(["plain"]);
}

#[test]
fn a_right_to_all_queues_does_not_open_a_virtual_topic() {
    let broker = Broker::with_config(&user("queues", "subscribe = ['/queue/>']"));
    let queue = "/queue/Consumer.mine.VirtualTopic.pay";
    assert_refused_everywhere(&broker, "queues", Frame::subscribe(queue), queue);
}

#[test]
fn the_admin_api_is_for_admins() {
    let (_broker, http) = start();
    let (free, purge) = (http.by("free"), json!({ "queue": QUEUE, "all": true }));
    let lists = ["overview", "queues", "topics", "subscriptions", "connections", "jobs", "export"];
    let views = lists.into_iter().chain(["queue?queue=a", "messages?queue=a", "dead-letters?queue=a"]);
    for response in views.map(|path| free.get(&format!("/api/admin/{path}"))).chain([
        free.order("messages", json!({ "destination": QUEUE })),
        free.order("messages/delete", purge.clone()),
        free.order("messages/replay", purge),
        free.order("jobs/cancel", json!({ "all": true })),
        free.order("jobs/run", json!({ "id": "a" })),
        free.delete("/api/admin/queue?queue=a"),
        free.delete("/api/admin/connections/1-1"),
    ]) {
        response.expect_problem(403, &["free", "admin"]);
    }
}

#[test]
fn an_admin_with_lists_is_held_to_them() {
    let (broker, http) = start();
    let (boss, mut root) = (http.by("boss"), log_in(&broker, "root"));
    root.request_all([Frame::send(ORDERS, "a"), Frame::subscribe(TOPIC), Frame::send(SECRET, "a")]);
    root.request(Frame::subscribe(SECRET).with("ack", "client").with("dead-letter-to", "/queue/orders.dead"));
    let message = root.message();
    reject(&mut root, &message);

    assert_eq!(column(&boss.view("queues"), "queue"), ["/queue/orders.dead", ORDERS]);
    assert_eq!([&boss.view("topics")["total"], &boss.view("subscriptions")["total"]], [0, 0]);
    for response in [
        boss.get("/api/admin/queue?queue=secret"),
        boss.get("/api/admin/messages?queue=secret"),
        boss.delete("/api/admin/queue?queue=secret"),
        boss.order("messages", json!({ "destination": SECRET })),
        boss.order("messages/delete", json!({ "queue": SECRET, "all": true })),
        boss.order("messages/move", json!({ "queue": SECRET, "all": true, "to": ORDERS })),
        boss.order("messages/move", json!({ "queue": ORDERS, "all": true, "to": SECRET })),
    ] {
        response.expect_problem(403, &[SECRET]);
    }
    let subscriptions = http.by("root").view("subscriptions");
    boss.get(&format!("/api/admin/messages?queue={}", column(&subscriptions, "queue")[0])).expect(403);
    boss.get("/api/admin/export").expect(403);
    boss.order("messages/replay", json!({ "queue": "/queue/orders.dead", "all": true })).expect_count(0);
}

#[test]
fn failed_logins_are_slowed_and_logged_however_many_connections_make_them() {
    let (broker, http) = start();
    let (started, wrong) = (now(), |guess| Frame::connect(Version::V1_2).with_login("root", guess));
    let (mut stomp, mut socket) = (broker.open(), WebSocket::open(&http));
    stomp.write(wrong("guess 1"));
    socket.write(wrong("guess 2"));
    let requests =
        ["guess 3", "guess 4"].map(|guess| http.with_login("root", guess).begin("GET", "/metrics", b""));
    stomp.reply("ERROR");
    socket.reply("ERROR");
    requests.into_iter().for_each(|mut request| Response::read(&mut request).expect_problem(401, &["root"]));
    assert!(now() - started >= 1000, "more than four guesses a second");
    assert_eq!(broker.log().matches("is unknown, or").count(), 4);
    assert!(!broker.log().contains("guess"));
}

/// Hashing for each of them would take far longer than a client waits.
#[test]
fn a_crowd_with_one_hashed_password_gets_in() {
    let mut hashing =
        stompede().arg("hash-password").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(hashing.stdin.take().unwrap(), "{PASSWORD}").unwrap();
    let hash = String::from_utf8(hashing.wait_with_output().unwrap().stdout).unwrap();
    let broker = Broker::with_config(&format!("[[user]]\nname = 'relay'\npassword_hash = '{}'", hash.trim()));
    // In waves, since a process may have only a thousand sockets.
    for _ in 0..8 {
        let mut crowd: Vec<_> = (0..250).map(|_| broker.open()).collect();
        let connect = Frame::connect(Version::V1_2).with_login("relay", PASSWORD);
        crowd.iter_mut().for_each(|client| client.write(connect.clone()));
        crowd.iter_mut().for_each(|client| drop(client.reply("CONNECTED")));
    }
    Http::of(&broker).with_login("relay", "wrong").get("/metrics").expect(401);
}

#[test]
fn a_wildcard_passes_over_the_queue_of_a_virtual_topic_that_its_user_has_no_right_to() {
    let broker =
        Broker::with_config(&[user("free", ""), user("queues", "subscribe = ['/queue/>']")].concat());
    let [old, new] = ["Old", "New"].map(|name| format!("/queue/Consumer.{name}.VirtualTopic.Secret"));
    let (mut free, mut limited) = (log_in(&broker, "free"), log_in(&broker, "queues"));
    free.request(Frame::send(&old, "secret"));
    limited.request(Frame::subscribe_as("browser", "/queue/>").with("browser", true));
    assert_eq!(&limited.message()["browser"], "end");
    limited.request(Frame::subscribe("/queue/>"));
    free.request(Frame::send(&new, "secret"));
    free.request(Frame::send(QUEUE, "open"));
    limited.expect(["open"]);
    limited.expect_idle();
}
