//! Bodies that are stored apart from their messages, through each way in and out.

use crate::http::*;
use crate::socket::*;
use crate::steps::*;

const PIECE: usize = 64 << 10;

/// Text and binary bodies around each size at which their handling changes. In the text, characters of
/// three bytes straddle the ends of the pieces.
fn bodies() -> Vec<Vec<u8>> {
    let lengths = [4095, 4096, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, 3_000_000];
    let text = |length: usize| ["€".repeat(length / 3), "x".repeat(length % 3)].concat().into_bytes();
    let binary = |length: usize| [&text(length - 2)[..], b"\0\xff"].concat();
    lengths.into_iter().flat_map(|length| [text(length), binary(length)]).collect()
}

fn send(body: &[u8]) -> Frame {
    str::from_utf8(body).map_or_else(|_| Frame::send_bytes(QUEUE, body), |text| Frame::send(QUEUE, text))
}

/// A broker whose queue has the [`bodies`] on disk only.
fn broker_with_backlog() -> Broker {
    let mut broker = Broker::start();
    broker.connect().request_all(bodies().iter().map(|body| send(body)));
    broker.crash_and_restart();
    broker
}

#[test]
fn a_stored_body_is_one_websocket_message_of_the_right_kind() {
    let broker = broker_with_backlog();
    let mut socket = WebSocket::connect(&Http::of(&broker), &[]);
    socket.write(Frame::subscribe(QUEUE));
    for body in bodies() {
        let (opcode, message) = socket.frame_unless_closed().unwrap();
        assert_eq!(opcode, if str::from_utf8(&body).is_ok() { TEXT } else { BINARY }, "{}", body.len());
        assert!(message.body == body, "{}", body.len());
    }
}

#[test]
fn a_stored_body_is_received_whole_by_rest() {
    let broker = broker_with_backlog();
    for body in bodies() {
        let response = Http::of(&broker).get("/api/message/work").expect(200);
        let is_text = response.header("content-type").unwrap().starts_with("text/plain");
        assert!(response.body == body && is_text == str::from_utf8(&body).is_ok(), "{}", body.len());
    }
}

#[test]
fn a_body_that_is_posted_reaches_a_stomp_consumer_whole() {
    let broker = Broker::start();
    for body in bodies() {
        Http::of(&broker).post("/api/message/work", body).expect(200);
    }
    let received = drain(&broker, QUEUE);
    assert!(received.iter().map(|message| &message.body).eq(&bodies()));
    let has_length = received.iter().map(|message| message.header("content-length").is_some());
    assert!(has_length.eq(bodies().iter().map(|body| body.contains(&0))));
}

#[test]
fn a_body_that_is_labelled_as_a_form_arrives_whole_whether_or_not_it_is_one() {
    let broker = Broker::start();
    let http = Http::of(&broker).with("Content-Type", "application/x-www-form-urlencoded");
    for body in bodies() {
        http.post("/api/message/work", format!("before=1&body={}&after=2", encode(&body))).expect(200);
        http.post("/api/message/work", &body).expect(200);
        let [form, raw] = drain(&broker, QUEUE).try_into().unwrap();
        assert_headers(&form, &[("before", "1"), ("after", "2")]);
        assert!(form.body == body && raw.body == body, "{}", body.len());
    }
}

#[test]
fn an_operator_sees_the_start_of_a_stored_body() {
    let broker = broker_with_backlog();
    let page = Http::of(&broker).view(&format!("messages?queue={QUEUE}&body_bytes={PIECE}"));
    let (shown, encodings) = (column(&page, "body"), column(&page, "encoding"));
    assert_eq!(encodings, ["text", "base64"].repeat(shown.len() / 2));
    assert!(*shown[2] == ["€".repeat(1365), "x".into()].concat());
    assert!(*shown[10] == "€".repeat(PIECE / 3), "a character that is cut short is left out");
}

#[test]
fn transient_bodies_beyond_the_memory_limit_arrive_whole_after_their_queue_has_gone() {
    let broker = Broker::with_config("limits.memory = '1 MiB'");
    let mut consumer = broker.subscriber(TOPIC, "auto");
    let body = |number: u8| vec![number; 20 << 20];
    let mut sender = broker.connect();
    sender.request(Frame::send_bytes(TOPIC, &body(1)).with("persistent", false));
    // Most of the first body is still unwritten, since the consumer has read nothing.
    consumer.write(Frame::new("DISCONNECT"));
    sender.request(Frame::send_bytes(QUEUE, &body(2)));
    assert!(consumer.message().body == body(1));
}
