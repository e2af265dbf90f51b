//! The language, by example.

use super::{Selector, message, parse, truth};
use crate::message::{ConnectionId, Destination, Message, MessageId, Persistence, Serial, Timestamp};
use crate::selector::SyntaxError;

/// The message has no `q`.
fn assert_all(expected: Option<bool>, selectors: &[&str]) {
    let message = message(&[
        ("n", "5"),
        ("m", "10"),
        ("f", "1.5"),
        ("z", "007"),
        ("big", "9999999999"),
        ("b", "true"),
        ("s", "abc"),
        ("type", "t"),
        ("my-h", "v"),
        ("odd", "9007199254740993"),
        ("nan", "NaN"),
        ("padded", " 5 "),
        ("quote", "it's"),
        ("a\"b", "50%_é"),
        ("regex", "x"),
    ]);
    for text in selectors {
        assert_eq!(truth(text, &message), expected, "{text}");
    }
}

#[test]
fn what_matches_on_activemq_matches() {
    assert_all(
        Some(true),
        &["n = 5", "n = '5'", "n = 5.0", "4 < n", "n BETWEEN 1 AND 9", "z = 7", "f > 1.2"],
    );
    assert_all(Some(true), &["big > 5000000000", "b = true", "s <> 3", "NOT (s > 3)", "q IS NULL"]);
    assert_all(Some(true), &["JMSType = 't'", "JMSPriority = 4"]);
}

#[test]
fn what_activemq_misses_or_refuses_matches() {
    assert_all(Some(true), &["f > 1", "big > 5", "n + 1 = 6", "b", "NOT n = 6", "type = 't'", "n != 4"]);
    assert_all(Some(true), &["n IN (5)", "\"my-h\" = 'v'", "n * 2 = 10", "n - 1 = 4"]);
}

#[test]
fn a_missing_header_is_unknown() {
    assert_all(None, &["q <> 'a'", "NOT (q = 'a')", "q NOT IN ('a')", "q NOT LIKE 'a'", "q", "q + 1 > 0"]);
    assert_all(None, &["priority = 4", "my - h = 'v'", "N = 5", "NULL", "q AND b", "q OR NOT b"]);
    assert_all(None, &["n BETWEEN q AND 9"]);
    assert_all(Some(true), &["q OR b", "NULL OR b", "q > 1 IS NULL"]);
    assert_all(Some(false), &["q AND NOT b", "q IS NOT NULL", "n BETWEEN q AND 4"]);
}

#[test]
fn text_takes_the_type_of_the_other_side() {
    assert_all(Some(true), &["+n < +m", "padded = 5", "z IN ('x', 7)", "JMSPriority IN ('4')", "n > 1 = b"]);
    assert_all(Some(false), &["n + 1 = '51'", "z = '7'", "z IN ('7')", "s = FALSE", "s", "n = TRUE"]);
    assert_all(Some(false), &["nan = 0", "nan < 0", "nan > 0", "JMSPriority LIKE '4'"]);
    assert_all(None, &["s * 2 > 0", "nan + 1 > 0"]);
}

#[test]
fn two_headers_are_ordered_as_numbers_if_both_are_numbers_and_equal_only_as_text() {
    assert_all(
        Some(true),
        &["n < m", "m >= n", "f < n", "z BETWEEN n AND m", "padded <= n", "m < s", "b > s"],
    );
    assert_all(Some(false), &["m < n", "n >= m", "m BETWEEN f AND n", "padded = n"]);
}

#[test]
fn floats_may_have_javas_suffixes() {
    assert_all(
        Some(true),
        &["f = 1.5f", "f = 1.5F", "f = 1.5d", "f = 1.5D", "n = 5f", "n = 5.D", "m = 1e1f"],
    );
    assert_all(
        Some(true),
        &["f > .5f", "f IN (1.5f)", "-f = -1.5D", "1.1f = 1.1", "m = 010d", "0x1F = 31", "0xd = 13"],
    );
}

#[test]
fn a_hyphenated_name_is_refused_where_a_number_makes_no_sense_but_loads_if_it_is_stored() {
    for (text, name) in [
        ("order-id = 'A7'", "order-id"),
        ("'A7'<>order-id", "order-id"),
        ("n = 1 AND (order-id) != ('7')", "order-id"),
        ("order-id IS NULL", "order-id"),
        ("/* a-b */ x-b3-traceid is not null", "x-b3-traceid"),
        ("order-id NOT IN ('a', 'b')", "order-id"),
        ("x-urgent = TRUE", "x-urgent"),
        ("line-2 = 'é'", "line-2"),
        ("not-before IS NULL", "not-before"),
        ("price-discount > 5 OR content-type = 'a'", "content-type"),
    ] {
        let mistake = Some(SyntaxError::HyphenatedName(name.into()));
        assert_eq!(Selector::parse(text).err(), mistake, "{text}");
        assert_eq!(Selector::parse_stored(text).unwrap().mistake(), mistake, "{text}");
        assert_eq!(serde_json::from_value::<Selector>(text.into()).unwrap().text(), text);
    }
}

#[test]
fn a_hyphenated_name_that_does_not_parse_gets_the_same_advice() {
    for (text, name) in
        [("order-id LIKE 'A%'", "order-id"), ("is-urgent", "is-urgent"), ("n = 1 OR sign-in = 1", "sign-in")]
    {
        assert_eq!(Selector::parse(text).err(), Some(SyntaxError::HyphenatedName(name.into())), "{text}");
    }
}

#[test]
fn a_hyphenated_name_that_is_ordered_against_text_is_told_of_both_mistakes() {
    for (text, position) in [
        ("order-id > 'a'", 12),
        ("order-id<='a'", 11),
        ("'a' < order-id", 1),
        ("order-id BETWEEN 'a' AND 'b'", 18),
        ("order-id not between 1 and 'b'", 28),
        ("n > 'a' AND order-id = 'b'", 5),
    ] {
        let expected = format!(
            "has a syntax error at position {position} (expected a number), and reads order-id as a \
             subtraction (for the header of that name, write \"order-id\" in double quotes)"
        );
        assert_eq!(Selector::parse(text).unwrap_err().to_string(), expected, "{text}");
    }
    assert!(matches!(Selector::parse("m-n > 1 AND n > 'a'"), Err(SyntaxError::At { .. })));
}

#[test]
fn a_subtraction_needs_no_spaces() {
    assert_all(
        Some(true),
        &["m-n > 4", "m-n = 5", "m-n = n-0", "m-n IN (5)", "m-n BETWEEN 1 AND m-1", "m - q IS NULL"],
    );
    assert_all(
        Some(true),
        &["s <> 'a-b' AND 'a-b' <> 'c'", "1e-1 IS NOT NULL", "(n = m-n) = TRUE", "s--x-y\n= 'abc'"],
    );
}

#[test]
fn integers_are_exact() {
    assert_all(Some(true), &["odd = 9007199254740993", "odd > 9007199254740992", "odd > 9007199254740992.0"]);
    assert_all(Some(true), &["odd / 1 = odd", "odd % 2 = 1", "9223372036854775807 < 9223372036854775808.0"]);
    assert_all(Some(true), &["n / 2 = 2.5", "-n % 3 = -2", "-9223372036854775808 % -1 = 0", "-0.0 = 0"]);
}

#[test]
fn overflow_and_division_by_zero_are_unknown() {
    assert_all(
        None,
        &["n / 0 > 0", "n % 0 > 0", "f / 0 > 0", "f % 0.0 > 0", "big * big > 0", "1e308 * m > 0"],
    );
    assert_all(None, &["-9223372036854775808 / -1 > 0", "-(-9223372036854775808) > 0"]);
}

#[test]
fn literals_and_comments_are_written_as_for_activemq() {
    assert_all(
        Some(true),
        &["m = 0xA", "m = 012", "m = 10L", "m = 1e1", "m = 10.", "m = .1E+2", "m = 010.0"],
    );
    assert_all(Some(true), &["quote = 'it''s'", "'' <> s", "n in (-1, + 5)", "regex = 'x'", "notes is null"]);
    assert_all(
        Some(true),
        &["/* a */ n/**/=\t5 -- b", "n = -- 4\n5", "s <> '--' AND s <> '/*'", "n=5AND(b)"],
    );
}

#[test]
fn operators_bind_as_in_sql() {
    assert_all(
        Some(true),
        &["1 + 2 * 3 = 7", "m - n - 1 = 4", "m / n * 2 = 4", "n - -1 = 6", "b OR b AND FALSE"],
    );
    assert_all(Some(false), &["NOT b AND FALSE", "NOT q IS NULL", "n BETWEEN 1 AND 9 AND FALSE"]);
}

#[test]
fn like_counts_characters_and_escapes_wildcards() {
    assert_all(Some(true), &["s LIKE 'a%'", "s LIKE '_b_'", "s LIKE '%%abc%'", r#""a""b" LIKE '5____'"#]);
    assert_all(Some(true), &[r#""a""b" LIKE '%!%!__' ESCAPE '!'"#, "s LIKE 'abc' ESCAPE 'b'"]);
    assert_all(Some(false), &["s LIKE 'A%'", "s LIKE 'ab'", "s LIKE 'ab%bc'", "s LIKE 'a!%' ESCAPE '!'"]);
}

#[test]
fn jms_names_have_defaults() {
    assert_all(Some(true), &["JMSTimestamp = 1800000000000", "JMSExpiration = 0", "NOT JMSRedelivered"]);
    assert_all(Some(true), &["JMSDeliveryMode = 'PERSISTENT'", "JMSDestination = 'queue://orders'"]);
    assert_all(Some(true), &["JMSXDeliveryCount = 1", "JMSXGroupSeq = 0"]);
    assert_all(None, &["JMSXGroupID = ''", "JMSCorrelationID = ''", "JMSReplyTo = ''"]);
}

#[test]
fn jms_names_read_the_message() {
    let serial = Serial { epoch: 2, number: 7 };
    let message = Message {
        id: MessageId(serial),
        destination: Destination::parse("/temp-topic/a", Some(ConnectionId(serial))).unwrap(),
        expires: Some(Timestamp::from_millis(1_900_000_000_000)),
        priority: 9,
        persistence: Persistence::Transient,
        group: Some("g".into()),
        ..message(&[
            ("correlation-id", "c"),
            ("reply-to", "/queue/r"),
            ("timestamp", "12"),
            ("JMSXGroupSeq", "3"),
            ("n", "5"),
        ])
    };
    for text in [
        "JMSMessageID = '2-7'",
        "JMSDestination = 'temp-topic://a'",
        "JMSExpiration = 1900000000000",
        "JMSPriority = 9 AND \"JMSPriority\" = 9",
        "JMSDeliveryMode = 'NON_PERSISTENT'",
        "JMSXGroupID = 'g' AND JMSXGroupSeq = 3",
        "JMSCorrelationID = 'c' AND JMSReplyTo = '/queue/r'",
        "JMSTimestamp = 12 AND JMSTimestamp > n",
        "JMSRedelivered AND JMSXDeliveryCount = 4294967296",
    ] {
        assert!(parse(text).matches(&message, true, u32::MAX), "{text}");
    }
}

#[test]
fn an_error_says_where_and_why() {
    for (text, position, problem) in [
        ("", 1, "expected a value"),
        (" -- nothing", 12, "expected a value"),
        ("price>", 7, "expected a value"),
        ("'é' = é", 7, "expected a value"),
        ("a == 1", 4, "expected a value"),
        ("a AND or", 7, "expected a value"),
        ("a = 1 b", 7, "expected an operator"),
        ("1 < a < 9", 7, "expected an operator"),
        ("a = b = c", 7, "expected an operator"),
        ("(a = 1", 7, "expected an operator or a closing parenthesis"),
        ("a + 1", 1, "expected a condition"),
        ("a OR 'b'", 6, "expected a condition"),
        ("1 AND a", 1, "expected a condition"),
        ("n > '10'", 5, "expected a number"),
        ("'a' + b = c", 1, "expected a number"),
        ("a * (b > 1) = 2", 5, "expected a number"),
        ("a + 1 LIKE 'b'", 1, "expected text"),
        ("a = NULL", 5, "test for NULL with IS NULL"),
        ("a IS NOT 1", 10, "expected NULL"),
        ("a NOT NULL", 7, "expected BETWEEN, IN or LIKE"),
        ("a BETWEEN 1 OR 2", 13, "expected AND"),
        ("a IN 'b'", 6, "expected an opening parenthesis"),
        ("a IN ()", 7, "expected a string or a number"),
        ("a IN (1 2)", 9, "expected a comma or a closing parenthesis"),
        ("a LIKE b", 8, "expected a string"),
        ("a LIKE 'b' ESCAPE '!!'", 19, "expected a string of one character"),
        ("\"\" = 1", 1, "expected a name"),
        ("a = 'b''", 5, "the string is not closed"),
        ("\"a = 1", 1, "the name is not closed"),
        ("a /*/ b", 3, "the comment is not closed"),
        ("a = 9223372036854775808", 5, "the number is out of range"),
        ("a = 1e999", 5, "the number is out of range"),
        ("a = 08", 5, "a number with a leading 0 is octal"),
        ("XPATH '//a'", 1, "XPATH is not supported"),
        ("a AND regex ('b', c)", 7, "REGEX is not supported"),
        ("INLIST(SPLIT(a, ','), 'b')", 1, "INLIST is not supported"),
    ] {
        let expected = format!("has a syntax error at position {position} ({problem})");
        assert_eq!(Selector::parse(text).unwrap_err().to_string(), expected, "{text}");
    }
}

#[test]
fn selectors_are_equal_by_their_text_and_cross_threads() {
    let selector: &(dyn PartialEq<Selector> + Send + Sync) = &parse("a = 1");
    assert!(*selector == parse("a = 1") && *selector != parse("a=1"));
    assert_eq!(parse(" a = 1 ").text(), " a = 1 ");
}
