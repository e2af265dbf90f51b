mod examples;
mod index;
mod limits;
mod naive;
mod types;

use super::Selector;
use crate::message::{Destination, Message, Timestamp};

fn message(headers: &[(&str, &str)]) -> Message {
    let empty = Message::new(Destination::queue("orders"), Timestamp::from_millis(1_800_000_000_000));
    Message { properties: headers.iter().copied().collect(), ..empty }
}

fn parse(text: &str) -> Selector {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text} {error}"))
}

/// Tells false from unknown the way a user could: by also asking for the opposite.
fn truth(text: &str, message: &Message) -> Option<bool> {
    let [holds, fails] =
        [text, &format!("NOT ({text}\n)")].map(|text| parse(text).matches(message, false, 0));
    assert!(!(holds && fails), "{text}");
    (holds || fails).then_some(holds)
}
