//! Selectors on messages whose properties have types.

use super::{message, truth};
use crate::message::{Message, Timestamp, TypedProperties, Value};

pub fn typed() -> Message {
    let values = [
        ("byte", Value::Byte(5)),
        ("long", Value::Long(i64::MAX)),
        ("half", Value::Float(0.5)),
        ("infinite", Value::Double(f64::INFINITY)),
        ("nan", Value::Double(f64::NAN)),
        ("yes", Value::Boolean(true)),
        ("five", "5".into()),
        ("ten", "10".into()),
        ("word", "true".into()),
        ("bytes", Value::Bytes([5].into())),
        ("nothing", Value::Null),
        ("type", "own".into()),
    ];
    let properties = TypedProperties {
        message_id: Some("ID:producer-1".into()),
        correlation_id: Some("7".into()),
        timestamp: Some(Timestamp::from_millis(9)),
        values: values.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        ..TypedProperties::default()
    };
    Message { properties: properties.into(), ..message(&[]) }
}

#[test]
fn a_typed_value_is_compared_only_with_its_like() {
    for (text, expected) in [
        ("byte = 5 AND byte = 5.0 AND byte + half = 5.5 AND byte IN (4, 5)", Some(true)),
        ("long = 9223372036854775807 AND infinite > long", Some(true)),
        ("yes AND yes = TRUE", Some(true)),
        ("five = '5' AND five IN ('5') AND five LIKE '_' AND ten < five", Some(true)),
        ("byte = '5' OR byte IN ('5') OR byte LIKE '5' OR byte = five", Some(false)),
        ("five = 5 OR five > 4 OR five IN (5) OR five BETWEEN 1 AND 9", Some(false)),
        ("word OR word = TRUE OR yes = 'true' OR yes = word", Some(false)),
        ("nan = nan OR nan < 1 OR nan IS NULL OR bytes = 'BQ==' OR bytes IS NULL", Some(false)),
        ("five + 1 = 6", None),
        ("nothing = ''", None),
    ] {
        assert_eq!(truth(text, &typed()), expected, "{text}");
    }
}

#[test]
fn the_standard_properties_are_apart_from_the_applications() {
    for text in [
        "JMSType IS NULL AND type = 'own'",
        "JMSCorrelationID = '7' AND \"correlation-id\" = '7' AND NOT (JMSCorrelationID = 7)",
        "JMSMessageID = 'ID:producer-1' AND JMSTimestamp = 9",
        "JMSReplyTo IS NULL AND JMSPriority = 4 AND JMSDeliveryMode = 'PERSISTENT'",
    ] {
        assert_eq!(truth(text, &typed()), Some(true), "{text}");
    }
}

#[test]
fn the_same_values_as_text_are_read_as_their_place_requires() {
    let text = Message { properties: typed().properties.as_text().clone().into(), ..typed() };
    assert_eq!(truth("byte = '5' AND five = 5 AND five + 1 = 6 AND word AND five < ten", &text), Some(true));
}
