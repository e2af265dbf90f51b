//! The broker's rules, on a clock that the test moves and a store that the test runs.

mod admin;
mod clock;
mod deletion;
mod disk;
mod groups;
mod mixes;
mod model;
mod network;
mod queues;
mod rate;
mod redelivery;
mod schedule;
mod sim;
mod suspects;

/// To append to a frame's head. Empty if there is no value.
fn header(name: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!("|{name}:{}", value.to_string())).unwrap_or_default()
}
