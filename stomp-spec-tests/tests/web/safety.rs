//! What keeps a broker on localhost safe from the pages that its user visits.

use serde_json::json;

use crate::http::*;
use crate::socket::*;
use crate::steps::*;

const WORK: &str = "/api/message/work?type=queue";
const FRIEND: &str = "https://app.example.test";

#[test]
fn a_page_from_another_site_can_do_nothing() {
    let broker = Broker::with_config(&format!("allowed_origins = ['{FRIEND}']"));
    broker.publish_texts(QUEUE, &["untouched"]);
    let http = Http::of(&broker);
    let strangers: [Headers; 11] = [
        &[("Host", "0.0.0.0:8161")],
        &[("Host", "[::ffff:127.0.0.1]:8161")],
        &[("Origin", "https://other.test")],
        &[("Origin", "null")],
        &[("Origin", "http://127.0.0.1:1")],
        &[("Origin", "http://app.example.test")],
        &[("Origin", "https://app.example.test.other.test")],
        &[("Sec-Fetch-Site", "cross-site")],
        &[("Sec-Fetch-Site", "same-site")],
        &[("Host", "localhost.other.test")],
        &[("Host", "rebound.test"), ("Origin", "http://rebound.test"), ("Sec-Fetch-Site", "same-origin")],
    ];
    for headers in strangers {
        let page = http.with_all(headers);
        for response in [
            page.get(WORK),
            page.post(WORK, "planted"),
            page.request("OPTIONS", WORK, b""),
            page.get("/metrics"),
            page.get("/api/admin/queues"),
            page.order("messages/delete", json!({ "queue": QUEUE, "all": true })),
            WebSocket::upgrade(&page, "/ws").1,
        ] {
            assert_eq!(response.header("access-control-allow-origin"), None);
            response.expect_problem(403, &[headers[0].0]);
        }
    }
    broker.expect_queued(QUEUE, ["untouched"]);
}

#[test]
fn tools_and_the_brokers_own_pages_are_let_in() {
    let broker = Broker::start();
    let http = Http::of(&broker);
    let (own, by_name) = (format!("http://{}", http.address), format!("localhost:{}", http.address.port()));
    let friends: [Headers; 5] = [
        &[],
        &[("Origin", &own), ("Sec-Fetch-Site", "same-origin")],
        &[("Host", &by_name), ("Origin", &format!("http://{by_name}"))],
        &[("Host", "[::1]:8161")],
        &[("Sec-Fetch-Site", "none")],
    ];
    for headers in friends {
        http.with_all(headers).view("overview");
        WebSocket::connect(&http.with_all(headers), &[]);
    }
    http.with("Sec-Fetch-Site", "cross-site").get("/").expect(200);
}

#[test]
fn an_allowed_origin_passes_the_preflight_and_can_read_the_answers() {
    let broker = Broker::with_config(&format!("allowed_origins = ['{FRIEND}/']\n{}", user("app", "")));
    let page = Http::of(&broker).with("Origin", FRIEND).with("Sec-Fetch-Site", "cross-site");
    let preflight =
        page.with("Access-Control-Request-Headers", "authorization").request("OPTIONS", WORK, b"");
    assert_eq!(&preflight["access-control-allow-headers"], "authorization");
    for response in
        [preflight.expect(204), page.get(WORK).expect(401), page.by("app").post(WORK, "a").expect(200)]
    {
        assert_eq!(&response["access-control-allow-origin"], FRIEND);
    }
    WebSocket::connect(&page, &[("login", "app"), ("passcode", PASSWORD)]);
}

#[test]
fn a_message_cannot_run_as_a_page_or_set_headers_of_http() {
    let broker = Broker::start();
    let meaningful =
        ["Set-Cookie", "Refresh", "Location", "Access-Control-Allow-Origin", "Transfer-Encoding"];
    let page = Frame::send(QUEUE, "<script>alert(1)</script>").with_all(&[
        ("content-type", "text/html"),
        ("Content-Security-Policy", "default-src *"),
        ("note", "a\r\nInjected: yes"),
        ("odd name", "é"),
    ]);
    broker.publish([meaningful.iter().fold(page, |page, name| page.with(name, "x"))]);
    let response = Http::of(&broker).get(WORK).expect_text("<script>alert(1)</script>");
    assert!(response["content-security-policy"].starts_with("sandbox;"));
    assert_eq!(
        (&response["x-content-type-options"], &response["content-disposition"]),
        ("nosniff", "attachment")
    );
    for name in meaningful.into_iter().chain(["Injected"]) {
        assert_eq!(response.header(name), None, "{name}");
    }
    assert_eq!(&response["note"], "a%0D%0AInjected: yes");
}

#[test]
fn the_console_loads_nothing_from_another_host_and_cannot_be_framed() {
    let broker = Broker::start();
    let page = Http::of(&broker).get("/").expect(200);
    assert_mentions(&page["content-security-policy"], &["default-src 'none'", "frame-ancestors 'none'"]);
}

#[test]
fn a_name_stays_text_in_a_metric_label() {
    let broker = Broker::start();
    broker.publish_texts("/queue/a\"} 1\nforged\\", &["a"]);
    let metrics = Http::of(&broker).get("/metrics");
    assert_mentions(metrics.text(), &[r#"destination="/queue/a\"} 1\nforged\\""#]);
}

#[test]
fn a_name_stays_text_in_the_log() {
    let launch = Launch::bare().args(&["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    let broker = launch.config(&user("root", "admin = true")).start();
    let address = stomp_spec_tests::poll("the HTTP listener", || {
        let log = broker.log();
        log.split_once("listening for HTTP")?
            .1
            .split_once("address=")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let (http, name) = (Http::at(address), "a\nforged\u{1b}[2J\u{9b}2J");
    http.with_login(name, "wrong").get("/metrics").expect(401);
    http.by("root").order("jobs/cancel", json!({ "id": name })).expect(404);
    http.by("root").delete(&format!("/api/admin/queue?queue={}", encode(name))).expect(404);
    let log = broker.log();
    assert!(
        log.contains("forged") && !log.contains("\nforged") && !log.contains(['\u{1b}', '\u{9b}']),
        "{log:?}"
    );
}

#[test]
fn http_has_the_size_limits_of_stomp() {
    let broker = Broker::with_config("limits = { body = 1000, header_bytes = 2000, header_lines = 20 }");
    let http = Http::of(&broker);
    let (fits, excess) = ("x".repeat(1000), "x".repeat(1001));
    http.post(WORK, &fits).expect(200);
    let form = http.with("Content-Type", "application/x-www-form-urlencoded");
    form.post(WORK, format!("body={}", encode(&fits))).expect(200);

    let chunks = format!("3e9\r\n{excess}\r\n0\r\n\r\n");
    for response in [
        http.post(WORK, &excess),
        http.post(&format!("{WORK}&body={excess}"), ""),
        form.post(WORK, format!("body={excess}")),
        form.post(WORK, &excess),
        http.order("messages", json!({ "destination": QUEUE, "body": excess })),
        Response::read(&mut http.with("Transfer-Encoding", "chunked").begin("POST", WORK, chunks.as_bytes())),
        Response::read(&mut http.with("Content-Length", 1_u64 << 40).begin("POST", WORK, b"")),
    ] {
        response.expect_problem(413, &["body"]);
    }
    http.post(&format!("{WORK}&note={}", "x".repeat(2001)), "").expect_problem(413, &["header_bytes"]);
    http.post(&format!("{WORK}{}", "&a=b".repeat(21)), "").expect_problem(413, &["header_lines"]);
    http.with("Padding", "x".repeat(20_000)).post(WORK, "").expect(431);
    broker.expect_queued(QUEUE, [&fits, &fits]);
}

#[test]
fn with_no_users_http_listens_on_loopback_only() {
    let launch = Launch::bare().args(&["serve", "--listen", "127.0.0.1:0", "--http", "0.0.0.0:0"]);
    assert_mentions(&launch.failure(), &["0.0.0.0", "[[user]]"]);
}

#[test]
fn a_browser_that_does_not_say_where_it_is_cannot_take_a_message() {
    let broker = Broker::start();
    broker.publish_texts(QUEUE, &["untouched"]);
    let tool = Http::of(&broker).with("User-Agent", "Mozilla/5.0");
    tool.with("Accept-Language", "en").get(WORK).expect_problem(403, &["browser"]);
    tool.get(WORK).expect_text("untouched");
}
