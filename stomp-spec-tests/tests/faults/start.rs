//! A start that takes long.

use std::fs::File;

use serde_json::Value;
use stomp_spec_tests::{Broker, Launch, poll};

use crate::http::Http;
use crate::socket::WebSocket;

#[test]
fn while_the_store_is_opened_the_broker_is_alive_and_not_ready() {
    let mut earlier = Broker::start();
    earlier.terminate();
    // The start waits for this lock just before it reads the store.
    let store = File::options().write(true).open(earlier.data_dir().join("db/index.0/db")).unwrap();
    store.lock().unwrap();

    let launch = Launch::on_free_port().storing_in(&earlier.data_dir());
    let mut process = launch.spawn();
    let first: Value = poll("a line of the log", || serde_json::from_str(process.log().lines().next()?).ok());
    assert_eq!(first["message"], "listening for HTTP");
    let http = Http::at(first["address"].as_str().unwrap().parse().unwrap());
    http.get("/healthz").expect_text("ok\n");
    assert_eq!(http.get("/readyz").expect(503).text(), "not ready\n");
    http.post("/api/message/work", "early").expect_problem(503, &["opening its store"]);
    WebSocket::upgrade(&http, "/").1.expect_problem(503, &["opening its store"]);

    store.unlock().unwrap();
    process.await_address().unwrap();
    http.get("/readyz").expect_text("ready\n");
}
