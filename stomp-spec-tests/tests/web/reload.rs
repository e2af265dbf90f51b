//! SIGHUP reads the configuration again.

use std::fs;

use serde_json::Value;

use crate::http::*;
use crate::socket::WebSocket;
use crate::steps::*;

#[track_caller]
fn try_reload(broker: &mut Broker, config: &str) -> Value {
    fs::write(broker.working_dir().join("stompede.toml"), config).unwrap();
    broker.reload()
}

#[track_caller]
fn reload(broker: &mut Broker, config: &str) {
    let outcome = try_reload(broker, config);
    assert_eq!(outcome["message"], "reloaded the settings", "{outcome}");
}

#[test]
fn users_and_passwords_change_while_connections_stay() {
    let mut broker = Broker::with_config(&user("app", ""));
    let http = Http::of(&broker);
    let mut socket = WebSocket::connect(&http, &[("login", "app"), ("passcode", PASSWORD)]);
    let mut client = log_in(&broker, "app");
    client.subscribe(QUEUE, "auto");
    reload(&mut broker, &(user("new", "") + "[[user]]\nname = 'app'\npassword = 'changed'"));
    socket.request(Frame::send(QUEUE, "a"));
    log_in(&broker, "new").send_all(QUEUE, &["b"]);
    client.expect(["a", "b"]);
    http.by("app").get("/metrics").expect(401);
    http.with_login("app", "changed").get("/metrics").expect(200);
}

#[test]
fn new_rights_hold_for_open_connections() {
    let mut broker = Broker::with_config(&user("app", "admin = true\nsend = ['/queue/work']"));
    let mut client = log_in(&broker, "app");
    reload(&mut broker, &user("app", "send = ['/queue/other']"));
    client.send_all(OTHER_QUEUE, &["a"]);
    assert_refused(client, Frame::send(QUEUE, "a"), &[QUEUE]);
    Http::of(&broker).by("app").get("/api/admin/queues").expect_problem(403, &["admin"]);
}

#[test]
fn a_subscriber_that_loses_its_right_or_its_user_is_closed() {
    let mut broker =
        Broker::with_config(&["kept", "narrowed", "removed"].map(|name| user(name, "")).concat());
    let [mut kept, narrowed, removed] = ["kept", "narrowed", "removed"].map(|name| {
        let mut client = log_in(&broker, name);
        client.subscribe(TOPIC, "auto");
        client
    });
    reload(&mut broker, &(user("kept", "") + &user("narrowed", "subscribe = ['/queue/>']")));
    kept.expect_no_more_from(TOPIC);
    for mut client in [narrowed, removed] {
        assert_explains(&client.frame(), &[TOPIC]);
        client.expect_closed();
    }
}

#[test]
fn the_first_user_ends_what_those_without_a_login_may_do() {
    let mut broker = Broker::with_config("");
    let anonymous = broker.connect();
    reload(&mut broker, &user("app", ""));
    assert_refused(anonymous, Frame::send(QUEUE, "a"), &[QUEUE]);
    Http::of(&broker).get("/metrics").expect(401);
}

#[test]
fn a_policy_comes_and_goes_for_a_queue_that_is_in_use() {
    let mut broker = Broker::with_config("[[policy]]\nmatch = '/queue/work'\nmax_rate = 0.001");
    broker.publish_texts(QUEUE, &["a", "b", "c"]);
    let mut worker = broker.worker(QUEUE, &[]);
    let [first] = worker.expect(["a"]);
    reload(&mut broker, "[[policy]]\nmatch = '/queue/work'\nmax_length = 3\ndead_letter = '/queue/other'");
    worker.expect(["b", "c"]);
    reject(&mut worker, &first);
    broker.expect_queued(OTHER_QUEUE, ["a"]);
    worker.disconnect();
    broker.publish_texts(QUEUE, &["d"]);
    assert_refused(broker.connect(), Frame::send(QUEUE, "e"), &[QUEUE]);
}

#[test]
fn routes_and_allowed_origins_are_reloaded() {
    let mut broker = Broker::with_config("");
    let page = Http::of(&broker).with("Origin", "https://app.test");
    page.post("/api/message/work?type=queue", "early").expect(403);
    reload(
        &mut broker,
        "allowed_origins = ['https://app.test']\n[[route]]\nfrom = '/queue/work'\nto = '/queue/other'",
    );
    page.post("/api/message/work?type=queue", "late").expect(200);
    broker.expect_queued(OTHER_QUEUE, ["late"]);
}

#[test]
fn a_bad_file_leaves_the_old_settings_and_says_why() {
    let mut broker = Broker::with_config(&user("app", ""));
    let mut client = log_in(&broker, "app");
    let outcome = try_reload(&mut broker, &user("new", "sned = []"));
    assert_eq!(outcome["message"], "kept the old settings");
    assert_mentions(outcome["reason"].as_str().unwrap(), &["stompede.toml", "line 4", "sned"]);
    client.send_all(QUEUE, &["a"]);
    log_in(&broker, "app");
    Http::of(&broker).by("new").get("/metrics").expect(401);
}

#[test]
fn a_broker_on_every_interface_keeps_its_last_user() {
    let arguments = ["serve", "--listen", "0.0.0.0:0", "--http", "off", "--log-format", "json"];
    let mut broker = Launch::bare().args(&arguments).config(&user("app", "")).start();
    assert_mentions(try_reload(&mut broker, "")["reason"].as_str().unwrap(), &["no users"]);
    broker.open().refusal_of(Frame::connect(Version::V1_2));
}
