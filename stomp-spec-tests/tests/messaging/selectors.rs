//! Subscriptions that take only the messages whose headers match.

use crate::steps::*;

const RED: Headers = &[("selector", "colour = 'red'")];
const BLUE: Headers = &[("selector", "colour = 'blue'")];

const SAMPLE: Headers = &[
    ("n", "5"),
    ("m", "10"),
    ("price", "7.5"),
    ("padded", "007"),
    ("big", "9999999999"),
    ("flag", "true"),
    ("word", "abc"),
    ("quote", "it's"),
    ("share", "50%"),
    ("type", "order"),
    ("correlation-id", "c-1"),
    ("priority", "6"),
    ("persistent", "true"),
    ("timestamp", "1700000000000"),
    (GROUP, "g"),
];

fn coloured(destination: &str, colour: &str) -> Frame {
    Frame::send(destination, colour).with("colour", colour)
}

/// What SQL's three-valued logic makes of `condition` for the sample, where `None` is unknown.
fn evaluate(server: &impl Endpoint, condition: &str) -> Option<bool> {
    let mut client = server.client();
    let mut selects = |selector: String| {
        let topic = new_topic();
        client.request_all([
            Frame::subscribe(&topic).with("selector", format!("{selector} OR marker = 'yes'")),
            Frame::send(&topic, "sample").with_all(SAMPLE),
            Frame::send(&topic, "marker").with("marker", "yes"),
        ]);
        let selected = client.message().text() == "sample";
        if selected {
            client.expect(["marker"]);
        }
        selected
    };
    match (selects(format!("({condition})")), selects(format!("(NOT ({condition}))"))) {
        (false, false) => None,
        (true, true) => panic!("both `{condition}` and its opposite hold"),
        (holds, _) => Some(holds),
    }
}

#[track_caller]
fn assert_all(server: &impl Endpoint, expected: Option<bool>, conditions: &[&str]) {
    let wrong: Vec<_> =
        conditions.iter().filter(|condition| evaluate(server, condition) != expected).collect();
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:?}");
}

mod portable {
    use super::*;

    #[test]
    fn comparisons_ranges_lists_and_patterns_are_true_or_false() {
        let server = Server::start();
        let true_ones = [
            "n = 5 AND n = '5' AND n = 5.0 AND padded = 7",
            "4 < n AND n <= 5 AND n >= 5 AND n <> 6",
            "price > 7.2 AND big > 5000000000",
            "flag = TRUE",
            "quote = 'it''s'",
            "n BETWEEN 5 AND 9 AND n NOT BETWEEN 6 AND 9",
            "word IN ('x', 'abc') AND word NOT IN ('x')",
            "word LIKE 'a%' AND word LIKE '_b_' AND word NOT LIKE 'b%'",
            "share LIKE '50!%' ESCAPE '!'",
            "absent IS NULL AND word IS NOT NULL",
            "n = 5 or n = 6 and n = 7",
        ];
        assert_all(&server, Some(true), &true_ones);
        let false_ones = [
            "n = 6",
            "padded = '7'",
            "word = 'ABC'",
            "WORD IS NOT NULL",
            "word LIKE 'ab'",
            "word LIKE 'a.c'",
            "word LIKE 'ab!%' ESCAPE '!'",
            "(n = 5 OR n = 6) AND n = 7",
        ];
        assert_all(&server, Some(false), &false_ones);
    }

    #[test]
    fn an_absent_header_is_unknown_unless_the_other_operand_decides() {
        let server = Server::start();
        let unknown = [
            "absent = 'a'",
            "absent <> 'a'",
            "absent > 1",
            "absent IN ('a')",
            "absent NOT LIKE 'a'",
            "absent = 'a' AND n = 5",
            "absent = 'a' OR n = 6",
        ];
        assert_all(&server, None, &unknown);
        assert_all(&server, Some(true), &["absent = 'a' OR n = 5"]);
        assert_all(&server, Some(false), &["n = 6 AND absent = 'a'"]);
    }

    #[test]
    fn jms_names_stand_for_their_stomp_headers() {
        let conditions = [
            "JMSType = 'order'",
            "JMSCorrelationID = 'c-1'",
            "JMSPriority = 6",
            "JMSDeliveryMode = 'PERSISTENT'",
            "JMSTimestamp = 1700000000000",
            "JMSExpiration = 0",
            "JMSMessageID IS NOT NULL",
            "JMSRedelivered = FALSE",
            "JMSXDeliveryCount = 1",
            "JMSXGroupID = 'g'",
        ];
        assert_all(&Server::start(), Some(true), &conditions);
    }

    #[test]
    fn consumers_of_a_queue_take_what_they_select_and_leave_the_rest_in_order() {
        let (server, queue) = (Server::start(), new_queue());
        let [mut red, mut blue] = [RED, BLUE].map(|selector| server.listener(&queue, selector));
        server
            .publish(["green", "red", "blue", "white", "blue", "red"].map(|colour| coloured(&queue, colour)));
        red.expect(["red"; 2]);
        blue.expect(["blue"; 2]);
        server.expect_queued(&queue, ["green", "white"]);
    }

    #[test]
    fn a_selector_that_does_not_parse_is_refused() {
        let server = Server::start();
        for selector in ["n =", "(n = 1", "word = 'open", "n = 1 n", "word LIKE 5", "n BETWEEN 1"] {
            server.client().refusal_of(Frame::subscribe(&new_queue()).with("selector", selector));
        }
    }
}

#[test]
fn a_header_is_read_as_a_number_in_arithmetic_and_beside_a_number() {
    let conditions = [
        "price * 2 > 10",
        "n + 1 = 6 AND n - 1 = 4 AND m / n = 2 AND -n = -5",
        "n + m * 2 = 25",
        "price > 7 AND big > 5",
        "n + 0 < m",
        "NOT n = 6",
    ];
    assert_all(&Broker::start(), Some(true), &conditions);
}

#[test]
fn arithmetic_that_fails_selects_nothing_and_harms_nobody() {
    assert_all(&Broker::start(), None, &["word * 2 = 4", "absent + 1 = 1", "n / 0 = 1"]);
}

#[test]
fn a_blank_selector_selects_everything() {
    let broker = Broker::start();
    for blank in ["", "  "] {
        broker.listener(TOPIC, &[("selector", blank)]).expect_no_more_from(TOPIC);
    }
}

#[test]
fn a_syntax_error_gives_its_position() {
    let broker = Broker::start();
    for (selector, position) in [("n = = 1", 5), ("colour = 'red' AND ? = 1", 20)] {
        let subscribe = Frame::subscribe(QUEUE).with("selector", selector);
        assert_refused(broker.client(), subscribe, &["selector", &format!("position {position}")]);
    }
}

#[test]
fn nesting_too_deep_is_refused_and_a_long_flat_selector_is_not() {
    let broker = Broker::start();
    let nested = |depth| format!("{}n = 5{}", "(".repeat(depth), ")".repeat(depth));
    for selector in [nested(20_000), "NOT ".repeat(10_000) + "n = 5"] {
        assert_refused(broker.client(), Frame::subscribe(QUEUE).with("selector", selector), &["selector"]);
    }
    assert_all(&broker, Some(true), &[&nested(10), &("n = 0 OR ".repeat(2000) + "n = 5")]);
}

#[test]
fn a_like_that_would_make_a_matcher_backtrack_for_ever_gets_its_answer() {
    let broker = Broker::start();
    let mut client = broker.listener(TOPIC, &[("selector", &format!("text LIKE '{}%b'", "%a".repeat(50)))]);
    broker.publish(["c", "b"].map(|end| Frame::send(TOPIC, end).with("text", "a".repeat(2000) + end)));
    client.expect(["b"]);
}

#[test]
fn a_match_deep_in_a_paged_backlog_is_found_and_its_removal_survives_a_crash() {
    let mut broker = Broker::with_config(LITTLE_MEMORY);
    let send = |number| numbered(QUEUE, number, 16).with("n", number);
    broker.publish((0..20_000).map(send));
    let mut client = broker.worker(QUEUE, &[("selector", "n = 15000 OR n >= 19999")]);
    broker.publish([send(20_000)]);
    for text in ["15000", "19999", "20000"] {
        let message = client.message();
        assert_eq!(message.text().trim(), text);
        client.ack(&message);
    }
    broker.crash_and_restart();
    broker.expect_queued_numbers(QUEUE, (0..19_999).filter(|&number| number != 15_000));
}

#[test]
fn a_consumer_with_no_room_holds_back_nothing_that_another_selects() {
    let broker = Broker::with_config(LITTLE_MEMORY);
    let mut red = broker.listener(QUEUE, &[RED, &[("ack", "client"), (PREFETCH, "1")]].concat());
    broker.publish((0..1000).map(|number| numbered(QUEUE, number, 1024).with("colour", "red")));
    broker.publish([coloured(QUEUE, "blue")]);
    broker.listener(QUEUE, BLUE).expect(["blue"]);
    for number in 0..1000 {
        let message = red.message();
        assert_eq!(number_of(&message), number);
        red.write(red.ack_for(&message));
    }
}

#[test]
fn a_retry_goes_to_a_consumer_that_selects_it_as_it_is_now() {
    let broker = Broker::start();
    let mut first_try = broker.worker(QUEUE, &[("selector", "JMSXDeliveryCount = 1")]);
    broker.publish_texts(QUEUE, &["hard"]);
    let [message] = first_try.expect(["hard"]);
    retry_in(&mut first_try, &message, 0);
    expect_nothing_for(&mut first_try, 50, QUEUE);
    broker
        .listener(QUEUE, &[("selector", "JMSXDeliveryCount = 2 AND JMSRedelivered = TRUE")])
        .expect(["hard"]);
}

#[test]
fn committed_and_fired_messages_are_selected_like_any_other() {
    let broker = Broker::start();
    for destination in [QUEUE, TOPIC] {
        let mut client = broker.listener(destination, RED);
        let pair = ["blue", "red"].map(|colour| coloured(destination, colour));
        broker.publish(transaction(pair.clone(), Frame::commit));
        broker.publish(pair.map(|send| send.with(DELAY, 20)));
        client.expect(["red"; 2]);
    }
}
